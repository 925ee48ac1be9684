"""What the notebook and a pod agree on: the plan, its folder, and the exit codes."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from ....protocol.blobs import BlobFolder
from ....protocol.files import locked
from ....protocol.requests import RunJob
from ....protocol.typed import Stored

# The pod's scratch volume. It outlives a restart of the container.
ROOT = "/jaxtrain"
SECRETS = "/var/run/jaxtrain-secrets"
# Where the job's own Secret is mounted, and the archive in it that is unpacked into `ROOT`.
JOB_SECRET, JOB_ARCHIVE = "/var/run/jaxtrain-job", "job.zip"
# In a bundle: the values of `--env`, for pods that have no such Secret.
VARIABLES = "variables.json"
CONTAINER = "node"
COORDINATOR_PORT, CONTROL_PORT, PEER_PORT = 29500, 29501, 29502
# The Job's failure policy reads these. Any other code but 0 is a lost pod, and is replaced.
EXIT_THIS_RANK, EXIT_WHOLE_JOB = 3, 4
# A rank's blobs up to this size ride in the log, which rotates at 10 MiB.
SMALL_RESULT = 4 << 20


@dataclass(frozen=True)
class PodPlan(Stored):
    """The same in every pod of a workload.

    Attributes:
        hosts: Each pod's DNS name, with `{rank}` in it.
        key: Proves to a pod that a peer belongs to this workload.
        first: The first job. A pool does not hold its order, so that new pods never run it again.
        restarts: Whether Kubernetes restarts the container after any exit code but 0. Such a workload
            also starts a pod while the one that it replaces is still stopping.
        variables: Those that `--env` has set. They win over Secrets.
        variables_in_bundle: Whether their values come with each bundle, and not with the container.
        session: Whether the job is a session, whose records the notebook follows by exec.
        first_wait: How long warm pods wait to be sent their first job, if that is less than usual.
    """

    nodes: int
    hosts: str
    key: str
    first: str
    order: RunJob | None = None
    retries: int = 0
    restarts: bool = False
    secrets: int = 0
    variables: list[str] = field(default_factory=list)
    variables_in_bundle: bool = False
    session: bool = False
    first_wait: float | None = None

    def host(self, rank: int) -> str:
        return self.hosts.format(rank=rank)


class PodFolder:
    """A pod's scratch volume.

    pieces/DIGEST    the blobs that were put
    orders/N         an allocation's Nth `RunJob`
    jobs/ID/         a job's `bundle`, blobs and `verdict`; `held` while a blob awaits collection, and
                     `only-copy` too if that is in no storage
    presence         what the pod tells those that replace it
    resumed          the first job, if that is not the plan's
    closed           the allocation takes no more jobs
    """

    def __init__(self, root: Path) -> None:
        self.root, self.blobs = root, BlobFolder(root / "pieces")
        self.orders = root / "orders"
        self.jobs = root / "jobs"
        self.closed = root / "closed"
        self.resumed = root / "resumed"
        self.presence = root / "presence"
        self.cache = root / "cache"
        for folder in (self.orders, self.jobs):
            folder.mkdir(exist_ok=True)
        self.plan = PodPlan.decode((root / "plan.json").read_bytes(), "The pod's plan")

    @property
    def first_job(self) -> str:
        return self.resumed.read_text() if self.resumed.exists() else self.plan.first

    def order_count(self) -> int:
        return len(list(self.orders.glob("[0-9]*")))

    def order(self, number: int) -> RunJob:
        return RunJob.decode((self.orders / str(number)).read_bytes())

    def claim(self) -> AbstractContextManager[bool]:
        """Whoever adds an order or closes the allocation holds this. Gives False if another does."""
        return locked(self.root / "claim", wait=False)
