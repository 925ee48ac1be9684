"""Tells which names have come to stand for other objects."""

import weakref
from collections.abc import Iterable
from typing import Any

from ..parts import ATOMS
from . import kinds, states
from .table import Table

_ABSENT = object()


class Bindings:
    """Holds each watched name's object until it is garbage, so that no other is taken for it."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._tokens: dict[str, Any] = {}
        self._table = Table(namespace, None)
        self._table.keeps_changes = False

    def __contains__(self, name: str) -> bool:
        return name in self._tokens

    def watch(self, names: Iterable[str]) -> None:
        """Start from what these stand for now."""
        for name in names:
            self._tokens[name] = self._token(self._namespace.get(name, _ABSENT))

    def rebound(self) -> list[str]:
        """The watched names that have been assigned or deleted since the last call."""
        names = [name for name, token in self._tokens.items() if not self._stands_for(name, token)]
        self.watch(names)
        return names

    def _token(self, value: Any) -> Any:
        if value is _ABSENT or type(value) in ATOMS:
            return value
        if type(value).__weakrefoffset__:
            return _Weak(value)
        if not (node := self._table.find(value)):
            node = self._table.add(value, kinds.CONSTANT, "")
            node.state, node.is_heavy = (), True
            self._table.heavy.append(node)
        return node

    def _stands_for(self, name: str, token: Any) -> bool:
        value = self._namespace.get(name, _ABSENT)
        if type(token) is _Weak:
            return value is not None and token() is value
        if type(token) is states.Node:
            return value is not None and token.held is value
        return states.is_same(token, value)


class _Weak(weakref.ref[Any]):
    """Apart from a weak reference that is itself a variable's value."""
