"""Compares objects with their states in a table, and notes there which entries have changed."""

import operator
import os
import time
from collections.abc import Iterable
from typing import Any

from .. import arrays, functions, mapped
from ..parts import ATOMS, cached_by_class
from . import graph, kinds, memory, states
from .choosing import kind_of
from .inlining import Inliner
from .kinds import Part
from .states import Node, State
from .table import Reason, Table

# From these sizes, an array or a container is not worth keeping alive, or sending twice.
BULK_BYTES, BULK_ITEMS = 1 << 16, 2000
_PATIENCE_S = 1.0


class Scan:
    """One look at a namespace, during which none of the user's code may run. No object is read twice.

    Attributes:
        visited: The nodes that have been read, in that order.
        rebased: The views that had been taken to cross alone, and now need their base.
    """

    def __init__(self, table: Table, *, digest_new: bool = True) -> None:
        self.table, self._digest_new = table, digest_new
        self.visited: list[Node] = []
        self.rebased: list[Node] = []
        self._stamp = object()
        self._constants: dict[int, Any] = {}
        self._queue: list[Node] = []
        self._found: list[Node] = []
        self._new_arrays: list[Node] = []
        self._changed: list[Node] = []
        self._heavy: list[Node] = []
        self._home = ""
        self._reading: Node | None = None

    def has_visited(self, node: Node) -> bool:
        return node.scan is self._stamp

    def visit_variables(self, names: Iterable[str], most_new: float = float("inf")) -> list[Node]:
        nodes = [self.table.variable(name) for name in names]
        for node in nodes:
            self.visit([node], most_new)
        return nodes

    def visit_value(self, value: Any, home: str) -> Any:
        """Visit something that is not a variable's. Returns its token."""
        self._home, self._found = home, []
        token = value if type(value) in ATOMS else self._token(value)
        self.visit(self._found)
        return token

    def visit(self, nodes: Iterable[Node], most_new: float = float("inf")) -> None:
        """Compare these and all that they lead to. Past `most_new` new objects, others are left unread."""
        self._queue = list(nodes)
        with Table.at_work():
            while self._queue:
                most_new = self._read_queue(most_new)
                self._settle_arrays()
                self._queue += self._other_halves()
        self._spread_changes()
        self._spread_weight()

    def glance_at(self, nodes: Iterable[Node]) -> None:
        """Compare these alone. Their children may be in use on another thread."""
        for node in nodes:
            if node.state is None or node.kind is kinds.DEVICE_ARRAY:
                continue
            if node.kind in (memory.ARRAY, memory.OBJECT_ARRAY):
                self._read_own_memory(node)
            else:
                self._note(node, self._state_of(node, node.kind.read(node.held)))
        self._spread_changes()

    def accept(self, nodes: list[Node]) -> None:
        """Take these as they are now for what the other side has."""
        for node in nodes:
            node.scan = None
            if node.kind is not kinds.DEVICE_ARRAY:
                node.state = None
        self.visit(nodes)

    def closure(self, names: Iterable[str]) -> set[str]:
        """These names, with the globals that the functions among their values use. It visits them all."""
        found, waiting, looked_at = set[str](), list(names), set[Node]()
        while waiting:
            found.update(waiting)
            reached = graph.reach(self.visit_variables(waiting), looked_at)
            codes = [each.obj.__code__ for each in reached if self._is_notebooks_function(each)]
            used = {name for code in codes for names in functions.global_names(code) for name in names}
            waiting = sorted(used - found)
        return found

    def _other_halves(self) -> list[Node]:
        """An instance and its `__dict__` change together, so whoever reaches one reaches both."""
        pairs = (
            pair
            for pair in self.table.named_dicts.items()
            if self.has_visited(pair[0]) != self.has_visited(pair[1])
        )
        return [
            node
            for pair in pairs
            for node in pair
            if node.state is not None and node.held is not None and not self.has_visited(node)
        ]

    def _is_notebooks_function(self, node: Node) -> bool:
        return node.kind is kinds.FUNCTION and node.obj.__globals__ is self.table.namespace

    def _read_queue(self, most_new: float) -> float:
        """The loop that every object passes through, so it is written for speed."""
        queue, stamp, visited = self._queue, self._stamp, self.visited
        for node in queue:
            if node.scan is stamp or node.held is None:
                continue
            old, kind = node.state, node.kind
            if old is None:
                if most_new <= 0:
                    continue
                most_new -= 1
            node.scan = stamp
            visited.append(node)
            if kind is kinds.DEVICE_ARRAY or kind is memory.ARRAY or kind is memory.OBJECT_ARRAY:
                self._read_array(node)
                continue
            contents = kind.read(node.held)
            if old is not None and len(old) == len(contents) and all(map(operator.is_, old, contents)):
                continue
            if old is None and len(contents) <= BULK_ITEMS and ATOMS.issuperset(map(type, contents)):
                node.state = contents if not kind.has_temporaries else self._state_of(node, contents)
            else:
                self._note(node, self._state_of(node, contents))
        self._queue = []
        return most_new

    def _state_of(self, node: Node, contents: tuple[Any, ...]) -> State:
        self._found, self._home, self._reading = [], node.home, node
        if node.kind.has_temporaries:
            return Inliner(node.held, node.kind, self._token, self._mark).state(contents)
        if ATOMS.issuperset(map(type, contents)):
            return contents
        token = self._token
        return tuple([part if type(part) in ATOMS else token(part) for part in contents])

    def _note(self, node: Node, state: State) -> None:
        """Keep a node's new state. Its children are in `_found`."""
        found, old = self._found, node.state
        self._queue += found
        if old is not None:
            keys = states.differences(node.kind, old, state)
            if not keys:
                return
            self.table.mark_due(node, keys, Reason.CHANGED)
            self._changed.append(node)
            had = set(states.children(old))
            found = [child for child in found if child not in had]
        node.state = state
        for child in found:
            child.holders.append(node)
            if child.is_heavy:
                self._heavy.append(node)
        if len(state) > BULK_ITEMS or _has_finalizer(type(node.held)):
            self._heavy.append(node)

    def _token(self, part: Any) -> Any:
        key = id(part)
        if key in self._constants:
            return part
        node = self.table.nodes.get(key)
        if node is None or node.held is not part or node.kind.is_constant:
            if states.is_plain_tuple(part):
                return part
            kind = kind_of(part)
            if kind is None:
                self._constants[key] = part
                return part
            node = (node and self.table.find(part)) or self.table.add(part, kind, self._home)
        self._found.append(node)
        return node

    def _mark(self, array: Any) -> State:
        """The state of an array that has memory of its own."""
        form = arrays.form_of(array)
        if array.nbytes >= BULK_BYTES and self._reading:
            self._heavy.append(self._reading)
        if arrays.is_jax(array):  # The value of a `jax.Ref`, which can only be read by copying it.
            if not arrays.is_ready(array, time.monotonic() + _PATIENCE_S):
                return form, os.urandom(8)
            array = arrays.to_host(arrays.without_key_type(array).addressable_data(0))
        if self.table.digest is None or mapped.mapping_of(array) is not None:
            return (form,)
        return form, self.table.digest(array)

    def _read_array(self, node: Node) -> None:
        array = node.obj
        if node.state is None and array is not None and node.kind is not kinds.DEVICE_ARRAY:
            self._new_arrays.append(node)
        elif node.kind is not kinds.DEVICE_ARRAY:
            self._read_own_memory(node)
        elif node.state is None:
            host = arrays.arrived_as.get(id(array))
            node.state = () if host is None else (arrays.form_of(array), host)
            self._heavy.append(node)

    def _read_own_memory(self, node: Node) -> None:
        array, self._found, self._reading = node.held, [], node
        if node.state is None and array.nbytes >= BULK_BYTES:
            self._heavy.append(node)
        if node.kind is memory.OBJECT_ARRAY:
            self._note(node, self._state_of(node, node.kind.read(array)))
        else:
            self._note(node, self._mark(array) if self._digest_new or node.state is not None else ())

    def _settle_arrays(self) -> None:
        """Decide which of the new arrays cross as views. That takes all of them, so it comes last."""
        table, new, bases = self.table, self._new_arrays, {}
        self._new_arrays = []
        went_alone = {view for views in table.alone.values() for view in views} if new else set()
        for node in new:
            base = memory.base_of(node.held)
            bases[id(base)] = base
            if base is not node.held:
                table.alone.setdefault(id(base), []).append(node)
        for key, base in bases.items():
            views = list(dict.fromkeys(table.alone.get(key, ())))
            if views and (table.find(base) or memory.needs_base(base, [view.held for view in views])):
                for view in views:
                    self._rebase(view, view in went_alone)
                del table.alone[key]
        for node in new:
            if node.kind is not memory.VIEW:
                self._read_own_memory(node)

    def _rebase(self, view: Node, went_alone: bool) -> None:
        """One that has just been accepted has no state, but the other side has it without its base."""
        if view.state is not None or went_alone:
            if view.state is not None and not self.has_visited(view):
                self._read_own_memory(view)
            self.table.mark_due(view, [Part.BASE], Reason.CHANGED)
            self.rebased.append(view)
        view.kind, view.state, view.scan = memory.VIEW, None, None
        self._queue.append(view)

    def _spread_changes(self) -> None:
        """A change reaches the other side through the nearest holder that has a number."""
        changed, self._changed = self._changed, []
        graph.resend_holders(self.table, [node for node in changed if not node.is_shared], Reason.INSIDE)
        for holder, keys in graph.holders_of(changed):
            if holder.kind.may_copy and holder.is_shared:
                self.table.mark_due(holder, keys, Reason.AGAIN)

    def _spread_weight(self) -> None:
        waiting, self._heavy = self._heavy, []
        for node in waiting:
            if not node.is_heavy and node.kind is not kinds.VARIABLE and node.held is not None:
                node.is_heavy = True
                self.table.heavy.append(node)
                if node.kind is not kinds.CLASS:
                    waiting += node.holders


@cached_by_class
def _has_finalizer(cls: Any) -> bool:
    return hasattr(cls, "__del__")
