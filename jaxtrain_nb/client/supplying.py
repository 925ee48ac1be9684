"""Sends a job's ranks the packages that they say they lack."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..backends.base import Pipe
from ..history.journal import Journal
from ..history.state import JobState
from ..protocol import blobs
from ..protocol.errors import BackendError, JaxtrainError
from ..protocol.events import Event
from ..protocol.files import locked
from ..protocol.packages import Needs
from ..protocol.records import Blob, Lacks, Warning

_log = logging.getLogger(__name__)
_RETRY_PAUSE = 5.0


class Supplier:
    """Answers the `Lacks` among one job's records, each from a thread of its own.

    Several processes may watch the job, and they take turns.
    """

    def __init__(self, journal: Journal, pipe: Pipe, refresh: Callable[[], JobState]) -> None:
        self._journal, self._pipe, self._refresh = journal, pipe, refresh
        self._seen: set[tuple[str, int]] = set()

    def answer_soon(self, event: Event[Lacks]) -> None:
        if (event.source, event.seq) not in self._seen:
            self._seen.add((event.source, event.seq))
            if self._journal.bundle.exists():  # Else the job has ended, or is another machine's.
                threading.Thread(target=self._keep_trying, args=[event], daemon=True).start()

    def _keep_trying(self, event: Event[Lacks]) -> None:
        with suppress(JaxtrainError, FileNotFoundError):  # The job has been deleted.
            while self._is_waiting(state := self._refresh(), event):
                if state.ranks[0].phase == "pending":  # All goes through rank 0, which has yet to start.
                    time.sleep(0.05)
                    continue
                try:
                    with locked(self._journal.folder / "supplying"):
                        self._answer(event.data, event.attempt)
                    return
                except BackendError as error:
                    self._warn(error)
                    time.sleep(_RETRY_PAUSE)

    def _is_waiting(self, state: JobState, event: Event[Lacks]) -> bool:
        rank = state.ranks[event.rank or 0]
        return not state.status.finished and (rank.attempt, rank.phase) == (event.attempt, "installing")

    def _answer(self, lacks: Lacks, attempt: int) -> None:
        from ..capture.packages import choosing

        name = f"supplied-{attempt}"
        supplied = self._journal.load(name) or {"answers": {}, "digests": []}
        wanted = set(supplied["answers"].get(lacks.key, [None])) - {*lacks.cached, *supplied["digests"]}
        if not wanted:  # A rank like this one has been answered.
            return
        supply, zips = choosing.supply(Needs.read(self._journal.bundle), lacks)
        for digest in zips.keys() - {*lacks.cached, *supplied["digests"]}:
            self._pipe.put(Blob("", zips[digest].stat().st_size, digest), blobs.read_file(zips[digest]))
            supplied["digests"].append(digest)
        self._pipe.send(supply)
        supplied["answers"][lacks.key] = list(zips)
        self._journal.store(name, supplied)

    def _warn(self, error: BackendError) -> None:
        _log.info("Packages were not sent to job %s: %s", self._journal.record.name, error)
        message = f"The ranks wait for packages that could not be sent yet: {error}"
        if message not in self._refresh().warnings:
            with self._journal.lock():
                self._journal.note(Warning(message))
