"""Keeps a job's state up to date from its backend and its journal."""

import logging
import shutil
import threading
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ..backends import reopen_backend
from ..backends.base import Backend, Pipe, fetched
from ..history.journal import Journal, Reader
from ..history.state import JobState
from ..protocol.errors import BackendError, JaxtrainError, SubmitError
from ..protocol.records import Blob

# A backend that has failed every request for this long is reported to whoever is waiting.
_OUTAGE = 600.0
_log = logging.getLogger(__name__)
# One thread for each job, however many handles it has.
_followed: dict[Path, object] = {}


class Feed:
    """Hold `lock` while reading `state` if another thread may refresh it."""

    def __init__(self, journal: Journal, backend: Backend | None = None) -> None:
        self.journal = journal
        self.lock = threading.RLock()
        self.problem: JaxtrainError | None = None
        self._backend = backend
        self._reader = Reader(journal)
        self._failing_since = 0.0
        self._retry_at = 0.0
        self._sealed = journal.load("outcome") is not None

    @cached_property
    def state(self) -> JobState:
        return JobState(self.journal.record)

    @cached_property
    def backend(self) -> Backend:
        return self._backend or reopen_backend(self.journal.record)

    @cached_property
    def pipe(self) -> Pipe:
        return self.backend.pipe(self.journal)

    def fetch(self, rank: int, name: str) -> Path:
        """A local copy of a file that a rank of the finished job has left."""
        blob = self.refresh().ranks[rank].blobs.get(name) or Blob(name)
        return fetched(self.journal, rank, blob) or self.pipe.fetch(rank, blob)

    def refresh(self) -> JobState:
        """Fold what is new. A backend that cannot be reached is kept in `problem`, and tried again."""
        with self.lock:
            self._fold()
            if not self._sealed and not self.state.status.finished:
                self._sync()
                self._fold()
            if not self._sealed and self.state.status.finished:
                self._seal()
            return self.state

    def check(self) -> None:
        """Raise the backend's error if it has lasted."""
        if self.problem and time.monotonic() - self._failing_since > _OUTAGE:
            raise BackendError(f"Job {self.journal.record.name} cannot be watched: {self.problem}")

    def summary(self) -> dict[str, Any]:
        """`status`, `started`, `ended`, `step` and the latest `metrics`. Cheap for a finished job."""
        if stored := self.journal.load("outcome"):
            return dict(stored)
        with self.lock:
            return _summarise(self.refresh())

    def follow_in_background(self) -> None:
        """Keep journalling while nobody watches: a cluster forgets a deleted pod's logs at once."""

        def follow() -> None:
            try:
                while not self.backend.shares_disk and not self.refresh().status.finished:
                    time.sleep(1)
            except (JaxtrainError, OSError) as error:
                level = (
                    logging.WARNING if isinstance(error, OSError) and self.journal.exists() else logging.INFO
                )
                _log.log(level, "Job %s is no longer recorded in the background: %s", record.name, error)
            finally:
                _followed.pop(key, None)

        record = self.journal.record
        key = self.journal.folder / record.id
        if not self._sealed and _followed.setdefault(key, follow) is follow:
            threading.Thread(target=follow, name="jaxtrain-journal", daemon=True).start()

    def _fold(self) -> None:
        for event in self._reader.read():
            self.state.apply(event)

    def _sync(self) -> None:
        if time.monotonic() < self._retry_at:
            return
        try:
            with self.journal.lock():
                self.pipe.read(self.state.attempt)
        except (BackendError, SubmitError) as error:  # The latter: the backend's package is missing.
            now = time.monotonic()
            self._failing_since = self._failing_since if self.problem else now
            self._retry_at = now + min(0.5 + (now - self._failing_since) / 4, 10)
            self.problem = error
        else:
            self.problem = None

    def _seal(self) -> None:
        self._sealed, self.problem = True, None
        with suppress(OSError):
            self.journal.store("outcome", _summarise(self.state))
        shutil.rmtree(self.journal.bundle, ignore_errors=True)


def _summarise(state: JobState) -> dict[str, Any]:
    return {
        "status": state.status.value,
        "started": state.started,
        "ended": state.ended,
        "step": state.step,
        "metrics": state.latest(),
    }
