"""`--keep-warm`: finds idle nodes of the right shape for a job, or has new ones started."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from ..backends.base import Backend, Launch
from ..backends.runtime import runtime_digest
from ..backends.sessions import outbox
from ..backends.sessions.warm_pipe import LatestJob, unfinished_job
from ..history import cells
from ..history.job_files import Closed, JobFile, Summary
from ..history.journal import Journal, private_folder
from ..protocol.errors import BackendError, JaxtrainError
from ..protocol.files import locked
from ..protocol.records import Status
from ..protocol.requests import Cancel, Interrupt, RunJob
from ..protocol.typed import to_json
from ..protocol.wording import duration_text
from .feed import Feed
from .option_scopes import OF_WARM_NODES

# Nodes that have not taken a job in this time are given up for new ones.
_PATIENCE = 120.0


@dataclass(frozen=True)
class _Shape(JobFile):
    """A digest of all that a job must share with these nodes to run there."""

    FILE = "shape.json"

    digest: str


def submit(launch: Launch, journal: Journal, backend: Backend, start_nodes: Callable[[], Feed]) -> None:
    """As `Backend.submit`."""
    shape = _shape(launch, backend)
    while nodes := _claim(shape, launch, journal):
        if _hand_over(nodes, journal):
            return
    nodes = start_nodes()
    try:
        _assign(nodes, launch, journal)
        shape.save(nodes.journal)
        with suppress(BackendError):  # Whoever looks at the job tries again, and reports it.
            outbox.deliver(backend, nodes.pipe, nodes.state)
    except BaseException:
        _give_up(nodes)
        raise


def activity(nodes: Feed) -> tuple[str, str | None]:
    """The status and the note that a listing shows."""
    if job := unfinished_job(nodes.journal):
        is_up = nodes.state.started is not None and nodes.state.status is not Status.QUEUED
        return "busy" if is_up else "starting", f"runs {job.record.name}"
    latest = LatestJob.of(nodes.journal)
    last_job = cells.find(nodes.journal, latest.request.cell) if latest else None
    ended = Feed.of(last_job).summary().ended if last_job else None
    left = ended + latest.request.keep_warm - time.time() if latest and ended else 0
    return "idle", f"ends in {duration_text(left)}" if left > 0 else None


def _shape(launch: Launch, backend: Backend) -> _Shape:
    options = {name: getattr(launch.options, name) for name in OF_WARM_NODES}
    facts = [options, backend.location, backend.shape(launch), runtime_digest()]
    return _Shape(hashlib.sha256(to_json(facts)).hexdigest())


def _claim(shape: _Shape, launch: Launch, journal: Journal) -> Feed | None:
    """Give the job to idle nodes. Only this `JAXTRAIN_HOME` uses them, so a lock here is enough."""
    for found in Journal.all():
        if not found.record.is_warm or found.was_found:
            continue
        nodes = Feed.of(found)
        if Summary.of(found):
            nodes.remove_if_unused()
        elif _Shape.of(found) == shape and not nodes.refresh().status.finished:
            with locked(private_folder("cache") / "warm-nodes.lock"):
                if not (Closed.of(found) or unfinished_job(found)):
                    _assign(nodes, launch, journal)
                    return nodes
    return None


def _assign(nodes: Feed, launch: Launch, journal: Journal) -> None:
    options = launch.options
    request = RunJob(
        journal.record.id,
        folder=str(launch.bundle),
        timeout=options.timeout,
        stall_timeout=options.stall_timeout,
        description=replace(launch.record, warm_nodes=None).for_listing().encode().decode(),
        keep_warm=options.keep_warm or 0,
    )
    journal.amend(warm_nodes=nodes.journal.record.id)
    cells.register(nodes.journal, journal)
    LatestJob(journal.record.name, request, nodes.state.attempt).post(nodes.journal)


def _hand_over(nodes: Feed, journal: Journal) -> bool:
    """Returns whether the nodes have taken the job. They may have ended just before it came."""
    notes, deadline = set(journal.sources()), time.monotonic() + _PATIENCE
    try:
        while not (state := nodes.refresh()).status.finished and set(journal.sources()) == notes:
            if state.status is Status.QUEUED or nodes.problem or time.monotonic() > deadline:
                break
            began = time.monotonic()
            outbox.deliver(nodes.backend, nodes.pipe, state)
            deadline += time.monotonic() - began
            nodes.wait(0.05)
    except BackendError:
        _give_up(nodes)
        return False
    except BaseException:
        outbox.withdraw(nodes.journal, journal.record.id)
        with suppress(JaxtrainError):  # The first error is the one to report.
            nodes.pipe.send(Interrupt(journal.record.id))
        raise
    is_taken = set(journal.sources()) != notes
    if not is_taken:
        _give_up(nodes)
    return is_taken


def _give_up(nodes: Feed) -> None:
    """They may have begun the job, and it must not run unseen, or twice."""
    Closed().save(nodes.journal)
    if latest := LatestJob.of(nodes.journal):
        outbox.withdraw(nodes.journal, latest.request.cell)
        cells.unregister(nodes.journal, latest.request.cell)
    with suppress(JaxtrainError):  # Nodes that cannot be reached end by themselves.
        if not nodes.state.status.finished:
            nodes.pipe.send(Cancel())
