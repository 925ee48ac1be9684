"""What `squeue` says, asked once for all of this user's jobs, and what its reasons mean."""

import re
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property

from ...protocol.errors import BackendError
from ..machines.host import Host, ask_routinely
from ..relay.link import Reply
from .request import on_cluster

_SQUEUE = ["squeue", "--me", "--all", "--states=all", "--noheader", "--format=%i|%T|%S|%j|%r"]
_NEVER = {
    "PartitionNodeLimit": "the partition has or allows fewer nodes. Lower --nodes, or change --queue",
    "PartitionTimeLimit": "its time is past the partition's limit. Lower --timeout, or change --queue",
    "DependencyNeverSatisfied": "a job that it depends on has failed",
    "BadConstraints": "no nodes meet its constraints",
    "InvalidQOS|QOSNotAllowed|Job's QOS not permitted.*": (
        "you may not use that QOS there. Choose one with `--sbatch=--qos=NAME`, or change --queue"
    ),
    "InvalidAccount|AccountNotAllowed|Job's account not permitted.*": (
        "you may not use that account there. Choose one with `--sbatch=--account=NAME`, or change --queue"
    ),
    "uid .* not in group permitted.*": "the partition is for groups that you are not in. Change --queue",
    "MaxMemPerLimit": "it asks for more memory than the partition allows. Lower --memory, or change --queue",
    "(QOS|Assoc)MaxWall.*": "its time is past what your account may have. Lower --timeout",
    "(QOS|Assoc)Max.*Per(Job|Node).*": "it asks for more than your account may have in one job",
    "QOSMin.*": "it asks for less than its QOS demands, such as no --gpu",
}
_WAITS = {
    "None": "Slurm has yet to look at the job",
    "Priority": "Jobs with a higher priority are ahead in Slurm's queue",
    "Resources": "Slurm is waiting for nodes to become free",
    "BeginTime": "The job may not start yet; Slurm holds back one that was queued again",
    "Dependency": "The job waits for another that it depends on",
    "JobHeld.*|JobHoldMaxRequeue|.*requeued (held|in held state)": (
        "The job is held. `scontrol release {id}` lets it go"
    ),
    "ReqNodeNotAvail.*|Nodes required.*": "Nodes that the job needs are down, or reserved for maintenance",
    "Reservation": "The job's reservation has not begun",
    "Partition(Down|Inactive)": "The partition is closed for now",
    "PartitionConfig": "The partition cannot run this job as it is set up now",
    "(QOS|Assoc).*": "Your jobs, or your group's, have reached a limit of the account",
    "Licenses": "The job waits for a licence",
    ".*": "The job waits in Slurm's queue",
}

_latest: dict[tuple[Host, str | None], "Look"] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class QueuedJob:
    id: str
    state: str
    start: str
    reason: str

    @property
    def never(self) -> str | None:
        """Why it cannot run however long it waits."""
        words = _find(_NEVER, self.reason) if self.state == "PENDING" else None
        return words and f"Slurm can never run this job: {words} ({self.reason})."

    @property
    def wait(self) -> str:
        words = (_find(_WAITS, self.reason) or "").format(id=self.id)
        why = "" if self.reason == "None" else f": {self.reason}"
        start = int(self.start) if self.start.isdigit() else 0
        day = "%a %d %b " if start > time.time() + 12 * 3600 else ""
        estimate = time.strftime(f". Slurm expects it to start by {day}%H:%M", time.localtime(start))
        return f"{words} (job {self.id}{why}){estimate if start > time.time() else ''}"


@dataclass(frozen=True)
class Look:
    """One call of `squeue`, which may not have answered yet."""

    asked: float
    answer: Future[Reply]

    @cached_property
    def entries(self) -> dict[str, QueuedJob]:
        """By job name."""
        status, table, complaint = self.answer.result().value
        if status:
            raise BackendError(f"squeue failed: {complaint.strip()}")
        rows = [row for line in table.splitlines() if len(row := line.split("|", 4)) == 5]
        return {name: QueuedJob(number, state, start, reason) for number, state, start, name, reason in rows}


def look(host: Host, cluster: str | None, since: float) -> Look:
    """The latest look, or a new one if that was before `since`."""
    with _lock:
        if (host, cluster) not in _latest or _latest[host, cluster].asked < since:
            command = [*_SQUEUE, *on_cluster(cluster)]
            answer = ask_routinely(host, "run", command, {"SLURM_TIME_FORMAT": "%s"})
            _latest[host, cluster] = Look(time.monotonic(), answer)
        return _latest[host, cluster]


def _find(table: dict[str, str], reason: str) -> str | None:
    spaced = reason.replace("_", " ")  # Some releases write a sentence as one word.
    return next((words for pattern, words in table.items() if re.fullmatch(pattern, spaced)), None)
