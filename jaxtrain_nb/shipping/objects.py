"""Objects that pickle would refuse needlessly, accept wrongly, or fail to load."""

import collections
import copyreg
import functools
import gc
import io
import os
import sys
import types
import typing
import weakref
from typing import Any

from . import arrays, keras_models, references
from .recipes import Reduction, Refusal

_LRU_CACHE = type(functools.cache(len))
_LIST_ITERATORS: tuple[type, ...] = (type(iter([])), type(reversed([])))
_DICT_VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}


def reduce_object(obj: Any) -> Any:
    """A reduction, or NotImplemented where pickle's own will do."""
    kind: Any = type(obj)
    if kind.__name__ == "PjitFunction":
        return arrays.reduce_jitted(obj) or NotImplemented
    if arrays.is_ref(obj):
        return arrays.new_ref, (obj[...],)
    if keras_models.is_keras(obj):
        return keras_models.reduce_keras(obj)
    if is_block_manager(obj):
        return _reduce_blocks(obj)
    if kind in _DICT_VIEWS or kind is types.MappingProxyType:
        return _reduce_view(obj)
    if kind in _LIST_ITERATORS and len(reduction := obj.__reduce__()) == 3:
        return *reduction, None, None, _set_position
    if kind is collections.Counter:  # Its own reduction has no end if it holds itself.
        return kind, (), vars(obj) or None, None, iter(obj.items())
    if kind is _LRU_CACHE:
        return _cached, (obj.__wrapped__, obj.cache_parameters())
    if kind is functools.cached_property:
        return kind, (obj.func,), {"attrname": obj.attrname}
    if kind is typing.ForwardRef:
        return kind, (obj.__forward_arg__,)
    if kind is typing.NewType:
        return kind, (obj.__name__, obj.__supertype__)
    if kind.__name__ == "TypeAliasType" and obj.__module__ == "__main__":
        return typing.ForwardRef, (obj.__name__,)
    if issubclass(kind, io.IOBase) and not issubclass(kind, io.StringIO | io.BytesIO):
        for name in "stdout", "stderr":
            if obj is getattr(sys, name) or obj is getattr(sys, f"__{name}__"):
                return references.resolve, ("sys", name)
        raise Refusal("a file object belongs to the process that opened it")
    if kind is type(os.environ):
        return references.resolve, ("os", "environ")  # A copy would carry every secret in it.
    if kind is weakref.ref and obj() is not None:
        return weakref.ref, (obj(),)
    if issubclass(kind, dict) and kind.__dictoffset__ and id(vars(obj)) == id(obj):
        return _own_namespace, (kind,), None, None, iter(dict.items(obj))
    if _needs_care(kind):
        return _reduce_without_hooks(obj)
    return NotImplemented


def is_block_manager(obj: Any) -> bool:
    """Whether this holds the columns of a pandas frame or series."""
    return type(obj).__name__.endswith("BlockManager") and type(obj).__module__.startswith("pandas.")


def _reduce_blocks(manager: Any) -> Any:
    """Frames share their arrays until one is written to. Pickle would keep the sharing and lose the rule."""
    copy = manager.copy(deep=False)
    for block in copy.blocks:
        if not arrays.is_ndarray(block.values):
            block.values = block.values.copy()
    return copy.__reduce_ex__(5)


def _reduce_view(view: Any) -> Reduction:
    """`table.keys()` and the like go on following their dict."""
    (mapping,) = gc.get_referents(view)
    if type(view) is types.MappingProxyType:
        return types.MappingProxyType, (mapping,)
    return getattr(dict, _DICT_VIEWS[type(view)]), (mapping,)


def _set_position(iterator: Any, position: int) -> None:
    """An iterator stops at its list's end, but the list may be still to be filled, or to grow again."""
    items = iterator.__reduce__()[1][0]
    length = list.__len__(items)
    list.extend(items, [None] * (position + 1 - length))
    iterator.__setstate__(position)
    list.__delitem__(items, slice(length, None))


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def reduce_dispatcher(function: Any) -> Reduction | None:
    """A `functools.singledispatch` function, whose closure holds weak references."""
    if function.__code__.co_qualname != "singledispatch.<locals>.wrapper":
        return None
    return _dispatcher, (dict(function.registry),)


def _dispatcher(registry: dict[type, Any]) -> Any:
    function = functools.singledispatch(registry.pop(object))
    for kind, implementation in registry.items():
        function.register(kind, implementation)
    return function


@functools.lru_cache(maxsize=1024)
def _needs_care(kind: Any) -> bool:
    """Whether loading an instance in pickle's way would call code that is not ready for it.

    That is a `__new__` or an exception's `__init__` with arguments of its own, or a `__getattr__`,
    which pickle would ask for `__setstate__` while the instance is still empty.
    """
    defined = {name for base in kind.__mro__[:-1] for name in vars(base)}
    if kind in copyreg.dispatch_table or "__reduce_ex__" in defined:  # type: ignore[attr-defined]
        return False
    if issubclass(kind, BaseException):
        plain = kind.__reduce__ is BaseException.__reduce__
        return plain and isinstance(kind.__init__, types.FunctionType)
    if "__reduce__" in defined:
        return False
    return _new_needs_arguments(kind) or ("__getattr__" in defined and "__setstate__" not in defined)


def _new_needs_arguments(kind: Any) -> bool:
    new = kind.__new__
    if not isinstance(new, types.FunctionType) or any(
        hasattr(kind, name) for name in ("__getnewargs__", "__getnewargs_ex__")
    ):
        return False
    return new.__code__.co_argcount - len(new.__defaults__ or ()) > 1


def _reduce_without_hooks(obj: Any) -> Reduction:
    kind = type(obj)
    if issubclass(kind, BaseException):
        return _blank, (kind, *obj.args), vars(obj)
    make, arguments, state, items, pairs = obj.__reduce_ex__(5)
    if _new_needs_arguments(kind):
        make, arguments = _blank, (kind,)
    return make, arguments, state, items, pairs, None if hasattr(kind, "__setstate__") else set_plain_state


def _blank(kind: Any, *arguments: Any) -> Any:
    native = next(base for base in kind.__mro__ if not isinstance(base.__new__, types.FunctionType))
    return native.__new__(kind, *arguments)


def _own_namespace(kind: type) -> Any:
    """A dict whose `__init__` said `self.__dict__ = self`."""
    obj = _blank(kind)
    object.__setattr__(obj, "__dict__", obj)
    return obj


def set_plain_state(obj: Any, state: Any) -> None:
    attributes, slots = state if type(state) is tuple else (state, {})
    if attributes:
        object.__getattribute__(obj, "__dict__").update(attributes)
    for name, value in slots.items():
        object.__setattr__(obj, name, value)
