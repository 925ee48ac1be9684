"""What one side sends the other at one time: new objects, their numbers, and the entries that changed."""

import itertools
import pickle
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .. import objects, parts, references, sources
from ..packing import Packer
from ..recipes import Call
from . import graph, kinds, memory, states
from .kinds import Part
from .scan import BULK_BYTES, BULK_ITEMS, Scan
from .states import Node
from .table import Reason, as_runs

_SMALL_ATOMS = parts.ATOMS - {str, bytes}
_SPECIAL = (kinds.CELL, kinds.IMPORTED)


class Entry(NamedTuple):
    """One key of an object. Stored snapshots name this class.

    Attributes:
        value: The new value alone in a tuple, or an empty one if the key was removed.
        earlier: The deliveries that had this very entry. If one of them was applied, this is a repeat.
    """

    key: Any
    value: tuple[Any, ...]
    reason: Reason
    earlier: tuple[str, ...]


class Change(NamedTuple):
    """The entries of one numbered object. Stored snapshots name this class.

    Attributes:
        names: The sender's variables that lead to it.
    """

    number: int
    entries: list[Entry]
    names: tuple[str, ...]


class StartOver(Exception):
    """A view that was packed on its own has turned out to need its base. A new packer will do it right."""


class DeliveryPacker(Packer):
    """Packs an object that the other side has as its number, and numbers every other.

    The table is told at once, but takes nothing for delivered until `identity` is confirmed. So a
    delivery may be dropped at any point: the next one holds all of it again.

    Args:
        has: Says whether the other side has a node's object. By default, if it has confirmed that.
        first_number: Where this delivery's new numbers start. By default, after the table's last.
    """

    def __init__(
        self,
        scan: Scan,
        identity: str,
        finder: sources.Finder,
        has: Callable[[Node], bool] | None = None,
        first_number: int | None = None,
    ) -> None:
        self.scan = scan
        self.table = scan.table
        self.identity = identity
        self._has = has or self.table.is_known
        self._next_number = first_number
        # The objects that go whole; those of them that had no number; and those that go as a number.
        self.defined: dict[Node, Call | None] = {}
        self.fresh: list[Node] = []
        self.referred: set[Node] = set()
        # The objects of which entries go.
        self.updated: set[Node] = set()
        self.sent_variables: dict[str, None] = {}
        self.home = ""
        # Objects that cannot travel, but that the other side can import: their modules and names, by `id`.
        self.imported_as: dict[int, tuple[str, str]] = {}
        self._linked = 0
        self._ordinary_classes: set[type] = set()
        self.table.in_flight.add(identity)
        super().__init__(self.table.namespace, finder)

    def define(self, node: Node) -> None:
        if node.number is None:
            if self._next_number is None:
                number = self.table.last_number = self.table.last_number + 1
            else:
                number, self._next_number = self._next_number, self._next_number + 1
            self.table.give_number(node, number, self.identity)
            if node in self.table.due:
                self.table.note_agreed(node)
            self.fresh.append(node)
        elif not self.table.is_known(node):
            node.delivery = self.identity
        self.defined[node] = None

    def change_of(self, node: Node, names: Iterable[str], keys: Iterable[Any] | None = None) -> Change:
        """What is to be sent of a numbered node, or of some of its keys. It then counts as sent."""
        assert node.number is not None
        due, contents, entries = self.table.to_send(node), node.kind.entries(node.obj), []
        contents[Part.KEYS] = list(contents)
        contents[Part.BASE] = contents.get(Part.WHOLE)
        chosen = due if keys is None else {key: due[key] for key in keys}
        for token, (reason, earlier) in chosen.items():
            key = states.object_for(token)
            if key is not None or token is None:  # Otherwise a key that is long gone.
                value = (contents[key],) if key in contents else ()
                entries.append(Entry(key, value, reason, tuple(earlier)))
        self.table.note_sent(node, self.identity, chosen)
        self.updated.add(node)
        return Change(node.number, entries, tuple(names))

    def link_holders(self) -> None:
        """An object that was private now has a twin, which must replace the other side's copies."""
        new, self._linked = self.fresh[self._linked :], len(self.fresh)
        exempt = _Exempt(self.defined)
        holders = {
            holder for holder in {each for node in new for each in node.holders} if holder not in exempt
        }
        held = [node for node in new if not holders.isdisjoint(node.holders)] if holders else []
        graph.resend_holders(self.table, held, Reason.AGAIN, but=exempt)

    def pack_numbers(self) -> None:
        """The last thing in the stream. Every object in it has been packed, so each takes a few bytes."""
        nodes = [node for node in self.defined if node.number is not None and node.obj is not None]
        values = [self._stand_in(node) if node.kind in _SPECIAL else node.obj for node in nodes]
        imported = [node.number for node in nodes if node.kind is kinds.IMPORTED]
        homes = [(home, len(list(run))) for home, run in itertools.groupby(node.home for node in nodes)]
        dicts = [
            (owner.number, attributes.number)
            for owner, attributes in self.table.named_dicts.items()
            if owner.number and attributes.number and (owner in self.defined or attributes in self.defined)
        ]
        self.dump(
            (as_runs(node.number or 0 for node in nodes), values, imported, homes, dicts, self._methods())
        )

    def _stand_in(self, node: Node) -> Any:
        """A module that only some function imports may need a library which the ranks do not have."""
        if node.kind is kinds.CELL:
            return self.cell(node.obj)
        name = references.name_of(node.obj) if isinstance(node.obj, type) else (node.obj.__name__, "")
        return Call(references.resolve_if_possible, *name) if name and not self.to_notebook else node.obj

    def _methods(self) -> list[tuple[int, str, int]]:
        """The numbered functions that are a class's attributes. A class that is made again makes its own."""
        functions = [node for node in self.defined if node.kind is kinds.FUNCTION]
        owners = {node for node in self.defined if node.kind is kinds.CLASS}
        owners.update(holder for node in functions for holder in node.holders if holder.kind is kinds.CLASS)
        return [
            (owner.number, name, member.number)
            for owner in owners
            for name, member in kinds.as_entries(owner.state or ()).items()
            if type(member) is Node and member.kind is kinds.FUNCTION and owner.number and member.number
            if name not in self.table.to_send(owner) and (owner in self.defined or member in self.defined)
        ]

    # What `Packer` and pickle call.

    def want(self, namespace: dict[str, Any], name: str) -> bool:
        if not super().want(namespace, name):
            return False
        if namespace is self.main:
            self.scan.visit_variables([name])
            self.sent_variables[name] = None
        else:
            self.scan.visit_value(namespace[name], self.home)
        self.check_views()
        return True

    def check_views(self) -> None:
        if any(view in self.defined or view in self.referred for view in self.scan.rebased):
            self.scan.rebased.clear()
            raise StartOver

    def cell(self, cell: types.CellType) -> Any:
        node = self.table.find(cell)
        if node and node not in self.defined:
            if self._has(node):
                return cell
            self.define(node)
        return super().cell(cell)

    def persistent_id(self, obj: Any) -> Any:
        """A number for what the other side has, or a `Call` that gives the object."""
        cls = type(obj)
        if cls in _SMALL_ATOMS or ((cls is str or cls is bytes) and len(obj) < BULK_BYTES):
            return None
        node = self.table.find(obj) if id(obj) in self.table.nodes else None
        if node is None:
            if cls is not str and cls is not bytes:
                return None
            node = self.table.add_text(obj, self.home)
        if node in self.defined:
            return self.defined[node]
        if id(obj) in self.imported_as:
            return Call(references.resolve, *self.imported_as[id(obj)])
        if node.kind is kinds.IMPORTED or id(obj) in self.aliases:
            return None
        if self._has(node):
            self.referred.add(node)
            return node.number
        self.define(node)
        self.defined[node] = self._shortcut(obj, cls)
        return self.defined[node]

    def _shortcut(self, obj: Any, cls: type) -> Call | None:
        if cls is list and len(obj) > BULK_ITEMS and parts.ATOMS.issuperset(map(type, obj)):
            return Call(pickle.loads, pickle.dumps(obj, 5))  # Spares a call of `persistent_id` for each item.
        return None

    def reducer_override(self, obj: Any) -> Any:
        node = self.table.find(obj)
        kind = node and node.kind
        if kind is memory.VIEW:
            self._latest = obj
            return memory.view_of, memory.place_of(obj)
        if kind is not kinds.INSTANCE:
            return super().reducer_override(obj)
        if node in self.table.named_dicts:
            return _with_a_copy_of_its_dict(obj)
        if type(obj) in self._ordinary_classes:
            return NotImplemented
        reduction = super().reducer_override(obj)
        if reduction is NotImplemented:
            self._ordinary_classes.add(type(obj))
        return reduction


class _Exempt:
    """The holders that need not be sent again: variables, views, and those that go whole."""

    def __init__(self, defined: dict[Node, Any]) -> None:
        self._defined = defined

    def __contains__(self, node: Any) -> bool:
        return node.kind in (kinds.VARIABLE, memory.VIEW) or (
            node in self._defined and node.kind is not kinds.IMPORTED
        )


def _with_a_copy_of_its_dict(obj: Any) -> tuple[Any, ...]:
    """The dict itself may be known to the other side, or not yet filled when the instance is made."""
    make, arguments, *_ = obj.__reduce_ex__(5)
    slots = {name: value for name, value in parts.attributes_of(obj).items() if name not in vars(obj)}
    return make, arguments, (dict(vars(obj)), slots), None, None, objects.set_plain_state
