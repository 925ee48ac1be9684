"""When each of the notebook's variables was last assigned, or changed in place.

A session takes the newer of the notebook's value and its own. No value is kept alive for this.
"""

import ast
import os
import time
import types
import weakref
import zlib
from contextlib import suppress
from typing import Any

from ..shipping import arrays, sources
from ..shipping.changes import parts
from ..shipping.changes.baseline import class_data
from ..shipping.changes.surveys import survey
from .names import Flow

_by_namespace: dict[int, "Assignments"] = {}


class Assignments:
    """
    Attributes:
        round: Counts the stretches of the notebook's own code, in which values may have changed.
    """

    def __init__(self, namespace: dict[str, Any]) -> None:
        import psutil

        self.namespace = namespace
        self.round = 0
        self._seen: dict[str, tuple[int, Any]] = {}
        self._assigned: dict[str, float] = {}
        self._contents: dict[str, tuple[int, object]] = {}
        self._changed: dict[str, float] = {}
        self.look(psutil.Process(os.getpid()).create_time())

    @staticmethod
    def of(namespace: dict[str, Any]) -> "Assignments":
        if id(namespace) not in _by_namespace:
            _by_namespace[id(namespace)] = Assignments(namespace)
        return _by_namespace[id(namespace)]

    def look(self, when: float | None = None) -> None:
        """Note every variable that holds another object than before."""
        for name, value in list(self.namespace.items()):
            seen = self._seen.get(name)
            if not seen or seen[0] != id(value) or (seen[1] and seen[1]() is None):
                self.note(name, when or time.time())

    def note(self, name: str, when: float) -> None:
        value = self.namespace[name]
        self._seen[name] = id(value), weakref.ref(value) if type(value).__weakrefoffset__ else None
        self._assigned[name] = when
        self._contents.pop(name, None)
        self._changed.pop(name, None)

    def after_cell(self, python: str, began: float, succeeded: bool) -> None:
        """`x = 1` is an assignment even if x was that very 1."""
        self.round += 1
        self.look()
        with suppress(SyntaxError, ValueError, RecursionError):
            tree = sources.compile_quietly(python, "<cell>", ast.PyCF_ONLY_AST) if succeeded else None
            for name in Flow(tree, 0).bound_at_end & self._assigned.keys() if tree else ():
                self._assigned[name] = max(self._assigned[name], began)

    def assigned_at(self, name: str) -> float:
        return self._assigned[name]

    def changed_at(self, name: str) -> float:
        """When it was first seen to differ from what it was when last asked about; 0 if never."""
        checked, before = self._contents.get(name, (None, None))
        if checked != self.round:
            now = _contents(self.namespace[name])
            self._contents[name] = self.round, now
            if checked is not None and now != before:
                self._changed[name] = time.time()
        return self._changed.get(name, 0)


def _contents(value: Any) -> object:
    if type(value) in parts.ATOMS or arrays.is_jax(value) or isinstance(value, types.ModuleType):
        return None
    taken = survey(class_data(value) if isinstance(value, type) else value, None)
    return taken.digest, [_mark(array) for array in taken.arrays]


def _mark(array: Any) -> int:
    if arrays.is_jax(array) or getattr(array, "mode", None):  # It cannot change, or travels by its path.
        return id(array)
    mark = 0
    for chunk in arrays.chunks(array):
        mark = zlib.crc32(chunk, mark)
    return mark
