"""The parts of a value, by steps that lead to the same place in the notebook and on a rank."""

import contextlib
import enum
import functools
import gc
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from typing import Any

from .. import references

ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})
# How to get a part ("item", "index", "attribute" or "cell"), and its key.
Step = tuple[str, Any]
# A variable's name, and the steps from it.
Address = tuple[str, tuple[Step, ...]]

_OPEN_LAYOUTS = (object, dict, list, tuple, set, deque, OrderedDict, defaultdict, types.SimpleNamespace)
_WRAPPERS = {functools.partial: ("func", "args", "keywords"), types.MethodType: ("__func__", "__self__")}


def is_shared_by_name(obj: Any) -> bool:
    """Whether both sides have this very thing, as with a module, a class or `jax.nn.relu`."""
    kind = type(obj)
    if issubclass(kind, type | types.ModuleType | enum.Enum) or kind is object:
        return True
    return callable(obj) and references.exported_name(obj) is not None


@functools.lru_cache(maxsize=4096)
def is_open(kind: Any) -> bool:
    """Whether all of an instance's state is in its items and attributes, and none in native code."""
    news = (base for base in kind.__mro__ if isinstance(vars(base).get("__new__"), types.BuiltinFunctionType))
    return next(news, None) in _OPEN_LAYOUTS


def has_parts(obj: Any) -> bool:
    kind: Any = type(obj)
    return is_open(kind) or kind in _WRAPPERS or kind is types.FunctionType or kind.__name__ == "PjitFunction"


@functools.lru_cache(maxsize=4096)
def slots_of(kind: Any) -> dict[str, Any]:
    return {
        name: slot
        for base in reversed(kind.__mro__)
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType)
    }


def dict_of(obj: Any) -> dict[str, Any]:
    """An object's own `__dict__`, past any hook of its class; an empty one if it has none."""
    with contextlib.suppress(AttributeError, TypeError):
        names: dict[str, Any] = object.__getattribute__(obj, "__dict__")
        if names is not obj:
            return names
    return {}


def attributes_of(obj: Any) -> dict[str, Any]:
    kind: Any = type(obj)
    found = dict(dict_of(obj))
    for name, slot in slots_of(kind).items():
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(obj)
    return found


def container_type(obj: Any) -> Any:
    """The built-in container that this is or extends. Its methods run none of the user's code."""
    kinds = (OrderedDict, dict, list, tuple, set, deque)
    return next((kind for kind in kinds if issubclass(type(obj), kind)), None)


def parts_of(obj: Any) -> Iterator[tuple[Step, Any]]:
    kind, container = type(obj), container_type(obj)
    if container in (dict, OrderedDict):
        yield from ((("item", key), value) for key, value in container.items(obj) if _is_plain_key(key))
    elif container in (list, tuple, deque):
        yield from ((("index", index), value) for index, value in enumerate(container.__iter__(obj)))
    elif kind is types.FunctionType:
        for name, cell in zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True):
            yield from ((("cell", name), value) for value in gc.get_referents(cell))
    for name in _WRAPPERS.get(kind, ()):
        yield ("attribute", name), getattr(obj, name)
    if kind is not types.MethodType:
        yield from ((("attribute", name), value) for name, value in attributes_of(obj).items())


def _is_plain_key(key: Any) -> bool:
    return type(key) in ATOMS or (type(key) is tuple and all(map(_is_plain_key, key)))


class Locator:
    """Finds what a namespace holds at an address."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = dict(namespace)
        self._parts: dict[int, tuple[Any, dict[Step, Any]]] = {}

    def find(self, address: Address) -> Any:
        """None if nothing is there."""
        obj = self._namespace.get(address[0])
        for step in address[1]:
            if id(obj) not in self._parts:
                self._parts[id(obj)] = obj, {} if is_shared_by_name(obj) else dict(parts_of(obj))
            obj = self._parts[id(obj)][1].get(step)
        return obj


def address_text(address: Address) -> str:
    steps = (f"[{key!r}]" if how in ("item", "index") else f".{key}" for how, key in address[1])
    return address[0] + "".join(steps)
