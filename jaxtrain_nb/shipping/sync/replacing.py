"""Puts objects in the place of others, wherever those are held."""

from typing import Any

from .. import parts
from . import kinds, memory
from .choosing import kind_of
from .kinds import Kind
from .scan import Scan
from .table import Table


def replace(
    pairs: list[tuple[Any, Any]], roots: list[Any], namespace: dict[str, Any] | None = None
) -> list[tuple[Any, Any]]:
    """Replace each first of a pair with its second, in all that `roots` and the namespace lead to.

    A holder that cannot be changed, such as a tuple or a view, is itself replaced.

    Returns:
        All the pairs, with those for such holders.
    """
    table = Table({} if namespace is None else namespace, None)
    try:
        scan = Scan(table)
        scan.visit_value([roots, [new for _, new in pairs]], "")
        scan.visit_variables(parts.variables_in(table.namespace))
        return _Replacement(table).run(pairs)
    finally:
        table.close()


class _Replacement:
    def __init__(self, table: Table) -> None:
        self._table = table
        # By `id`: what replaces each object, and the replacements themselves.
        self._new: dict[int, Any] = {}
        self._final: set[int] = set()
        self._open: set[int] = set()
        self._count = 0

    def run(self, pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        given = {id(old) for old, _ in pairs}
        done = list(pairs)
        for old, new in pairs:
            self._note(old, new)
        nodes = list(filter(None, (self._table.find(old) for old, _ in pairs)))
        while nodes:
            holders = {holder: None for node in nodes for holder in node.holders if holder.key not in given}
            nodes = []
            for holder in holders:
                old = self._latest(holder.obj)
                if (new := self._rewritten(old, holder.kind)) is not old:
                    self._note(old, new)
                    done.append((old, new))
                    nodes.append(holder)
        return done

    def _note(self, old: Any, new: Any) -> None:
        self._new[id(old)] = new
        self._final.add(id(new))

    def _latest(self, obj: Any) -> Any:
        while id(obj) in self._new:
            obj = self._new[id(obj)]
        return obj

    def _rewritten(self, obj: Any, kind: Kind[Any]) -> Any:
        contents, touched = [], []
        for part in kind.read(obj):
            before = self._count
            contents.append(self._replaced(part))
            touched.append(self._count > before)
        if not any(touched):
            return obj
        if not kind.keyed:
            return kind.write(obj, tuple(contents), [kinds.Part.WHOLE])
        half = len(contents) // 2
        changed = [
            key for place, key in enumerate(contents[:half]) if touched[place] or touched[half + place]
        ]
        return kind.write(obj, kinds.as_entries(tuple(contents)), changed)

    def _replaced(self, part: Any) -> Any:
        if id(part) in self._new:
            self._count += 1
            return self._latest(part)
        if (
            type(part) in parts.ATOMS
            or self._table.find(part)
            or id(part) in self._final
            or id(part) in self._open
        ):
            return part
        kind = kind_of(part)
        if kind is None or kind in (memory.ARRAY, kinds.CLASS, kinds.FUNCTION):
            return part
        self._open.add(id(part))  # It is a temporary, which may hold what is to be replaced.
        try:
            return self._rewritten(part, kind)
        finally:
            self._open.discard(id(part))
