"""One notebook's side of a session: the objects that it shares with the ranks, and its position."""

import hashlib
import itertools
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from ...protocol.requests import LinkNews
from ...shipping.sync.settings import SharedSettings
from ...shipping.sync.table import Table, as_runs, from_runs
from .. import array_files
from . import turn_counter
from .assignments import Assignments
from .remote_variables import Groups, RemoteVariables

# A larger file is taken to be the same for as long as the system says that it has not been written to.
_MOST_DIGESTED_BYTES = 1 << 20


class Link:
    """What one namespace shares with one session's ranks.

    Attributes:
        remote: The ranks' names, as they were at the last `catch_up`.
        groups: Those of all notebooks' cells, and of this one's that have not run yet.
        warned: What this notebook has been told already.
        pulled: For each name that a pull has set, the serial of that assignment.
        may_bind: For each name, the last turn of this notebook's that may have bound it.
        imports: The top-level module of each name that this notebook's cells have imported on the ranks.
        modules: All that those cells have imported, directly or not.
        followed: Each of the user's modules whose attributes are kept in step, with its `__spec__` then.
        from_rank: The rank of the last pull. `from_pulls` are the numbers that pulls have brought or changed.
        contested: The numbers of objects in which each side has kept a change of its own.
        environment: The names of the session's `--env`, which wins over the notebook's JAX settings.
        unfinished: For each cell that has been sent, says whether it is still to end.
    """

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.id = os.urandom(6).hex()
        self.namespace = namespace
        self.table = Table(namespace, array_files.digest)
        self.settings = SharedSettings({})
        self.assignments = Assignments.of(namespace)
        self.remote = RemoteVariables()
        self.groups = Groups()
        self._their_groups, self._joins_seen = Groups(), 0
        self.pulled: dict[str, int] = {}
        self.may_bind: dict[str, int] = {}
        self.imports: dict[str, str] = {}
        self.modules: set[str] = set()
        self.followed: dict[str, Any] = {}
        self.from_rank = 0
        self.from_pulls: set[int] = set()
        self.contested: set[int] = set()
        self.unfinished: list[Callable[[], bool]] = []
        self.environment: Collection[str] = ()
        self.warned: set[str] = set()
        self.is_confirmed = False
        self._serials = itertools.count(1)
        # For each file, or other thing that is no object: its signature, and the delivery that had that.
        self._sent: dict[str, tuple[object, str]] = {}
        # What the ranks are yet to hear: the pulls that have been applied here, and the numbers given up.
        self._receipts: list[str] = []
        self._told: dict[str, tuple[set[str], set[int]]] = {}

    def new_delivery(self) -> str:
        return f"{self.id}.{next(self._serials)}"

    def is_forgotten(self, remote: RemoteVariables) -> bool:
        """Whether these are other ranks than the ones that had this link's objects."""
        return self.is_confirmed and self.id not in remote.links

    def catch_up(self, remote: RemoteVariables, nodes: int) -> None:
        """Take in what the ranks have said. The caller keeps `remote` from changing meanwhile."""
        self.remote = RemoteVariables(dict(remote.turns), set(remote.deleted), set(remote.uses))
        if remote.groups is not self._their_groups:
            self._their_groups, self._joins_seen = remote.groups, 0
        for names in remote.groups.joins[self._joins_seen :]:
            self.groups.join(names)
        self._joins_seen = len(remote.groups.joins)
        if max(remote.turns.values(), default=0) > turn_counter.current():  # It was used from elsewhere.
            turn_counter.advance(max(remote.turns.values()))
            self.assignments.start_over()
        ours = [each for each in remote.received if each.startswith(self.id)]
        confirmed = [each for each in ours if len(remote.received[each]) == nodes]
        for delivery in confirmed:
            del remote.received[delivery]
            receipts, released = self._told.pop(delivery, ((), ()))
            self._receipts = [each for each in self._receipts if each not in receipts]
            self.table.released = [number for number in self.table.released if number not in released]
        self.is_confirmed |= bool(confirmed)
        self.table.confirm(confirmed)
        self.settings.confirm(confirmed)
        self.table.make_private(from_runs(remote.released.pop(self.id, [])))
        for path in remote.lost_files:
            self._sent.pop(path, None)
        remote.lost_files = []

    def news(self, delivery: str, turn: int) -> LinkNews:
        """What goes with each request, until the ranks confirm one that had it."""
        self._told[delivery] = set(self._receipts), set(self.table.released)
        self.table.in_flight.add(delivery)
        return LinkNews(self.id, delivery, turn, list(self._receipts), as_runs(sorted(self.table.released)))

    def note_receipts(self, deliveries: Collection[str]) -> None:
        self._receipts += deliveries

    def is_newer(self, name: str) -> bool:
        """Whether the notebook has assigned or deleted a name since any cell that may have bound it."""
        last = self.assignments.last(name)
        if last is None or self.pulled.get(name) == last.serial:
            return False
        return last.turn >= self.remote.turns.get(name, 0)

    def is_new(self, what: str, signature: object, delivery: str) -> bool:
        """Whether the ranks may lack this version of a thing that is no object. It then counts as sent."""
        before, carrier = self._sent.get(what, (None, ""))
        if signature == before and carrier not in self.table.in_flight:
            return False
        self._sent[what] = signature, delivery
        return True

    def has_cells_ahead(self) -> bool:
        self.unfinished = [each for each in self.unfinished if each()]
        return bool(self.unfinished)


def signature_of(file: Path) -> object:
    status = file.stat()
    if status.st_size > _MOST_DIGESTED_BYTES:
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return hashlib.sha256(file.read_bytes()).digest(), status.st_mode
