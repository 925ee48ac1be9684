"""Warm pods that are idle give way: to their owner's next job, and to any job that waits in their queue."""

import logging
import threading
import time
from contextlib import suppress

from ....history.allocations import AllocationRecord, allocation_records
from ....history.journal import Journal
from ....history.record import PIPE_VERSION, JobRecord
from ....protocol.errors import JaxtrainError
from ..cluster import ApiError, Cluster
from ..exec_client import Conversations
from ..workloads import JOB, RANK_KEY, Pod, Workloads, condition
from . import kueue

PACE = 5.0

_log = logging.getLogger(__name__)
_guarded: set[str] = set()


def first_pod(cluster: Cluster, pool: AllocationRecord) -> Pod | None:
    """Rank 0's, if it runs."""
    selector = f"{JOB.selector.format(name=pool.name)},{RANK_KEY}=0"
    listed = cluster.get(cluster.path("pods"), labelSelector=selector, fieldSelector="status.phase=Running")
    return next((pod for pod in map(Pod.from_json, listed["items"]) if not pod.deleted_at), None)


def close(cluster: Cluster, pool: AllocationRecord) -> bool:
    """End the pods if they are idle. Rank 0's decides, so a job that has just arrived is safe."""
    job = JobRecord(pool.job, pool.jobs[-1], pool.backend, pool.nodes, pool.created, pipe=PIPE_VERSION)
    with suppress(ApiError):
        if first := first_pod(cluster, pool):
            with Conversations(cluster, job).converse(first.name) as pod:
                return pod.close_pool()
    return False


def close_all(cluster: Cluster) -> list[str]:
    """This user's, in the namespace. Returns the names of those that were idle."""
    return [
        pool.name
        for pool in allocation_records()
        if pool.location == cluster.location and close(cluster, pool)
    ]


def open_sessions(cluster: Cluster) -> list[str]:
    """This user's, in the namespace. They have variables to lose, so they are named and never stopped."""
    here = (each for each in Journal.all() if each.record.lease and each.record.location == cluster.location)
    return [each.record.name for each in here if not each.load("outcome")]


def guard(cluster: Cluster, name: str) -> None:
    """For as long as this process lives, free the pods' quota when they are idle and it is wanted."""

    def watch() -> None:
        while True:
            time.sleep(PACE)
            try:
                if not _look(cluster, name):
                    return
            except JaxtrainError as error:
                _log.info("The warm pods %s could not be looked at: %s", name, error)

    if name not in _guarded:
        _guarded.add(name)
        threading.Thread(target=watch, name="jaxtrain-idle-pods", daemon=True).start()


def _look(cluster: Cluster, name: str) -> bool:
    """Returns whether the pods are still there."""
    if not (pool := next((each for each in allocation_records() if each.name == name), None)):
        return False
    if (journal := Journal.find(pool.job)) and journal.record.id in pool.jobs and not journal.load("outcome"):
        return True
    workloads = Workloads(cluster, JOB)
    if not (workload := workloads.find(name)) or condition(workload, "Complete", "Failed"):
        return False
    if workload["spec"].get("suspend"):  # Kueue would admit it again, only for it to idle.
        workloads.remove(name)
        return False
    queue = kueue.queue_of(workload)
    if any(
        each["spec"].get("queueName") == queue and kueue.wants_quota(each) for each in kueue.entries(cluster)
    ):
        close(cluster, pool)
    return True
