"""The objects that were sent to a job, which a pull changes in place."""

from collections import OrderedDict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from ...shipping import arrays, library_settings
from ...shipping.sync import graph, kinds, memory
from ...shipping.sync.delivery import Change, DeliveryPacker
from ...shipping.sync.fingerprints import fingerprint
from ...shipping.sync.scan import BULK_BYTES, BULK_ITEMS, Scan
from ...shipping.sync.settings import SharedSettings
from ...shipping.sync.states import Node
from ...shipping.sync.table import Reason, Table, as_runs, from_runs
from .. import array_files
from .assignments import Assignments

# The tables of the newest jobs are kept. An older job's objects are found again by their contents.
_MOST_JOBS, _MOST_NODES = 200, 2_000_000
# Heavy objects are looked at after every cell, so past this many, only the newest jobs keep theirs.
_MOST_HEAVY, _NEWEST_JOBS = 5000, 32
_kept: OrderedDict[str, "Sent"] = OrderedDict()
# The deliveries of this process, also those whose tables are gone.
_ours: set[str] = set()


@dataclass
class Sent:
    """One job's table in the notebook.

    Attributes:
        description: Goes to the job and comes back with its changes. It has a fingerprint and the
            numbers of each variable, and of each piece of bulk data.
        is_ours: Whether this process sent the job, and so knows what the notebook has assigned since.
        knows_objects: Whether the table is the one that was sent from, and not one found by contents.
        pulled: The keys that pulls have set, by the job and the number. A sweep's trials share one table.
    """

    table: Table
    description: dict[str, Any]
    settings: SharedSettings
    is_ours: bool = True
    knows_objects: bool = True
    pulled: dict[str, dict[int, list[Any]]] = field(default_factory=dict)

    @classmethod
    def of(cls, packer: DeliveryPacker, turn: int, binds: Collection[str]) -> "Sent":
        table = packer.table
        table.keeps_changes = False  # The job cannot hear of them.
        table.confirm(list(table.in_flight))
        for node in table.changed():
            table.note_agreed(node)
        assignments = Assignments.of(table.namespace)
        assignments.watch({*binds, *packer.writes, *table.variables})
        assignments.expect_change({*binds, *packer.writes})
        described: dict[Node, list[Any]] = {}

        def describe(token: Any) -> list[Any]:
            if type(token) is not Node or token not in described:
                digest, nodes = fingerprint(token, _device_digest)
                found = [digest, as_runs(node.number or 0 for node in nodes)]
                return described.setdefault(token, found) if type(token) is Node else found
            return described[token]

        values = {name: node.state[0] for name, node in table.variables.items() if node.state}
        bulk = [node for node in _bulk_in(table.variables.values(), packer.defined) if node.number]
        description = {
            "id": packer.identity,
            "turn": turn,
            "variables": {name: describe(token) for name, token in values.items()},
            "bulk": [
                [*(_describe_text(node) if node.kind is kinds.CONSTANT else describe(node)), node.home]
                for node in bulk
            ],
        }
        return cls(table, description, SharedSettings(library_settings.read()))

    def keep(self) -> None:
        """Have it at hand for a pull."""
        _kept[self.description["id"]] = self
        if self.is_ours:
            _ours.add(self.description["id"])
        while len(_kept) > 1 and _are_too_many([each.table for each in _kept.values()]):
            _kept.popitem(last=False)[1].table.close()

    @classmethod
    def find(cls, description: dict[str, Any], namespace: dict[str, Any]) -> "Sent":
        """The job's own; or else a new one, of the variables that have the very contents that were sent."""
        identity = description.get("id", "")
        if (sent := _kept.get(identity)) and sent.table.namespace is namespace:
            return sent
        table = Table(namespace, array_files.digest)
        table.keeps_changes = False
        sent = cls(
            table,
            {**description, "id": identity},
            SharedSettings(library_settings.read()),
            identity in _ours,
            False,
        )
        scan = Scan(table)
        for name, (digest, runs) in description.get("variables", {}).items():
            if name in namespace:
                (variable,) = scan.visit_variables([name])
                table.note_agreed(variable)
                sent._number_if_equal((variable.state or ())[0], {digest: runs})
        if identity:
            sent.keep()
        return sent

    def is_newer(self, name: str) -> bool:
        """Whether the notebook has assigned a name since the job was sent, so that the job's value is stale.

        What an earlier job has left is not, unless this job read the name and so missed that value.
        """
        last, turn = Assignments.of(self.table.namespace).last(name), self.description.get("turn", 0)
        if not self.is_ours or last is None or last.turn < turn or last.job == turn:
            return False
        return last.job is None or last.job > turn or name in self.description["variables"]

    def begin_pull(self, job: str) -> None:
        """What other trials of a sweep have set counts as the notebook's own change."""
        for other, changed in self.pulled.items():
            for number, keys in changed.items() if other != job else ():
                if node := self.table.numbered.get(number):
                    self.table.mark_due(node, map(self.table.token_of_key, keys), Reason.CHANGED)

    def note_pull(self, job: str, changes: Iterable[Change], bound: Collection[str]) -> None:
        keys = {
            each.number: [e.key for e in each.entries if e.reason is not Reason.AGAIN] for each in changes
        }
        self.pulled.setdefault(job, {}).update(keys)
        Assignments.of(self.table.namespace).note(bound, job=self.description.get("turn"))

    def bulk_object(self, number: int) -> Any:
        """Data that the job only read. If the notebook has dropped it, an equal copy will do."""
        table = self.table
        if (node := table.numbered.get(number)) and _is_usable(node):
            return node.obj
        wanted = {digest: runs for digest, runs, _ in self.description["bulk"] if runs[0][0] == number}
        variables = Scan(table).visit_variables(self.description["variables"].keys() & table.namespace.keys())
        for node in _bulk_in(variables, ()):
            if _is_usable(node) and self._number_if_equal(node, wanted):
                return node.obj
        texts = (
            token for node in graph.reach(variables) for token in node.state or () if _is_long_text(token)
        )
        return next((text for text in texts if _text_digest(text) in wanted), None)

    def home_of(self, number: int) -> str:
        return str(next((home for _, runs, home in self.description["bulk"] if runs[0][0] == number), "?"))

    def _number_if_equal(self, token: Any, numbers: dict[str, Any]) -> bool:
        digest, nodes = fingerprint(token, _device_digest)
        for node, number in zip(nodes, from_runs(numbers[digest]), strict=True) if digest in numbers else ():
            if number and not _is_usable(self.table.numbered.get(number)):
                self.table.give_number(node, number)
        return digest in numbers


