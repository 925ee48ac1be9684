"""Looks after an allocation, which a queue may preempt, or whose quota another job may want.

Pods may not ask the API server anything, so this runs beside the notebook, and outlives its kernel.
"""

import logging
import shutil
import time

from ...history import cells
from ...history.journal import Reader
from ...history.state import JobState
from ...protocol.errors import JaxtrainError
from ...protocol.requests import GiveWay
from ..base import Backend
from ..sessions.warm_pipe import WarmJobPipe, has_ended, unfinished_job
from .cluster import Json
from .pipe import PodPipe
from .watching import idle_pods, kueue
from .workloads import condition

_log = logging.getLogger(__name__)
# A session that is preempted has only its grace period in which to be noticed, and fetched from.
_PACE = 1.0
_LONGEST_OUTAGE = 24 * 3600.0
# What can be fetched by exec well within the time that the pods wait for it.
_MOST_BY_EXEC = 4 << 30


class Guard:
    """Follows an allocation, as an `AllocationFeed` would.

    That is what fetches a pausing session's variables. It also sends a job to warm pods once they are up,
    and fetches its results as it ends.
    """

    problem = None

    def __init__(self, backend: Backend, pipe: PodPipe) -> None:
        self.backend, self.pipe, self.journal = backend, pipe, pipe.journal
        self._reader, self._state = Reader(self.journal), JobState(self.journal.record)
        self._job_pipe: WarmJobPipe | None = None
        self._fetched_jobs: set[str] = set()

    def run(self) -> None:
        """Returns when the pods have ended."""
        answered = due = time.monotonic()
        while time.monotonic() < answered + _LONGEST_OUTAGE:
            if not self.journal.exists() or idle_pods.has_ended(self.journal):
                return
            try:
                self.refresh()
                self._follow_job()
                if self.journal.record.is_warm:
                    self._fetch_results()
                if time.monotonic() > due:
                    due = time.monotonic() + idle_pods.PACE
                    workload = self.pipe.workloads.find(self.journal.record.id)
                    if workload and not condition(workload, "Complete", "Failed"):
                        self._make_way(workload)
                answered = time.monotonic()
            except (JaxtrainError, OSError) as error:
                _log.info("The pods of %s could not be looked at: %s", self.journal.record.name, error)
                time.sleep(idle_pods.PACE)
            time.sleep(_PACE)

    def refresh(self) -> JobState:
        with self.journal.lock():
            self.pipe.read(self._state.attempt)
        for event in self._reader.read():
            self._state.apply(event)
        return self._state

    def _follow_job(self) -> None:
        if job := unfinished_job(self.journal):
            if not self._job_pipe or self._job_pipe.journal.record.id != job.record.id:
                self._job_pipe = WarmJobPipe(job, self)
            with job.lock():
                # While its lock was held, it may have been taken back and given to other pods.
                if cells.find(self.journal, job.record.id):
                    self._job_pipe.read(1)

    def _fetch_results(self) -> None:
        """Idle pods are the first to be taken away, and the kernel that sent the job may be gone.

        What cannot be fetched now stays in the pods, which then do not end of their own accord.
        """
        for job_id in set(cells.registered(self.journal)) - self._fetched_jobs:
            if job := cells.find(self.journal, job_id):
                if not has_ended(job):
                    continue
                state = JobState(job.record)
                for event in Reader(job, skim=True).read():
                    state.apply(event)
                WarmJobPipe(job, self).fetch_all(state)
            self._fetched_jobs.add(job_id)

    def _make_way(self, workload: Json) -> None:
        queue, is_warm = kueue.queue_of(workload), self.journal.record.is_warm
        if not queue or unfinished_job(self.journal):
            return
        if workload["spec"].get("suspend"):
            if is_warm:  # Kueue would admit them again, only for them to idle.
                self.pipe.workloads.remove(self.journal.record.id)
            return
        entries = kueue.entries(self.pipe.workloads.cluster)
        if any(each["spec"].get("queueName") == queue and kueue.wants_quota(each) for each in entries):
            room = min(shutil.disk_usage(self.journal.folder.parent).free // 2, _MOST_BY_EXEC)
            self.pipe.send(GiveWay(None if self.pipe.history().has_storage else room))
