"""Noticing that a program draws from a random generator that is in none of its checkpoints."""

import inspect
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from ..shipping import generators
from . import randomness
from .stateless import cell_contents

_MOST_OBJECTS = 10_000
# A longer container holds data.
_MOST_ITEMS = 64
_NOT_ENTERED = ("jaxtrain_nb", "jax", "jaxlib", "flax", "keras", "numpy", "threading", "logging", "tempfile")


class GeneratorWatch:
    """The generators that the program's variables lead to, each with its state when it was first seen."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[str, Any, Any]] = {}

    def look(self) -> None:
        """Search from the variables of the calling functions, nearest first."""
        waiting, visited = deque(_callers_variables()), set(generators.aliases())
        while waiting and len(visited) < _MOST_OBJECTS:
            name, value = waiting.popleft()
            if id(value) in visited:
                continue
            visited.add(id(value))
            if not randomness.is_generator(value):
                waiting.extend(_children(name, value))
            elif id(value) not in self._seen:
                self._seen[id(value)] = name, value, randomness.describe(value)

    def drawn(self, saved: Iterable[Any]) -> list[str]:
        """The names of those that have moved, other than the `saved` leaves."""
        known = {id(_source(leaf)) for leaf in saved}
        return sorted(
            name
            for name, generator, first in self._seen.values()
            if id(_source(generator)) not in known and randomness.describe(generator) != first
        )


def _source(value: Any) -> Any:
    return getattr(value, "bit_generator", value)


def _callers_variables() -> list[tuple[str, Any]]:
    frame: types.FrameType | None = sys._getframe()
    while frame and _is_ours(frame):
        frame = frame.f_back
    found, namespaces = [], {}
    while frame and not _is_ours(frame):
        found += _variables(frame)
        namespaces[id(frame.f_globals)] = frame.f_globals
        frame = frame.f_back
    return found + [item for namespace in namespaces.values() for item in list(namespace.items())]


def _is_ours(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("jaxtrain_nb.")


def _variables(frame: types.FrameType) -> list[tuple[str, Any]]:
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return []
    variables = frame.f_locals
    found = list(variables.items())
    if sys.version_info < (3, 13):  # The frame keeps this copy, which would keep old arrays alive.
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return found


def _children(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if kind in (dict, list, tuple):
        if len(value) <= _MOST_ITEMS:
            items = list(value.items()) if kind is dict else enumerate(value)
            yield from ((f"{name}[{key!r}]", item) for key, item in items if type(key) in (str, int))
    elif kind is types.GeneratorType:
        if value.gi_frame and not value.gi_running and not _is_ours(value.gi_frame):
            yield from ((f"{inner} in {name}", item) for inner, item in _variables(value.gi_frame))
    elif kind is types.FunctionType:
        for inner, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            yield f"{inner} in {name}", cell_contents(cell)
    elif kind is types.MethodType:
        yield name, value.__self__
    elif not issubclass(kind, type | types.ModuleType) and _package_of(kind) not in _NOT_ENTERED:
        attributes = list(_attributes(value).items())
        yield from ((f"{name}.{key}", item) for key, item in attributes[: 4 * _MOST_ITEMS])


def _package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _attributes(value: Any) -> dict[str, Any]:
    """Without running a `__getattr__` of the user's."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except Exception:  # It has none, or is a proxy for something that is not there.
        return {}
    return found if type(found) is dict else {}
