"""Asks a session's ranks for a turn: a cell to run, or a question about their variables."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from ...backends.sessions import outbox, pauses
from ...history import cells, failures
from ...history.job_files import JobFile
from ...history.journal import Journal
from ...history.record import JobRecord, new_id
from ...node.record_file import CELLS
from ...protocol import kept
from ...protocol.errors import BackendError, JaxtrainError, JobFailed, SubmitError
from ...protocol.records import Status
from ...protocol.requests import Cancel, RunCell, Task
from ..feed import Feed


@dataclass(frozen=True)
class LastTask(JobFile):
    """When a session's last task ended. Any turn starts its idle time afresh."""

    FILE = "last-task.json"

    ended: float


def check_alive(session: Feed, may_be_paused: bool = False) -> None:
    state, name = session.refresh(), session.journal.record.name
    if session.journal.record.is_of_another_version and not state.status.finished:
        raise SubmitError(
            f"Session {name} was started by another version of jaxtrain-nb, whose ranks cannot take this "
            f"one's cells. Pull what you need with that version, or end it with "
            f"`jt.session({name!r}).close()`."
        )
    if pauses.find(state, session.journal):
        if not may_be_paused:
            raise SubmitError(
                f"Session {name} is paused. A cell, or `jt.session({name!r}).pull()`, resumes it."
            )
    elif state.status.finished:
        raise SubmitError(
            f"Session {name} has ended, and its variables are gone: "
            f"{pauses.why_ended(state, session.journal)}\n"
            f"To start new, empty ranks, run `jt.session({name!r}).restart()`."
        )


def begin(session: Feed, record: JobRecord, fill: Callable[[Journal], None], **request: Any) -> Feed:
    """Put a job on record, have `fill` complete its folder, and send it."""
    host = session.journal.record
    record = replace(
        record,
        session=host.id,
        backend=host.backend,
        nodes=host.nodes,
        location=host.location,
        storage=host.storage,
        pipe=host.pipe,
    )
    try:
        with Journal.create(record) as journal:
            fill(journal)
            folder = str(journal.bundle) if journal.bundle.exists() else None
            cells.register(session.journal, journal)
            outbox.post(session.journal, RunCell(record.id, folder=folder, **request))
    except OSError as error:
        raise SubmitError(f"The cell could not be set up: {error}.") from error
    with suppress(BackendError):  # Whoever looks at the cell tries again, and reports it.
        outbox.deliver(session.backend, session.pipe, session.state)
    return Feed.of(journal, session.backend)


@contextmanager
def task(session: Feed, what: Task, patience: float | None = None, **request: Any) -> Iterator[Feed]:
    """A finished turn that leaves no job behind. It waits for the cells before it."""
    check_alive(session)
    host = session.journal.record
    name = new_id(f"{host.name}-{what}")
    record = JobRecord(name, name, host.backend, host.nodes, time.time())
    feed = begin(session, record, lambda _: None, task=what, attended=True, **request)
    try:
        feed.attendant.prefer(request.get("rank"))
        while not (state := feed.refresh()).status.finished:
            if patience and time.time() > record.created + patience:
                raise TimeoutError
            feed.check()
            feed.attend()
            feed.wait(0.05)
        if state.status is not Status.SUCCEEDED:
            raise JobFailed(state.end_reason or failures.explain(state.failures))
        yield feed
    finally:
        # A turn that cannot be cancelled only gives an answer that nobody reads.
        with suppress(JaxtrainError):
            if not feed.state.status.finished:
                feed.pipe.send(Cancel())
        feed.journal.remove()
        with suppress(OSError):  # The session has been deleted.
            LastTask(time.time()).save(session.journal)
        (session.journal.folder / CELLS / record.id).unlink(missing_ok=True)


def answers(session: Feed, what: Task, patience: float | None = None, **request: Any) -> list[Any]:
    """Each rank's."""
    with task(session, what, patience, **request) as feed:
        return [json.loads(feed.fetch(rank.rank, kept.ANSWER).read_bytes()) for rank in feed.state.ranks]
