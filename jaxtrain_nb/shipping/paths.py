"""The attribute path from a value to something inside it, such as `.loader.locks[0]`."""

import enum
import functools
import gc
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

from . import arrays, references
from .parts import ATOMS, attributes_of


def walk(root: Any, *, into_code: bool) -> Iterator[tuple[str, Any]]:
    """Every object in `root` with its path, nearest first. One held twice is given twice."""
    queue = deque([("", root)])
    seen: dict[int, Any] = {}
    while queue:
        path, obj = queue.popleft()
        yield path, obj
        if id(obj) not in seen:
            seen[id(obj)] = obj
            children = _children(obj, into_code)
            queue.extend((path + step, child) for step, child in children if type(child) not in ATOMS)


def path_to(target: Any, root: Any) -> str:
    """The shortest path to `target`; empty if it is `root`, or is not held by it."""
    return next((path for path, obj in walk(root, into_code=True) if obj is target), "")


def _children(obj: Any, into_code: bool) -> Iterator[tuple[str, Any]]:
    kind = type(obj)
    if issubclass(kind, types.ModuleType) or arrays.is_jax(obj):
        return
    if issubclass(kind, type):
        if into_code and not references.name_of(obj):
            yield from ((f".{name}", value) for name, value in vars(obj).items())
            yield from ((f".__bases__[{i}]", base) for i, base in enumerate(obj.__bases__))
    elif kind is types.FunctionType:
        if not references.name_of(obj):
            yield from _function_parts(obj, into_code)
    elif issubclass(kind, dict | types.MappingProxyType):
        for index, (key, value) in enumerate(obj.items()):
            plain = type(key) in ATOMS or isinstance(key, tuple | enum.Enum)
            yield f"[{key!r}]" if plain else f".values()[{index}]", value
            yield f".keys()[{index}]", key
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        yield from ((f".{name}", value) for name, value in zip(obj._fields, obj, strict=False))
    elif issubclass(kind, list | tuple | deque | set | frozenset):
        yield from ((f"[{i}]", value) for i, value in enumerate(obj) if type(value) not in ATOMS)
    elif kind is functools.partial:
        yield from ((f".{name}", getattr(obj, name)) for name in ("func", "args", "keywords"))
    elif kind is types.MethodType:
        yield from ((".__self__", obj.__self__), ("", obj.__func__))
    else:
        yield from _attributes(obj)
    if into_code and not issubclass(kind, type):
        yield ".__class__", kind


def _function_parts(function: types.FunctionType, into_code: bool) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield from ((f".<closure>.{name}", value) for value in gc.get_referents(cell))
    defaults = zip(
        code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False
    )
    for name, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
        yield f".<default>.{name}", value
    yield from ((f".{name}", value) for name, value in vars(function).items())


def _attributes(obj: Any) -> Iterator[tuple[str, Any]]:
    named = attributes_of(obj)
    yield from ((f".{name}", value) for name, value in named.items())
    if arrays.is_object_array(obj):
        yield from ((f".flat[{i}]", value) for i, value in enumerate(obj.flat))
    elif not named and not isinstance(obj, types.GeneratorType | types.FrameType):
        parts = (part for part in gc.get_referents(obj) if not isinstance(part, type))
        yield from ((f".<part {i}>", part) for i, part in enumerate(parts))
