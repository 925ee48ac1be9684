"""Keeps a job's state up to date from its backend and its journal."""

import logging
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ..backends import reopen_backend
from ..backends.base import Backend, Pipe, fetched
from ..backends.sessions import cell_pipe, pauses
from ..capture import array_files
from ..history.journal import Journal, Reader
from ..history.numbering import node_of
from ..history.state import JobState
from ..protocol.errors import BackendError, JaxtrainError
from ..protocol.events import Event
from ..protocol.records import Blob, Ended, Prompt, Status
from .debugging import Attendant, can_prompt
from .polling import Poller

_log = logging.getLogger(__name__)


class Feed:
    """Hold `lock` while reading `state` if another thread may refresh it. It is never held for a request."""

    def __init__(self, journal: Journal, backend: Backend | None = None) -> None:
        self.journal = journal
        self.lock = threading.RLock()
        self._backend = backend
        self._reader = Reader(journal)
        self._folding = False
        # Each is shown every record. After an interrupt, they may see some again.
        self.observers: list[Callable[[Event[Any]], None]] = [self._note_prompt]
        self._prompts: dict[int, Prompt] = {}

    @cached_property
    def state(self) -> JobState:
        return JobState(self.journal.record)

    @cached_property
    def _outcome(self) -> Any:
        """The stored summary of a finished job. Read late, so that one that is refused spoils no list."""
        return self.journal.load("outcome")

    @cached_property
    def _poller(self) -> Poller:
        return Poller.of(self.journal)

    @property
    def problem(self) -> JaxtrainError | None:
        """Why the backend cannot be reached."""
        return None if self._outcome else self._poller.problem

    @property
    def backend(self) -> Backend:
        self._backend = self._backend or reopen_backend(self.journal.record)
        return self._backend

    @cached_property
    def pipe(self) -> Pipe:
        if self.journal.record.session:
            return cell_pipe.CellPipe(self.journal, session_feed(self.journal))
        return self.backend.pipe(self.journal)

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
                ending = Ended(Status(outcome["status"]), at=outcome["ended"])
                with self.lock:
                    self.state.apply(Event("outcome", 0, time.time(), None, self.state.attempt, ending))
            elif self._backend and self._backend.shares_disk:
                self._poller.poll_here(self._read)
            else:
                self._poller.poll_aside(self._read, patience)
        state = self._fold()
        if not self._outcome and state.status.finished:
            self._seal()
        return state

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
        self.journal.remove()
        array_files.forget()

    def leave_backend(self) -> None:
        """Remove what it has there. A session's cells first take their records and blobs from it."""
        record = self.journal.record
        for journal in Journal.all() if record.is_session else ():
            if journal.record.session == record.id:
                Feed(journal)._fetch_all()
        self.pipe.delete()

    def _fetch_all(self) -> None:
        for rank in self.refresh().ranks:
            for name in (name for name, blob in rank.blobs.items() if blob.digest):
                with suppress(JaxtrainError):  # It was lost earlier, and asking for it will say so.
                    self.fetch(rank.rank, name)

    def paused_note(self) -> str | None:
        """If this is a paused session, where its variables wait."""
        note = self.summary().get("paused")
        if not note or self.journal.load("closed"):
            return None
        return note if isinstance(note, str) else f"Its variables wait in {self.journal.folder}."  # Format 1.

    def check(self) -> None:
        """Raise the backend's error if it has lasted."""
        if self._poller.in_outage:
            raise BackendError(f"Job {self.journal.record.name} cannot be watched: {self.problem}")

    def summary(self) -> dict[str, Any]:
        """`status`, `started`, `ended`, `step` and the latest `metrics`. Cheap for a finished job."""
        if not self._outcome and not (stored := self.journal.load("outcome")):
            state = self.refresh()
            with self.lock:
                return _summarise(state)
        if not self.journal.exists():
            raise self.journal.gone()
        return dict(self._outcome or stored)

    def follow_in_background(self) -> None:
        """Keep journalling while nobody watches: a cluster forgets a deleted pod's logs at once."""

        def follow() -> None:
            try:
                while not self.backend.shares_disk and not self.refresh().status.finished:
                    time.sleep(1)
            except JaxtrainError as error:
                _log.info("Job %s is no longer followed: %s", self.journal.record.name, error)
            finally:
                self._poller.followed = False

        if not self._outcome and not self._poller.followed:
            self._poller.followed = True
            threading.Thread(target=follow, name="jaxtrain-journal", daemon=True).start()

    def start_over(self) -> None:
        """Have every record folded, and observed, again."""
        self._folding = True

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
        shutil.rmtree(self.journal.bundle, ignore_errors=True)
        with self.lock:
            self._outcome = _summarise(self.state)
            if self.journal.record.is_session and (pause := pauses.find(self.state, self.journal)):
                self._outcome["paused"] = pauses.whereabouts(pause, self.journal, self.backend)
        try:
            self.journal.store("outcome", self._outcome)
        except OSError as error:
            _log.info("The outcome of job %s was not stored: %s", self.journal.record.name, error)


@lru_cache(maxsize=32)
def _feed_of_session(folder: Path, identity: str, name: str) -> Feed | None:
    journal = Journal.find(name)
    return Feed(journal) if journal and journal.record.id == identity else None


def session_feed(journal: Journal) -> Feed | None:
    """That of a session, or of the session that a cell ran in. A process folds each only once."""
    record = journal.record
    place = journal.load(cell_pipe.PLACE) if record.session else {"session": record.name}
    if not place:
        return None
    return _feed_of_session(journal.folder.parent, record.session or record.id, place["session"])


def _summarise(state: JobState) -> dict[str, Any]:
    return {
        "status": state.status.value,
        "started": state.started,
        "ended": state.ended,
        "step": state.step,
        "metrics": state.latest(),
        "means": state.means(),
    }
