"""This user's idle pods, which may be in the way of another job."""

from contextlib import suppress

from ....history.job_files import Closed
from ....history.journal import BACKEND_SOURCE, Journal
from ....protocol.errors import BackendError
from ....protocol.requests import GiveWay
from ... import reopen_backend
from ...sessions.warm_pipe import LatestJob, unfinished_job
from ..cluster import Cluster

PACE = 5.0


def stop_warm_pods(cluster: Cluster) -> list[str]:
    """Ask those that are idle to end. Returns their names."""
    stopped = []
    for nodes in _allocations(cluster):
        if LatestJob.of(nodes) and not (unfinished_job(nodes) or Closed.of(nodes)):
            with suppress(BackendError):  # Pods that cannot be asked end by themselves.
                reopen_backend(nodes.record).pipe(nodes).send(GiveWay())
                Closed().save(nodes)
                stopped.append(nodes.record.name)
    return stopped


def open_sessions(cluster: Cluster) -> list[str]:
    """Their owner may be about to use them, so they are only named."""
    return [each.record.name for each in _allocations(cluster) if each.record.is_session]


def _allocations(cluster: Cluster) -> list[Journal]:
    here = (each for each in Journal.all() if each.record.location == cluster.location)
    return [each for each in here if each.record.is_allocation and not has_ended(each)]


def has_ended(journal: Journal) -> bool:
    """Whether the reconciler has concluded the job. That takes no fold of its records."""
    return bool((last := journal.last(BACKEND_SOURCE)) and last.kind == "ended")