def _are_too_many(tables: list[Table]) -> bool:
    if len(tables) > _MOST_JOBS or sum(len(table.nodes) for table in tables) > _MOST_NODES:
        return True
    return len(tables) > _NEWEST_JOBS and sum(len(table.heavy) for table in tables) > _MOST_HEAVY


def _bulk_in(variables: Iterable[Node], others: Iterable[Node]) -> list[Node]:
    """The large arrays and texts, and the outermost large containers."""
    variables = list(variables)
    containers = [
        node for node in graph.reach(variables, stop=_is_large_container) if _is_large_container(node)
    ]
    heavy = [node for node in (others or graph.reach(variables)) if node.is_heavy]
    return containers + [node for node in heavy if node.kind is kinds.CONSTANT or _is_large_array(node)]


def _is_large_container(node: Node) -> bool:
    """A frame, say, counts as one, since its arrays have no numbers."""
    if len(node.state or ()) > BULK_ITEMS:
        return True
    return (
        node.is_heavy
        and node.kind.has_temporaries
        and not any(child.is_heavy for child in graph.reach([node])[1:])
    )


def _is_large_array(node: Node) -> bool:
    return (
        node.kind in (memory.ARRAY, kinds.DEVICE_ARRAY)
        and node.obj is not None
        and node.obj.nbytes >= BULK_BYTES
    )


def _is_usable(node: Node | None) -> bool:
    if node is None or node.obj is None:
        return False
    return node.kind is not kinds.DEVICE_ARRAY or not node.obj.is_deleted()


def _device_digest(array: Any) -> Any:
    if array.is_deleted() or not array.is_fully_addressable:
        return None
    return arrays.form_of(array), arrays.placement_of(array), array_files.digest(arrays.on_host(array))


def _is_long_text(token: Any) -> bool:
    return type(token) in (str, bytes) and len(token) >= BULK_BYTES


def _text_digest(text: str | bytes) -> str:
    return fingerprint(text, _device_digest)[0]


def _describe_text(node: Node) -> list[Any]:
    return [_text_digest(node.obj), [[node.number, node.number]]]
