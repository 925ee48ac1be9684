"""The items and attributes of Python objects, read without running any code of theirs."""

import contextlib
import enum
import functools
import gc
import io
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from . import references

T = TypeVar("T")
ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})
# How to get a part ("item", "index", "attribute" or "cell"), and its key.
Step = tuple[str, Any]

_OPEN_LAYOUTS = (object, dict, list, tuple, set, deque, OrderedDict, defaultdict, types.SimpleNamespace)
# The flag of a class whose attributes cannot be set, which no `class` statement makes.
_IMMUTABLE_TYPE = 1 << 8
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
_WRAPPERS = {functools.partial: ("func", "args", "keywords"), types.MethodType: ("__func__", "__self__")}


def cached_by_class(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """For a fact about a class, which is asked for each of its instances."""
    return functools.lru_cache(maxsize=4096)(function)


def is_shared_by_name(obj: Any) -> bool:
    """Whether both sides have this very thing, as with a module, a class or `jax.nn.relu`."""
    kind = type(obj)
    if issubclass(kind, type | types.ModuleType | enum.Enum) or kind is object:
        return True
    return callable(obj) and references.exported_name(obj) is not None


@cached_by_class
def is_open(kind: Any) -> bool:
    """Whether all of an instance's state is in its items and attributes, and none in native code."""
    return next(filter(_is_native, kind.__mro__)) in _OPEN_LAYOUTS


def _is_native(cls: type) -> bool:
    return bool(cls.__flags__ & _IMMUTABLE_TYPE) or isinstance(
        vars(cls).get("__new__"), types.BuiltinFunctionType
    )


def has_parts(obj: Any) -> bool:
    kind: Any = type(obj)
    return is_open(kind) or kind in _WRAPPERS or kind is types.FunctionType or kind.__name__ == "PjitFunction"


@cached_by_class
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
    try:
        names: dict[str, Any] = object.__getattribute__(obj, "__dict__")
    except (AttributeError, TypeError):  # It has none.
        return {}
    return {} if names is obj else names


def attributes_of(obj: Any) -> dict[str, Any]:
    kind: Any = type(obj)
    found = dict(dict_of(obj))
    for name, slot in slots_of(kind).items():
        with contextlib.suppress(AttributeError):  # The slot is empty.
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


def is_variable(name: Any) -> bool:
    """Whether a key of a namespace is a name of the user's."""
    return (
        isinstance(name, str)
        and name.isidentifier()
        and name not in ("_", "_dh")
        and not name.startswith("__")
    )


def variables_in(namespace: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in dict(namespace).items()
        # What `with open(...) as file` leaves behind is of no use to anyone.
        if is_variable(name) and not (type(value) in _FILES and value.closed)
    }
