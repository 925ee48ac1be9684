"""The pipe of a job on warm nodes, and what those nodes' journal says of their latest job."""

from dataclasses import dataclass, replace

from ...history import cells
from ...history.job_files import JobFile, Summary
from ...history.journal import Journal
from ...history.state import JobState
from ...protocol import records
from ...protocol.records import Blob, Ended, Phase, Status
from ...protocol.requests import Cancel, Interrupt, RunJob
from . import outbox
from .cell_pipe import AllocationFeed, CellPipe, ended_ranks


@dataclass(frozen=True)
class LatestJob(JobFile):
    """The job that warm nodes were last given, and their attempt at that time."""

    FILE = "latest-job.json"

    name: str
    request: RunJob
    nodes_attempt: int = 1

    def post(self, nodes: Journal) -> None:
        self.save(nodes)
        outbox.post(nodes, self.request)


def unfinished_job(nodes: Journal) -> Journal | None:
    """The job that warm nodes are running, or are about to."""
    journal = cells.find(nodes, latest.request.cell) if (latest := LatestJob.of(nodes)) else None
    return journal if journal and not has_ended(journal) else None


def has_ended(job: Journal) -> bool:
    """This takes no fold of the job's records."""
    if Summary.of(job):
        return True
    ended = ended_ranks(job)
    return None in ended or len(ended) == job.record.nodes


class WarmJobPipe(CellPipe):
    """What happens to the nodes happens to their job: it shows their start, and shares their failure."""

    _deleted = "Its warm nodes were deleted before the job had ended."
    _news = (records.Warning, records.Output)

    def _cancel(self, allocation: AllocationFeed) -> None:
        state = allocation.refresh()
        outbox.withdraw(allocation.journal, self._id)  # It may have been sent in part all the same.
        are_up = state.started is not None and state.status is not Status.QUEUED
        allocation.pipe.send(Interrupt(self._id) if are_up else Cancel())

    def _is_answer(self, blob: Blob) -> bool:
        return False

    def _follow(self, allocation: AllocationFeed, state: JobState, attempt: int) -> None:
        latest = LatestJob.of(allocation.journal)
        if not latest or latest.request.cell != self._id:
            return
        sent = latest.request.attempt
        self._copy_news(allocation, (*self._news, records.Failure), sent - latest.nodes_attempt)
        if state.attempt > latest.nodes_attempt and not state.status.finished:
            # A queue has taken the nodes away. The job starts again once they are admitted.
            outbox.withdraw(allocation.journal, self._id)
            request = replace(latest.request, attempt=sent + 1)
            replace(latest, request=request, nodes_attempt=state.attempt).post(allocation.journal)
            for rank in range(self.journal.record.nodes):
                self.journal.note(Phase("pending"), rank, request.attempt)

    def _end_with(self, allocation: AllocationFeed, state: JobState, attempt: int) -> None:
        reason = f"its warm nodes ended: {state.end_reason}" if state.end_reason else None
        self.journal.note(Ended(state.status, reason), attempt=attempt)
