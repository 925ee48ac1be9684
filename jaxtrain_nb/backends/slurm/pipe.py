"""The pipe to a Slurm job. The ranks' records say most; `squeue` is asked when they cannot."""

import logging
import re
import time
from concurrent.futures import Future
from dataclasses import dataclass

from ...history.job_files import JobFile
from ...history.journal import Journal
from ...history.record import JobRecord
from ...node.hosts.machine import layout, slurm_log
from ...node.record_file import RECORDS
from ...protocol.errors import BackendError
from ...protocol.records import Ended, Failure, Status, Waiting
from ...protocol.requests import Cancel, Request
from ..machines.job_folder import JobFolder
from ..machines.pipe import FolderPipe, Following
from ..relay.link import Reply, ask
from . import queue
from .request import job_name, on_cluster

_log = logging.getLogger(__name__)
_OVER = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
# From Slurm 25.05, a line of slurmstepd's starts with the time, and not with its name.
_TROUBLE = re.compile(rf"{slurm_log.OVER}|(srun|slurmstepd)\S*: error|error: \*\*\*")
_WHILE_RUNNING = 60.0
_OFTENEST, _SELDOMEST = 0.5, 30.0
# For records that a shared disk shows late, and for ranks that were asked to stop.
_LATE = 20.0
_CANCEL_PATIENCE = 60.0


def scancel(folder: JobFolder, job: JobRecord, *options: str) -> Future[Reply]:
    command = ["scancel", *on_cluster(job.cluster), f"--name={job_name(job.id)}", *options]
    return ask(folder.host, "run", command, {})


@dataclass(frozen=True)
class _NotedWaiting(JobFile):
    """The last `Waiting` that any viewer has put into the journal."""

    FILE = "waiting.json"

    reason: str | None = None
    queued: bool = False


