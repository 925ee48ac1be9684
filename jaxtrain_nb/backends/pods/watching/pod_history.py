"""What the notebook knows about a job's pods. It is kept in the journal, so all viewers share it."""

from dataclasses import dataclass, field
from typing import ClassVar

from ....history.job_files import JobFile
from ....protocol.records import Verdict


class Heard(Verdict):
    """A verdict, with the stream that it is in and its time."""

    source: str = ""
    time: float = 0.0


@dataclass
class PodEntry:
    """One pod.

    Attributes:
        cohort: Pods that knew each other share one. After a suspension, or the loss of all pods at
            once, the new ones count attempts from the start again, and `offsets` corrects that.
            It is -1 for a pod that was first seen while a suspension was removing it, or that
            replaces a session's.
        attempts: The latest attempt of each of its containers, by source.
        explained: How many deaths of its container are on record.
        signalled: Whether it got SIGTERM, which the cluster should go on to explain.
        lost: Whether it has been taken away, or has ended without a verdict.
    """

    name: str
    rank: int
    cohort: int
    attempts: dict[str, int] = field(default_factory=dict)
    explained: int = 0
    signalled: bool = False
    lost: bool = False
    verdict: Heard | None = None


@dataclass
class PodHistory(JobFile):
    """Every pod that a job has had, and what has been concluded from them.

    Attributes:
        submitted: Whether the job was started from this journal. No other viewer tidies up after it.
        offsets: What to add to the attempts of each cohort.
        generation: The workload's, when the latest cohort began.
        uncounted_attempts: The attempts up to the last suspension, which `--retries` does not count.
        cannot_succeed: Whether a loss has left the job no way to succeed.
        abandoned: Whether it is a session that was suspended, and so must not be resumed.
        collecting: Whether the variables of a session that is pausing are being fetched.
        has_storage: Whether its `--storage` outlives the pods.
    """

    FILE = "pods.json"
    STORED_AS: ClassVar = {"uncounted_attempts": "forgiven", "cannot_succeed": "doomed"}

    workload: str
    submitted: bool = False
    server: str = ""
    pods: dict[str, PodEntry] = field(default_factory=dict)
    offsets: list[int | None] = field(default_factory=lambda: [0])
    generation: int | None = None
    highest: int = 0
    uncounted_attempts: int = 0
    cannot_succeed: bool = False
    waiting: str | None = None
    abandoned: bool = False
    collecting: bool = False
    has_storage: bool = False

    @property
    def cohort(self) -> int:
        return len(self.offsets) - 1

    @property
    def current(self) -> dict[str, PodEntry]:
        return {uid: entry for uid, entry in self.pods.items() if entry.cohort == self.cohort}

    @property
    def verdicts(self) -> dict[int, Heard]:
        """By rank, from the first pod of that rank to give one."""
        return {entry.rank: entry.verdict for entry in reversed(self.current.values()) if entry.verdict}

    def latest(self, rank: int) -> PodEntry | None:
        entries = reversed(self.pods.values())
        return next((entry for entry in entries if entry.rank == rank and entry.cohort >= 0), None)
