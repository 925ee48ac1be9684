"""This user's idle pods, which may be in the way of another job."""

from contextlib import suppress

from ....history.allocations import AllocationRecord, allocation_records
from ....history.journal import Journal
from ..cluster import ApiError, Cluster
from ..exec_client import Conversations
from ..workloads import JOB, RANK_KEY, Pod

PACE = 5.0


def first_pod(cluster: Cluster, pool: AllocationRecord) -> Pod | None:
    """Rank 0's, if it runs."""
    selector = f"{JOB.selector.format(name=pool.name)},{RANK_KEY}=0"
    listed = cluster.get(cluster.path("pods"), labelSelector=selector, fieldSelector="status.phase=Running")
    return next((pod for pod in map(Pod.from_json, listed["items"]) if not pod.deleted_at), None)


def close(cluster: Cluster, pool: AllocationRecord) -> bool:
    """End the pods if they are idle. Rank 0's decides, so a job that has just arrived is safe."""
    with suppress(ApiError):  # Pods that cannot be asked end by themselves.
        if first := first_pod(cluster, pool):
            with Conversations(cluster, pool.jobs[-1]).converse(first.name) as pod:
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
    """This user's, in the namespace. Their owner may be about to use them, so they are only named."""
    here = (
        each for each in Journal.all() if each.record.is_session and each.record.location == cluster.location
    )
    return [each.record.name for each in here if not each.load("outcome")]
