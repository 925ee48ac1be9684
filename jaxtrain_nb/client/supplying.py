"""Sends a job's ranks the packages that they say they lack."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..backends.base import Pipe
from ..history.journal import Journal
from ..history.state import JobState
from ..protocol import blobs
from ..protocol.errors import BackendError, JaxtrainError
from ..protocol.events import Event
from ..protocol.files import locked
from ..protocol.packages import Needs
from ..protocol.records import Blob, Lacks, Warning
from ..protocol.typed import Stored

_log = logging.getLogger(__name__)
_RETRY_PAUSE = 5.0
# In a job's folder, once a rank has asked for packages.
ASKED = "supplying"


@dataclass
class _Supplied(Stored):
    """What rank 0 has been sent in one attempt.

    Attributes:
        first: The source of rank 0's question. It changes with its pod.
        answers: For each kind of node that has asked, the digests of the packages that it needs.
        digests: Those of the packages that have been sent.
    """

    first: str | None = None
    answers: dict[str, list[str]] = field(default_factory=dict)
    digests: list[str] = field(default_factory=list)


class Supplier:
    """Answers the `Lacks` among one job's records, each from a thread of its own.

    Several processes may watch the job, and they take turns.
    """

    def __init__(self, journal: Journal, pipe: Callable[[], Pipe], refresh: Callable[[], JobState]) -> None:
        self._journal, self._pipe, self._refresh = journal, pipe, refresh
        self._seen: set[tuple[str, int]] = set()

    def observe(self, event: Event[Any]) -> None:
        if isinstance(event.data, Lacks) and (event.source, event.seq) not in self._seen:
            self._seen.add((event.source, event.seq))
            if self._journal.bundle.exists():  # Else the job has ended, or is another machine's.
                threading.Thread(target=self._keep_trying, args=[event], daemon=True).start()

    def _keep_trying(self, event: Event[Lacks]) -> None:
        with suppress(JaxtrainError, FileNotFoundError):  # The job has been deleted.
            while not (state := self._refresh()).status.finished and state.awaits_answer(event):
                if event.rank and state.ranks[0].phase == "pending":  # All goes through rank 0.
                    time.sleep(0.05)
                    continue
                try:
                    with locked(self._journal.folder / ASKED):
                        self._answer(event)
                    return
                except BackendError as error:
                    self._warn(error)
                    time.sleep(_RETRY_PAUSE)

    def _answer(self, event: Event[Lacks]) -> None:
        from ..capture.packages import choosing

        lacks, path = event.data, self._journal.folder / f"supplied-{event.attempt}.json"
        supplied = _Supplied.load(path) or _Supplied()
        if event.rank == 0:
            if supplied.first not in (None, event.source):  # A new pod has nothing of what the last was sent.
                supplied = _Supplied()
            supplied.first = event.source
            supplied.store(path)
        at_hand = {*lacks.cached, *supplied.digests}
        if lacks.key in supplied.answers and at_hand.issuperset(supplied.answers[lacks.key]):
            return  # A rank like this one has been answered.
        supply, zips = choosing.supply(Needs.read(self._journal.bundle), lacks)
        for digest in zips.keys() - at_hand:
            self._pipe().put(Blob("", zips[digest].stat().st_size, digest), blobs.read_file(zips[digest]))
            supplied.digests.append(digest)
        self._pipe().send(supply)
        supplied.answers[lacks.key] = list(zips)
        supplied.store(path)

    def _warn(self, error: BackendError) -> None:
        _log.info("Packages were not sent to job %s: %s", self._journal.record.name, error)
        message = f"The ranks wait for packages that could not be sent yet: {error}"
        if message not in self._refresh().warnings:
            with self._journal.lock():
                self._journal.note(Warning(message))
