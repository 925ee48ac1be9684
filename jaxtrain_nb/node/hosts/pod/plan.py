"""What the notebook and a pod agree on: the plan, its folder, and the exit codes."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ....protocol.blobs import BlobFolder, digests_in
from ....protocol.settings import Placement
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
# On the scratch volume: the `BlobFolder` for the bundle's pieces, and the rank's working folder.
PIECES, WORKDIR = "pieces", "job"
# Marks in that folder: a blob awaits collection; and it is in no storage.
HELD, ONLY_COPY = "held", "only-copy"


def patience() -> float:
    """How long a pod waits for its bundle, for its peers, and for a blob that may be given up."""
    with suppress(KeyError, ValueError):  # No number is set, so the default holds.
        return float(os.environ["JAXTRAIN_POD_PATIENCE"])
    return 3600.0


@dataclass(frozen=True)
class Order:
    """The job that a workload runs.

    Attributes:
        files: Each file of the bundle, as the digests of its blobs.
        arrives_by: "secret", "exec" or "storage".
        leaves_by: The ways out for a large blob, best first: "storage", "exec".
    """

    job: str
    files: dict[str, list[str]]
    arrives_by: str = "secret"
    leaves_by: list[str] = field(default_factory=list)
    storage: str | None = None

    @property
    def digests(self) -> list[str]:
        return digests_in(self.files)


@dataclass(frozen=True)
class PodPlan(Stored):
    """The same in every pod of a workload.

    Attributes:
        hosts: Each pod's DNS name, with `{rank}` in it.
        key: Proves to a pod that a peer belongs to this workload.
        restarts: Whether Kubernetes restarts the container after any exit code but 0. Such a workload
            also starts a pod while the one that it replaces is still stopping.
        variables: Those that `--env` has set. They win over Secrets.
        variables_in_bundle: Whether their values come with the bundle, and not with the container.
        is_allocation: Whether other jobs run on it. The notebook then follows its records by exec.
        is_warm: Whether that allocation is a set of warm nodes.
    """

    nodes: int
    hosts: str
    key: str
    order: Order
    retries: int = 0
    restarts: bool = False
    secrets: int = 0
    variables: list[str] = field(default_factory=list)
    variables_in_bundle: bool = False
    is_allocation: bool = False
    is_warm: bool = False

    def host(self, rank: int) -> str:
        return self.hosts.format(rank=rank)


class PodFolder:
    """A pod's scratch volume.

    Attributes:
        workdir: Has the job's bundle and its blobs.
        milestone: For a restarted container: the verdict, or else the first record of the latest attempt.
        presence: What the pod tells those that replace it.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.blobs = BlobFolder(root / PIECES)
        self.workdir = root / WORKDIR
        self.milestone = root / "milestone"
        self.presence = root / "presence"
        self.cache = root / "cache"
        self.plan = PodPlan.decode((root / "plan.json").read_bytes(), "The pod's plan")

    def placement(self, rank: int) -> Placement:
        return Placement(
            rank,
            bundle=str(self.workdir / "bundle"),
            workdir=str(self.workdir),
            cwd=str(self.workdir / "bundle" / "files"),
            cache=str(self.cache),
            host=self.plan.host(0),
            control_port=CONTROL_PORT,
            coordinator_port=COORDINATOR_PORT,
            replaceable=True,
            is_scratch=True,
        )
