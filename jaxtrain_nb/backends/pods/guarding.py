"""Looks after sessions, and after warm pods in a queue, which may preempt them or want their quota.

Pods may not ask the API server anything, so this runs beside the notebook, and outlives its kernel.
"""

import logging
import shutil
import time

from ...history.allocations import AllocationRecord, allocation_records
from ...history.journal import Journal
from ...protocol.errors import JaxtrainError
from ...protocol.requests import GiveWay
from .cluster import Json
from .pipe import PodPipe, has_ended
from .watching import idle_pods, kueue
from .workloads import Workloads, condition

_log = logging.getLogger(__name__)
# A session that is preempted has only its grace period in which to be noticed, and fetched from.
_PACE = 1.0
_LONGEST_OUTAGE = 24 * 3600.0
# What can be fetched by exec well within the time that the pods wait for it.
_MOST_BY_EXEC = 4 << 30


def guard(workloads: Workloads, name: str, first: Journal) -> None:
    """Returns when the pods have ended. `first` is the session, or the job that started the warm pods."""
    answered = due = time.monotonic()
    while time.monotonic() < answered + _LONGEST_OUTAGE:
        pool = next((each for each in allocation_records() if each.name == name), None)
        journal = _latest_job(pool) if pool else first
        if not (pool or (first.record.is_session and _is_unfinished(first))):
            return
        try:
            # Following a job is what sends it again after a preemption, or fetches a session's variables.
            if journal and _is_unfinished(journal):
                with journal.lock():
                    PodPipe(journal, workloads).read(1)
            if time.monotonic() > due:
                due = time.monotonic() + idle_pods.PACE
                workload = workloads.find(name)
                if workload and not condition(workload, "Complete", "Failed"):
                    _make_way(workloads, workload, pool, journal)
                elif pool:
                    return
            answered = time.monotonic()
        except (JaxtrainError, OSError) as error:
            _log.info("The pods of %s could not be looked at: %s", name, error)
            time.sleep(idle_pods.PACE)
        time.sleep(_PACE)


def _latest_job(pool: AllocationRecord) -> Journal | None:
    journal = Journal.find(pool.job)
    return journal if journal and journal.record.id in pool.jobs else None


def _is_unfinished(journal: Journal) -> bool:
    return journal.exists() and not has_ended(journal)


def _make_way(
    workloads: Workloads, workload: Json, pool: AllocationRecord | None, journal: Journal | None
) -> None:
    cluster, queue = workloads.cluster, kueue.queue_of(workload)
    if not queue or (pool and journal and _is_unfinished(journal)):
        return
    if workload["spec"].get("suspend"):
        if pool:  # Kueue would admit it again, only for it to idle.
            workloads.remove(pool.name)
    elif any(e["spec"].get("queueName") == queue and kueue.wants_quota(e) for e in kueue.entries(cluster)):
        if pool:
            idle_pods.close(cluster, pool)
        elif journal:
            pipe = PodPipe(journal, workloads)
            room = min(shutil.disk_usage(journal.folder.parent).free // 2, _MOST_BY_EXEC)
            pipe.send(GiveWay(None if pipe.history().has_storage else room))
