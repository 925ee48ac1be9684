"""Sends a job's ranks the packages that they say they lack."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..backends.base import Pipe
from ..history.journal import Journal
from ..history.state import JobState
from ..protocol import blobs
from ..protocol.errors import BackendError, JaxtrainError
from ..protocol.events import Event
from ..protocol.files import locked
from ..protocol.packages import Needs
from ..protocol.records import Blob, Lacks, Phase, Warning

_log = logging.getLogger(__name__)
_RETRY_PAUSE = 5.0
# In a job's folder, once a rank has asked for packages.
ASKED = "supplying"


class Supplier:
    """Answers the `Lacks` among one job's records, each from a thread of its own.

    Several processes may watch the job, and they take turns.
    """

    def __init__(self, journal: Journal, pipe: Callable[[], Pipe], refresh: Callable[[], JobState]) -> None:
        self._journal, self._pipe, self._refresh = journal, pipe, refresh
        self._seen: set[tuple[str, int]] = set()
        # For each rank that waits for an answer, its question.
        self._waiting: dict[int | None, Event[Lacks]] = {}

    def observe(self, event: Event[Any]) -> None:
        asked = self._waiting.get(event.rank)
        if isinstance(event.data, Lacks) and (event.source, event.seq) not in self._seen:
            self._seen.add((event.source, event.seq))
            if not asked or asked.time <= event.time:
                self._waiting[event.rank] = event
            if self._journal.bundle.exists():  # Else the job has ended, or is another machine's.
                threading.Thread(target=self._keep_trying, args=[event], daemon=True).start()
        elif (
            isinstance(event.data, Phase) and asked and asked.source == event.source and event.seq > asked.seq
        ):
            del self._waiting[event.rank]

    def _keep_trying(self, event: Event[Lacks]) -> None:
        with suppress(JaxtrainError, FileNotFoundError):  # The job has been deleted.
            while not (state := self._refresh()).status.finished and self._waiting.get(event.rank) is event:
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

        lacks, name = event.data, f"supplied-{event.attempt}"
        supplied = self._journal.load(name) or {"first": None, "answers": {}, "digests": []}
        if event.rank == 0:
            # A new pod has nothing of what the last was sent.
            if supplied["first"] not in (None, event.source):
                supplied = {"answers": {}, "digests": []}
            self._journal.store(name, supplied := supplied | {"first": event.source})
        wanted = set(supplied["answers"].get(lacks.key, [None])) - {*lacks.cached, *supplied["digests"]}
        if not wanted:  # A rank like this one has been answered.
            return
        supply, zips = choosing.supply(Needs.read(self._journal.bundle), lacks)
        for digest in zips.keys() - {*lacks.cached, *supplied["digests"]}:
            self._pipe().put(Blob("", zips[digest].stat().st_size, digest), blobs.read_file(zips[digest]))
            supplied["digests"].append(digest)
        self._pipe().send(supply)
        supplied["answers"][lacks.key] = list(zips)
        self._journal.store(name, supplied)

    def _warn(self, error: BackendError) -> None:
        _log.info("Packages were not sent to job %s: %s", self._journal.record.name, error)
        message = f"The ranks wait for packages that could not be sent yet: {error}"
        if message not in self._refresh().warnings:
            with self._journal.lock():
                self._journal.note(Warning(message))
