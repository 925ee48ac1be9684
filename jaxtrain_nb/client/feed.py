"""Keeps a job's state up to date from its backend and its journal."""

import logging
import shutil
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..backends import reopen_backend
from ..backends.base import Backend, Pipe, fetched
from ..backends.sessions import pauses
from ..backends.sessions.cell_pipe import CellPipe
from ..backends.sessions.warm_pipe import WarmJobPipe
from ..capture import array_files
from ..history import cells, kept_bundles
from ..history.job_files import Closed, JobFile, Summary
from ..history.journal import Journal, Reader
from ..history.numbering import node_of
from ..history.state import JobState
from ..protocol.errors import BackendError, JaxtrainError
from ..protocol.events import Event
from ..protocol.records import Blob, Ended, Prompt
from .debugging import Attendant, can_prompt
from .follower import Follower
from .supplying import Supplier

_log = logging.getLogger(__name__)
_shared: "weakref.WeakValueDictionary[Path, Feed]" = weakref.WeakValueDictionary()
_sharing = threading.Lock()


@dataclass(frozen=True)
class OwnStorage(JobFile):
    """Says that the job's storage is the backend's default, which goes with the job."""

    FILE = "own-storage.json"


class Feed:
    """A job's state, folded from its journal, which a `Follower` fills. Get one from `Feed.of`.

    Hold `lock` while reading `state` if another thread may refresh it. It is never held for a request.
    """

    def __init__(self, journal: Journal, backend: Backend | None = None) -> None:
        self.journal = journal
        self.lock = threading.RLock()
        self._backend = backend
        self._reader = Reader(journal)
        self._folding = False
        # Each is shown every record. After an interrupt, they may see some again.
        self.observers: list[Callable[[Event[Any]], None]] = [
            self._note_prompt,
            Supplier(journal, lambda: self.pipe, self.refresh).observe,
        ]
        self._prompts: dict[int, Prompt] = {}
        self._follower = Follower(journal.record.id, self._read, self._absorb)
        self._sealing = threading.RLock()

    @classmethod
    def of(cls, journal: Journal, backend: Backend | None = None) -> "Feed":
        """The one that all of this process shares while the job runs, so that it is followed once."""
        with _sharing:
            return _shared.setdefault(journal.folder / journal.record.id, cls(journal, backend))

    @cached_property
    def state(self) -> JobState:
        return JobState(self.journal.record)

    @cached_property
    def _outcome(self) -> Summary | None:
        """The stored summary of a finished job. Read late, so that one that is refused spoils no list."""
        return Summary.of(self.journal)

    @property
    def problem(self) -> JaxtrainError | None:
        """Why the backend cannot be reached."""
        return None if self._outcome else self._follower.problem

    @property
    def backend(self) -> Backend:
        self._backend = self._backend or reopen_backend(self.journal.record)
        return self._backend

    @cached_property
    def pipe(self) -> Pipe:
        if not (record := self.journal.record).allocation:
            return self.backend.pipe(self.journal)
        return (CellPipe if record.session else WarmJobPipe)(self.journal, self.allocation)

    @cached_property
    def allocation(self) -> "Feed | None":
        """That of the session or the warm nodes that the job runs on, unless they have been deleted."""
        journal = cells.allocation_of(self.journal)
        return Feed.of(journal, self._backend) if journal else None

    @cached_property
    def attendant(self) -> Attendant:
        return Attendant(self.journal.record.nodes, lambda request: self.pipe.send(request))

    def fetch(self, rank: int, name: str) -> Path:
        """A local copy of a file that a rank of the finished job has left."""
        blob = self.refresh().ranks[rank].blobs.get(name) or Blob(name)
        node = node_of(self.journal, rank)
        return fetched(self.journal, node, blob) or self.pipe.fetch(node, blob)

    def refresh(self, patience: float | None = None) -> JobState:
        """Fold what is new. With `patience`, a slow backend is not awaited for longer."""
        outcome = self._outcome  # Read first, so that all records before it are there to be folded.
        if not self._fold().status.finished:
            if outcome:  # The record of the end is damaged.
                ending = Ended(outcome.status, at=outcome.ended)
                with self.lock:
                    self.state.apply(Event("outcome", 0, time.time(), None, self.state.attempt, ending))
            elif self._backend and self._backend.shares_disk:
                self._follower.poll_here()
            else:
                self._follower.poll(patience)
        self._absorb()
        return self.state

    def wait(self, seconds: float) -> None:
        """Rest until there may be news, and no longer than that."""
        if self._backend:
            self.pipe.wait(seconds)
        else:
            time.sleep(seconds)

    @property
    def has_prompted(self) -> bool:
        return bool(self._prompts)

    def attend(self) -> None:
        """If ranks wait in the debugger, show their prompt, and send them one line."""
        if self._prompts and can_prompt():
            self.attendant.serve(dict(self._prompts))

    def remove(self) -> None:
        """Remove every trace of the finished job."""
        self.leave_backend()
        if self.journal.record.is_session:
            pauses.drop(self.state, self.journal)
        if self.journal.record.storage and OwnStorage.of(self.journal):
            self.backend.remove_default_storage(self.journal.record.storage)
        allocation = self.allocation
        self.journal.remove()
        array_files.forget()
        kept_bundles.tidy()
        if allocation and allocation.journal.record.is_warm:
            allocation.remove_if_unused()

    def remove_if_unused(self) -> None:
        """Warm nodes that have ended stay on record for as long as one of their jobs does."""
        with suppress(JaxtrainError):  # The next job with --keep-warm tries again.
            is_ours = not self.journal.was_found
            if is_ours and self.refresh().status.finished and not cells.any_of(self.journal):
                self.remove()

    def leave_backend(self) -> None:
        """Remove what it has there. An allocation's jobs first take their records and blobs from it."""
        for journal in cells.all_of(self.journal) if self.journal.record.is_allocation else ():
            Feed.of(journal)._fetch_all()
        self.pipe.delete()

    def _fetch_all(self) -> None:
        for rank in self.refresh().ranks:
            for name in (name for name, blob in rank.blobs.items() if blob.digest or blob.way is None):
                with suppress(JaxtrainError):  # It was lost earlier, and asking for it will say so.
                    self.fetch(rank.rank, name)

    def paused_note(self) -> str | None:
        """If this is a paused session, where its variables wait."""
        note = self.summary().paused
        if note is None or Closed.of(self.journal):
            return None
        return note or f"Its variables wait in {self.journal.folder}."

    def check(self) -> None:
        """Raise the backend's error if it has lasted."""
        if self._follower.in_outage:
            raise BackendError(f"Job {self.journal.record.name} cannot be watched: {self.problem}")

    def summary(self) -> Summary:
        """For a finished job, this folds no records."""
        if not (stored := self._outcome or Summary.of(self.journal)):
            state = self.refresh()
            with self.lock:
                return _summarise(state)
        if not self.journal.exists():
            raise self.journal.gone()
        return stored

    def follow_in_background(self) -> None:
        """Keep journalling while nobody watches: a cluster forgets a deleted pod's logs at once."""
        if not self._outcome and not self.backend.shares_disk:
            self._follower.follow()

    def start_over(self) -> None:
        """Have every record folded, and observed, again."""
        self._folding = True

    def _absorb(self) -> bool:
        """Fold what the journal has. Returns whether more can come."""
        if not self._fold().status.finished:
            return True
        with self._sealing:
            if not self._outcome:
                self._seal()
        return False

    def _fold(self) -> JobState:
        with self.lock:
            if self._folding:  # An interrupt came between reading a record and folding it.
                self._reader, self.state = Reader(self.journal), JobState(self.journal.record)
            self._folding = True
            for event in self._reader.read():
                self.state.apply(event)
                for observer in self.observers:
                    observer(event)
            self._folding = False
            return self.state

    def _note_prompt(self, event: Event[Any]) -> None:
        if isinstance(event.data, Prompt) and event.rank is not None:
            stop = event.data.stop and f"{event.data.stop}, attempt {event.attempt}"
            self._prompts[event.rank] = replace(event.data, stop=stop)

    def _read(self) -> None:
        with self.journal.lock():
            self.pipe.read(self.state.attempt)

    def _seal(self) -> None:
        if self.journal.record.allocation:
            self.pipe.conclude(self.state)
            self._fold()
        with _sharing:
            _shared.pop(self.journal.folder / self.journal.record.id, None)
        shutil.rmtree(self.journal.bundle, ignore_errors=True)
        with self.lock:
            self._outcome = _summarise(self.state)
            if self.journal.record.is_session and (pause := pauses.find(self.state, self.journal)):
                note = pauses.whereabouts(pause, self.journal, self.backend)
                self._outcome = replace(self._outcome, paused=note)
        try:
            self._outcome.save(self.journal)
        except OSError as error:
            _log.info("The outcome of job %s was not stored: %s", self.journal.record.name, error)


def _summarise(state: JobState) -> Summary:
    return Summary(state.status, state.started, state.ended, state.step, state.latest(), state.means())
