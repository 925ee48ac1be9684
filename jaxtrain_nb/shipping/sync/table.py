"""The objects that one side has exchanged with one other, and what of them is still to be sent."""

import enum
import gc
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from .. import parts
from . import kinds, states
from .kinds import Kind
from .states import Node

Digest = Callable[[Any], Any]
# Numbers in few words: the first and the last of each run.
Runs = list[list[int]]


class Reason(enum.IntEnum):
    """Why an entry is to be sent. The stronger reason has the higher value. Stored snapshots name these."""

    # It is as it was, but the other side's may not be. A change on that side wins without a word.
    AGAIN = 1
    # Something in it has changed that has no number, so the entry goes whole.
    INSIDE = 2
    CHANGED = 3


class Table:
    """Numbers an object when it first crosses, and holds it, so that no other object can be taken for it.

    Attributes:
        digest: Gives a mark of a NumPy array's contents. Only this side ever compares it.
        due: The entries that the other side does not have as they are here, by their keys.
        unconfirmed: The entries that have been sent, each with its reason and the deliveries that had it.
        edited: The attributes of the user's modules and their classes that are not as an import gives them.
        in_flight: The deliveries that the other side has not confirmed.
        applied: The other side's deliveries that have been applied here.
        named_dicts: The instances whose `__dict__` is held elsewhere too, as after `config = vars(args)`.
        alone: The views that cross without their base, by the `id` of that.
        released: The numbers that this side has given up, until the other side is told.
    """

    # Every table of this process. An object is garbage if only they hold it.
    living: ClassVar["weakref.WeakSet[Table]"] = weakref.WeakSet()
    _lock: ClassVar[threading.RLock] = threading.RLock()

    def __init__(self, namespace: dict[str, Any], digest: Digest | None) -> None:
        self.namespace, self.digest = namespace, digest
        self.nodes: dict[int, Node] = {}
        self.numbered: dict[int, Node] = {}
        self.variables: dict[str, Node] = {}
        self.homes: defaultdict[str, list[Node]] = defaultdict(list)
        self.heavy: list[Node] = []
        self.named_dicts: dict[Node, Node] = {}
        self._owners: dict[int, Node] = {}
        self.imported: list[Node] = []
        self.alone: dict[int, list[Node]] = {}
        self.due: dict[Node, dict[Any, Reason]] = {}
        self.unconfirmed: dict[Node, dict[Any, tuple[Reason, list[str]]]] = {}
        self.edited: dict[Node, set[str]] = {}
        self.in_flight: set[str] = set()
        self.applied: set[str] = set()
        self.released: list[int] = []
        # Whether the other side may still hold, and so must hear of, a changed object that this one drops.
        self.keeps_changes = True
        self.last_number = 0
        # How many nodes were left when all of them were last looked at for garbage.
        self.swept_size = 0
        Table.living.add(self)

    @classmethod
    @contextmanager
    def at_work(cls) -> Iterator[None]:
        """Around any work on any table, since garbage is collected from another thread.

        Python's own collector rests meanwhile. With a million new nodes it would take half of the time.
        """
        with cls._lock:
            was_enabled = gc.isenabled()
            gc.disable()
            try:
                yield
            finally:
                if was_enabled:
                    gc.enable()

    def find(self, obj: Any) -> Node | None:
        node = self.nodes.get(id(obj))
        return node if node is not None and (node.held is obj or node.obj is obj) else None

    def token_of_key(self, key: Any) -> Any:
        """What stands for a key in a state."""
        node = self.find(key)
        return node if node and not node.kind.is_constant else key

    def add(self, obj: Any, kind: Kind[Any], home: str) -> Node:
        node = Node(obj, kind, home)
        self.nodes[node.key] = node
        self.homes[home].append(node)
        if kind is kinds.INSTANCE:
            key = id(parts.dict_of(obj))
            self._owners[key] = node
            if key in self.nodes:
                self._note_named_dict(key)
        elif kind is kinds.IMPORTED:
            self.imported.append(node)
        elif node.key in self._owners:
            self._note_named_dict(node.key)
        return node

    def _note_named_dict(self, key: int) -> None:
        owner = self._owners.get(key)
        if owner and (attributes := self.find(parts.dict_of(owner.held))):
            self.named_dicts[owner] = attributes

    def add_text(self, text: str | bytes, home: str) -> Node:
        """A long text is numbered, so that it need not cross twice."""
        node = self.add(text, kinds.CONSTANT, home)
        node.state, node.is_heavy = (), True
        self.heavy.append(node)
        return node

    def repoint(self, old: Any, new: Any) -> None:
        """`new` has taken the place of `old` on this side."""
        if node := self.find(old):
            del self.nodes[node.key]
            if (twin := self.find(new)) and twin.number is None:
                self._merge(twin, node)
            self.nodes[id(new)] = node
            node.held, node.key = Node(new, node.kind, node.home).held, id(new)
            self._note_named_dict(node.key)

    def _merge(self, private: Node, into: Node) -> None:
        for holder in private.holders:
            holder.state = states.with_node_replaced(holder.state or (), private, into)
        into.holders += private.holders
        self.forget([private])

    def variable(self, name: str) -> Node:
        """The node of a name. A name that is new to the table had no value at the last exchange."""
        if name not in self.variables:
            self.variables[name] = node = Node(kinds.Variable(self.namespace, name), kinds.VARIABLE, name)
            node.state = ()
        return self.variables[name]

    def is_known(self, node: Node) -> bool:
        """Whether the other side has it for certain."""
        return node.number is not None and node.delivery not in self.in_flight

    def give_number(self, node: Node, number: int, delivery: str | None = None) -> None:
        self.numbered[number] = node
        node.number, node.delivery = number, delivery

    def mark_due(self, node: Node, keys: Iterable[Any], reason: Reason) -> None:
        for key in keys:
            self.note_edit(node, key)
            due = self.due.setdefault(node, {})
            due[key] = max(reason, due.get(key, reason))

    def note_edit(self, node: Node, key: Any) -> None:
        if node.kind is kinds.IMPORTED and type(key) is str:
            self.edited.setdefault(node, set()).add(key)

    def mark_all_due(self, node: Node) -> None:
        keys = (
            [*kinds.as_entries(node.state or ()), kinds.Part.KEYS] if node.kind.keyed else [kinds.Part.WHOLE]
        )
        self.mark_due(node, keys, Reason.AGAIN)

    def to_send(self, node: Node) -> dict[Any, tuple[Reason, list[str]]]:
        """Each entry that the other side may lack: its reason, and the deliveries that have had it so."""
        entries = dict(self.unconfirmed.get(node, {}))
        for key, reason in self.due.get(node, {}).items():
            if key not in entries or reason is not Reason.AGAIN:
                entries[key] = reason, []
        return entries

    def has_changed(self, node: Node) -> bool:
        """Whether this side has changed it, as far as the last scan saw, and the other may not know."""
        return any(reason is not Reason.AGAIN for reason, _ in self.to_send(node).values())

    def changed(self) -> list[Node]:
        return [node for node in {**self.unconfirmed, **self.due} if self.to_send(node)]

    def note_sent(self, node: Node, delivery: str, keys: Iterable[Any] | None = None) -> None:
        entries = self.to_send(node)
        sent = {key: entries[key] for key in (entries if keys is None else keys)}
        self.note_agreed(node, sent)
        for key, (reason, earlier) in sent.items():
            self.unconfirmed.setdefault(node, {})[key] = reason, [*earlier, delivery]

    def note_agreed(self, node: Node, keys: Iterable[Any] | None = None) -> None:
        """Both sides have the same for these keys, or for all."""
        for waiting in (self.due, self.unconfirmed):
            if node in waiting:
                for key in list(waiting[node]) if keys is None else keys:
                    waiting[node].pop(key, None)
                if not waiting[node]:
                    del waiting[node]

    def confirm(self, deliveries: Iterable[str]) -> None:
        """The other side has applied these."""
        if not (confirmed := self.in_flight.intersection(deliveries)):
            return
        self.in_flight -= confirmed
        for node, entries in list(self.unconfirmed.items()):
            waiting = {key: entry for key, entry in entries.items() if confirmed.isdisjoint(entry[1])}
            if waiting:
                self.unconfirmed[node] = waiting
            else:
                del self.unconfirmed[node]

    def make_private(self, numbers: Iterable[int]) -> list[Node]:
        """The other side no longer has these. Returns their nodes."""
        nodes = [node for number in numbers if (node := self.numbered.pop(number, None))]
        for node in nodes:
            node.number = None
            self.note_agreed(node)
        return nodes

    def forget(self, nodes: Iterable[Node]) -> None:
        """Let go of these objects."""
        if not (gone := set(nodes)):
            return
        for node in gone:
            if node.number is not None:
                self.released.append(node.number)
                self.make_private([node.number])
            if self.nodes.get(node.key) is node:
                del self.nodes[node.key]
            self.note_agreed(node)
            self.edited.pop(node, None)
            if node.kind is kinds.INSTANCE:
                self._owners.pop(id(parts.dict_of(node.held)), None)
            node.held, node.holders = None, []
            if node.kind is not kinds.DEVICE_ARRAY:  # Its state says what an equal array would hold.
                node.state = ()
        for home in {node.home for node in gone}:
            self.homes[home] = [node for node in self.homes.get(home, ()) if node not in gone]
        self.heavy = [node for node in self.heavy if node not in gone]
        self.imported = [node for node in self.imported if node not in gone]
        self.named_dicts = {a: b for a, b in self.named_dicts.items() if a not in gone and b not in gone}
        views = {key: [node for node in each if node not in gone] for key, each in self.alone.items()}
        self.alone = {key: each for key, each in views.items() if each}

    def close(self) -> None:
        """Let go of everything now. Nodes hold each other, so Python alone would take its time."""
        for node in (*self.variables.values(), *(node for each in self.homes.values() for node in each)):
            node.held, node.state, node.holders = None, (), []
        for held in (self.nodes, self.numbered, self.variables, self.homes, self.heavy, self.alone, self.due):
            held.clear()
        for more in (self.unconfirmed, self._owners, self.named_dicts, self.imported, self.edited):
            more.clear()
        Table.living.discard(self)


def as_runs(numbers: Iterable[int]) -> Runs:
    runs: Runs = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return runs


def from_runs(runs: Runs) -> list[int]:
    return [number for first, last in runs for number in range(first, last + 1)]
