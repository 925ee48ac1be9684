"""Applies a delivery to this side's objects, in place, and keeps what this side has changed meanwhile."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .. import arrays
from . import graph, kinds, memory, replacing, states
from .choosing import kind_of
from .delivery import Change, Entry
from .kinds import Part
from .scan import Scan
from .states import Node
from .table import Reason, Table, from_runs

_NEEDS_A_NEW_OBJECT = (Part.CONSTRUCTOR, Part.PAIRS, Part.ITEMS)


@dataclass
class Arrivals:
    """The objects that a delivery has brought whole, by their numbers."""

    objects: dict[int, Any] = field(default_factory=dict)
    homes: dict[int, str] = field(default_factory=dict)
    imported: set[int] = field(default_factory=set)
    # Each instance with the dict that is its `__dict__`.
    named_dicts: list[tuple[int, int]] = field(default_factory=list)
    # Each class with the name and the number of a function in it.
    methods: list[tuple[int, str, int]] = field(default_factory=list)

    def add(self, packed: tuple[Any, ...]) -> None:
        """Take what `DeliveryPacker.pack_numbers` wrote."""
        runs, objects, imported, homes, named_dicts, methods = packed
        self.methods += methods
        self.named_dicts += named_dicts
        numbers = from_runs(runs)
        self.objects.update(zip(numbers, objects, strict=True))
        for number in [number for number in imported if self.objects[number] is None]:
            del self.objects[number]
        each_home = itertools.chain.from_iterable(itertools.repeat(*run) for run in homes)
        self.homes.update(zip(numbers, each_home, strict=True))
        self.imported.update(imported)


class Merge:
    """One delivery's way into a table: first `adopt`, then `apply`, and then `finish`.

    Args:
        sender_first: Whether the sender's new keys go before this side's, where both have added some.

    Attributes:
        conflicts: The changes that were not applied in full, with the keys that this side has changed too.
    """

    def __init__(self, table: Table, sender_first: bool = False) -> None:
        self.table = table
        self.scan = Scan(table)
        self._sender_first = sender_first
        self.conflicts: list[tuple[Change, list[Any]]] = []
        self._new: list[Node] = []
        self._updated: list[Node] = []
        self._replacements: list[tuple[Any, Any]] = []

    def adopt(self, arrivals: Arrivals, values: list[Any], private: Iterable[int] = ()) -> None:
        """Number what has arrived. Where this side has such an object already, it replaces the copy.

        Args:
            values: All else that was loaded. They are changed in place.
            private: The numbers that are not to be kept.
        """
        table, objects = self.table, arrivals.objects
        ours = {number: own for number in objects if (own := usable(table, number)) is not None}
        if copies := [(objects[number], own) for number, own in ours.items() if objects[number] is not own]:
            replacing.replace(copies, [values, objects])
        for number in objects.keys() - ours.keys() - set(private) if ours or private else objects:
            obj = objects[number]
            node = table.find(obj)
            if node is None or number in arrivals.imported:
                node = self._add(obj, number in arrivals.imported, arrivals.homes[number])
                self._new.append(node)
            table.give_number(node, number)
        self._replace([*self._dict_pairs(arrivals, ours), *self._method_pairs(arrivals)], [values, objects])

    def _object(self, arrivals: Arrivals, number: int) -> Any:
        return usable(self.table, number) if number in self.table.numbered else arrivals.objects.get(number)

    def _method_pairs(self, arrivals: Arrivals) -> list[tuple[Any, Any]]:
        """Each copy of a method, with the one that its class has here."""
        pairs = []
        for owner, name, number in arrivals.methods:
            cls, copy = self._object(arrivals, owner), self._object(arrivals, number)
            own: Any = vars(cls).get(name) if cls else None
            if copy and own is not copy and type(own) is type(copy) and own.__qualname__ == copy.__qualname__:
                pairs.append((copy, own))
        return pairs

    def _dict_pairs(self, arrivals: Arrivals, ours: dict[int, Any]) -> list[tuple[Any, Any]]:
        """Each dict that stands for an instance's `__dict__`, with that."""
        pairs = []
        for owner, number in arrivals.named_dicts:
            instance, attributes = self._object(arrivals, owner), self._object(arrivals, number)
            if instance is None or attributes is None or vars(instance) is attributes:
                continue
            if number in ours or number not in arrivals.objects:  # This side may have changed it.
                kinds.DICT.write(vars(instance), attributes, ())
            pairs.append((attributes, vars(instance)))
        return pairs

    def _replace(self, pairs: list[tuple[Any, Any]], roots: list[Any]) -> None:
        """In `roots`, and in all that this side's variables and numbered objects lead to."""
        if pairs:
            table = self.table
            modules = [vars(node.obj) for node in table.imported if not isinstance(node.obj, type)]
            roots = [roots, [node.obj for node in table.numbered.values()], modules]
            for old, new in replacing.replace(pairs, roots, table.namespace):
                table.repoint(old, new)

    def _add(self, obj: Any, is_imported: bool, home: str) -> Node:
        if type(obj) in (str, bytes):
            return self.table.add_text(obj, home)
        if old := self.table.find(obj):  # A module that has been loaded anew.
            self.table.forget([old])
        return self.table.add(obj, kinds.IMPORTED if is_imported else kind_of(obj) or kinds.CONSTANT, home)

    def apply(self, changes: list[Change], forced: bool = False) -> None:
        """With `forced`, the sender's entries win their conflicts."""
        table, new = self.table, set(self._new)
        targets = [(change, table.numbered.get(change.number)) for change in changes]
        # An object that has just arrived has its changes already, unless it was found here by name.
        found = [
            (c, n) for c, n in targets if n and (n not in new or n.kind in (kinds.IMPORTED, kinds.CLASS))
        ]
        self.scan.visit(node for _, node in found)
        # An object that computes something from its children comes after them.
        found.sort(
            key=lambda each: (each[1].kind.may_copy, all(e.reason is Reason.AGAIN for e in each[0].entries))
        )
        for change, node in found:
            entries = [entry for entry in change.entries if table.applied.isdisjoint(entry.earlier)]
            if entries and node.obj is not None:
                self._apply_to(node, change, entries, forced)

    def finish(self, names: Iterable[str]) -> None:
        """Take all that was applied for agreed. `names` are the variables that have the sender's values."""
        table = self.table
        self._replace(self._replacements, [])
        variables = [table.variable(name) for name in names]
        for variable in variables:
            table.note_agreed(variable)
        self.scan.accept([*variables, *self._updated, *(node for node in self._new if node.state is None)])

    def rebound_elsewhere(self, changes: Iterable[Change], among: Iterable[str]) -> list[str]:
        """After `finish`: the variables that led the sender to a changed object, and here lead elsewhere."""
        among = set(among)
        made = [each for each in changes if among & {*each.names} and self._is_news(each)]
        names = sorted({name for change in made for name in change.names} & among)
        self.scan.visit_variables(names)
        nodes = {change.number: self.table.numbered.get(change.number) for change in made}
        reached = {name: set(each) for name, each in graph.by_variable(filter(None, nodes.values())).items()}
        return [
            name
            for name in names
            if any(name in each.names and nodes[each.number] not in reached.get(name, ()) for each in made)
        ]

    def _is_news(self, change: Change) -> bool:
        return any(
            entry.reason is not Reason.AGAIN
            and entry.key is not Part.BASE
            and self.table.applied.isdisjoint(entry.earlier)
            for entry in change.entries
        )

    def _apply_to(self, node: Node, change: Change, entries: list[Entry], forced: bool) -> None:
        table, obj = self.table, node.obj
        ours = {key for key, (reason, _) in table.to_send(node).items() if reason is not Reason.AGAIN}
        if any(entry.key is Part.BASE for entry in entries):
            self._rebase(node, change, entries, Part.WHOLE in ours, forced)
            return
        contents, changed, lost, order = node.kind.entries(obj), [], [], None
        for entry in entries:
            if entry.key is Part.KEYS:
                order = entry.value[0]
                continue
            token = self.table.token_of_key(entry.key)
            is_equal = self._is_equal(entry.value, (contents[entry.key],) if entry.key in contents else ())
            if token in ours and not is_equal and (entry.reason is Reason.AGAIN or not forced):
                if entry.reason is not Reason.AGAIN:
                    lost.append(entry.key)
                continue
            table.note_agreed(node, [token])
            if is_equal and (not node.kind.may_copy or entry.key in _NEEDS_A_NEW_OBJECT):
                continue
            changed.append(entry.key)
            table.note_edit(node, entry.key)
            if not entry.value:
                contents.pop(entry.key, None)
            elif node.kind is kinds.IMPORTED and entry.reason is not Reason.CHANGED and entry.key in contents:
                contents[entry.key] = self._unified(contents[entry.key], entry.value[0])
            else:
                contents[entry.key] = entry.value[0]
        if order is not None and node.kind is not kinds.IMPORTED:
            ordered = self._in_order(contents, order, ours)
            changed += [key for key in contents if key not in ordered]
            contents = ordered
        if lost:
            self.conflicts.append((change, lost))
        if changed or (order is not None and node.kind.ordered):
            new = node.kind.write(obj, contents if node.kind.keyed else contents[Part.WHOLE], changed)
            if new is not obj:
                self._replacements.append((obj, new))
            self._updated.append(node)

    def _in_order(self, contents: kinds.Entries, theirs: list[Any], ours: set[Any]) -> kinds.Entries:
        """The sender's keys, and those that this side has set."""
        shared = [key for key in theirs if key in contents]
        known = set(shared)
        own = [
            key
            for key in contents
            if key in known or self.table.token_of_key(key) in ours or type(key) is Part
        ]
        keys = [*shared, *own] if self._sender_first or Part.KEYS not in ours else own
        return {key: contents[key] for key in keys}

    def _is_equal(self, theirs: Any, ours: Any) -> bool:
        """Whether what has arrived is what is here. It looks into temporaries, and into nothing else."""
        if theirs is ours or states.is_same(theirs, ours):
            return True
        if type(theirs) is not type(ours) or self.table.find(theirs) or self.table.find(ours):
            return False
        if arrays.is_numpy(theirs):
            return arrays.same_bytes(theirs, ours)
        if type(theirs) is dict:
            theirs, ours = kinds.flat(theirs), kinds.flat(ours)
        return (
            type(theirs) in (tuple, list)
            and len(theirs) == len(ours)
            and all(map(self._is_equal, theirs, ours))
        )

    def _unified(self, imported: Any, arrived: Any) -> Any:
        """Make one object of what an import made here and what the other side's import made.

        The import's stays if it can, since the module's functions and other modules may hold it.
        """
        kind = kind_of(imported)
        if kind is None or kind.immutable or type(imported) is not type(arrived) or imported is arrived:
            return arrived
        if kind in (kinds.FUNCTION, kinds.CLASS, kinds.DEVICE_ARRAY):
            return arrived
        private = self.table.find(imported)
        if private and private.number is not None:
            return arrived
        theirs = kind.entries(arrived)
        contents = theirs if kind.keyed else theirs[Part.WHOLE]
        keys = [key for key in {**kind.entries(imported), **theirs} if key is not Part.CONSTRUCTOR]
        if not theirs or kind.write(imported, contents, keys) is not imported:
            self._replacements.append((imported, arrived))
            return arrived
        if private:
            self.table.forget([private])
        self._replacements.append((arrived, imported))
        self._updated += filter(None, [self.table.find(arrived)])
        return imported

    def _rebase(
        self, node: Node, change: Change, entries: list[Entry], has_changed: bool, forced: bool
    ) -> None:
        """An array that came alone becomes a view of its base, which has come at last."""
        if node.kind is memory.VIEW:
            return
        place = next(entry.value[0] for entry in entries if entry.key is Part.BASE)
        old, view = node.obj, memory.view_of(*place)
        both = has_changed and any(entry.key is Part.WHOLE for entry in entries)
        if has_changed and not (both and forced):
            view[...] = old
            self.table.mark_due(self.table.find(place[0]) or node, [Part.WHOLE], Reason.CHANGED)
            if both:
                self.conflicts.append((change, [Part.WHOLE]))
        self.table.note_agreed(node)
        node.kind = memory.VIEW
        self._replacements.append((old, view))
        self._updated.append(node)


def usable(table: Table, number: int) -> Any:
    """This side's object of that number; or None if it has none, or only an array that was donated."""
    node = table.numbered.get(number)
    obj = node.obj if node else None
    return None if node and node.kind is kinds.DEVICE_ARRAY and obj is not None and obj.is_deleted() else obj