class SlurmPipe(FolderPipe):
    def __init__(self, journal: Journal, folder: JobFolder) -> None:
        super().__init__(journal, [folder])
        self._folder = folder
        # When something happened that `squeue` could explain. It is asked often then, and ever more seldom.
        self._made = self._stirred = time.monotonic()
        self._running = self._troubled = False
        self._heard_at = 0.0
        self._judged: queue.Look | None = None
        self._over_since: float | None = None
        self._force_at: float | None = None

    def transmit(self, request: Request) -> None:
        if not isinstance(request, Cancel):
            super().transmit(request)
            return
        self._folder.write(layout.CANCELLED, b"\n")
        super().transmit(request)
        # Ranks that run stop by themselves, and keep what the cell has changed.
        scancel(self._folder, self.journal.record, "--state=PENDING").result()
        self._stir()
        self._force_at = self._stirred + _CANCEL_PATIENCE

    def _stir(self) -> None:
        self._troubled, self._stirred = True, time.monotonic()

    def _on_log(self, text: str) -> None:
        if _TROUBLE.search(text):
            self._stir()

    def _on_records(self) -> None:
        if self._judged and not self._troubled:  # Before the first look, they may be those of an old round.
            self._heard_at = time.monotonic()
            self._runs()

    def _runs(self) -> None:
        if not self._running:
            self._running = True
            self._say(Waiting())

    def _say(self, waiting: Waiting) -> None:
        noted = _NotedWaiting(waiting.reason, waiting.queued)
        if _NotedWaiting.of(self.journal) != noted:
            self._note(waiting)
            noted.save(self.journal)

    def _watch(self, unfinished: list[Following]) -> None:
        (following,), now = unfinished, time.monotonic()
        if self._force_at and now > self._force_at:
            self._force_at = None
            scancel(self._folder, self.journal.record)
        calm = self._running and not self._troubled
        pause = _WHILE_RUNNING if calm else min(1 + (now - self._stirred) / 3, _SELDOMEST)
        since = min(self._stirred, now - _OFTENEST) if self._troubled else 0
        look = queue.look(self._folder.host, self.journal.record.cluster, max(now - pause, since))
        if not self._judged:
            look.answer.exception()
        if following.problem or not look.answer.done() or (look is self._judged and not self._over_since):
            return
        try:
            entry = look.entries.get(job_name(self.journal.record.id))
            if not entry and look.asked < self._made:  # It may have been submitted since.
                look = queue.look(self._folder.host, self.journal.record.cluster, self._made)
                entry = look.entries.get(job_name(self.journal.record.id))
        except BackendError as error:
            if not calm:
                raise
            _log.info("Job %s runs, though Slurm does not answer: %s", self.journal.record.name, error)
            return
        finally:
            self._judged = look
        if not entry or entry.state in _OVER:
            self._conclude(following, entry.state if entry else None)
            return
        self._over_since = None
        if look.asked > self._heard_at:
            self._explain(entry)

    def _explain(self, entry: queue.QueuedJob) -> None:
        if entry.never and "," not in self.journal.record.location.get("queue", ""):
            scancel(self._folder, self.journal.record).result()
            self._end(Status.FAILED, Failure("refused", entry.never))
        elif entry.state == "RUNNING":
            self._runs()
        elif entry.state == "SUSPENDED":
            self._running = False
            self._say(
                Waiting(f"Slurm has suspended job {entry.id}, and will let it go on later", queued=True)
            )
        elif entry.state == "CONFIGURING":
            self._say(Waiting(f"The nodes of job {entry.id} are starting up", queued=True))
        elif entry.state != "COMPLETING":
            self._running, self._troubled = False, self._force_at is not None
            self._say(Waiting(entry.wait, queued=True))

    def _conclude(self, following: Following, state: str | None) -> None:
        """Slurm is done with the job, and some rank has not said how it ended."""
        if not self._over_since:
            self._over_since = time.monotonic()
            following.question, following.behind = None, True
            self._catch_up()
        log = self._cursor.logs.get(self._folder.path, "")
        last = slurm_log.rounds(log)[-1]
        unexplained = state == "COMPLETED" and slurm_log.OVER not in last
        if following.behind or (unexplained and time.monotonic() < self._over_since + _LATE):
            return
        if not (silent := self._silent_ranks(self._folder)):
            return
        logged = slurm_log.state_in(last)
        if logged == "REQUEUED":  # That ended an earlier round, and the last one never began.
            logged = None
        if state in (None, "COMPLETED", "FAILED") or logged == "OUT_OF_MEMORY":
            state = logged or state
        if self._bad_ending is Status.CANCELLED or self._force_at:
            self._end(Status.CANCELLED)
        elif state == "CANCELLED":
            self._end(Status.CANCELLED, reason="someone ran scancel")
        elif failure := slurm_log.failure(state, last):
            for rank in silent:
                self._note(failure, rank)
            self._end(Status.FAILED)
        elif state == "COMPLETED" and self._cursor.offsets.get(self._first_records):
            self._end(Status.FAILED)  # The ranks have said why.
        else:
            self._end(Status.FAILED, Failure("vanished", self._unexplained(state, log, last)))

    @property
    def _first_records(self) -> str:
        return str(self._folder.placement(0).output(RECORDS))

    def _unexplained(self, state: str | None, log: str, last: str) -> str:
        if complaints := sorted(set(re.findall(r"jaxtrain: (\S+ (?:has no|could not) .*)", last))):
            return f"{complaints[0]}{self._last_words(last)}"
        ended = f"Slurm ended the job as {state}" if state else "Slurm no longer knows the job"
        if log:
            return f"{ended}, and its ranks left no outcome.{self._last_words(slurm_log.BEGUN + last)}"
        return (
            f"{ended}, and it left no log. It was taken out of the queue, or the nodes do not see "
            f"{self._folder.host.root}; --workdir must be on a disk that they share."
        )

    def _end(self, status: Status, failure: Failure | None = None, reason: str | None = None) -> None:
        if failure:
            self._note(failure)
        self._note(Ended(status, reason))
        self._tidy()
