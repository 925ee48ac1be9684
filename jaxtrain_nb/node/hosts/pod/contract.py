"""What the notebook and a pod agree on: the plan in the manifest, the orders, and the exit codes."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ....protocol.events import check_format

FORMAT = 1
# The pod's scratch volume. It outlives a restart of the container.
ROOT = "/jaxtrain"
SECRETS = "/var/run/jaxtrain-secrets"
CONTAINER = "node"
COORDINATOR_PORT, CONTROL_PORT, PEER_PORT = 29500, 29501, 29502
# The Job's failure policy reads these. Any other code but 0 is a lost pod, and is replaced.
EXIT_THIS_RANK, EXIT_WHOLE_JOB = 3, 4
# A result up to this size rides in the log, which rotates at 10 MiB.
SMALL_RESULT = 4 << 20


@dataclass(frozen=True)
class Order:
    """One job for the pods.

    Attributes:
        files: Each file of the bundle, as the digests of its pieces. See `pod_store`.
        arrives_by: "manifest", "exec" or "storage".
        leaves_by: The ways out for a large result, best first: "storage", "exec".
        keep_warm: How long the pods wait for another job after this one.
    """

    job: str
    files: dict[str, list[str]]
    arrives_by: str = "manifest"
    leaves_by: list[str] = field(default_factory=list)
    storage: str | None = None
    keep_warm: float = 0

    @property
    def digests(self) -> list[str]:
        return list(dict.fromkeys(digest for pieces in self.files.values() for digest in pieces))


@dataclass(frozen=True)
class PodPlan:
    """The same in every pod of a workload.

    Attributes:
        hosts: Each pod's DNS name, with `{rank}` in it.
        key: Proves to a pod that a peer belongs to this workload.
        first: The first job. A pool does not hold its order, so that new pods never run it again.
        restarts: Whether Kubernetes restarts the container after any exit code but 0.
        variables: Those that `--env` has set. They win over Secrets.
    """

    nodes: int
    hosts: str
    key: str
    first: str
    order: Order | None = None
    retries: int = 0
    restarts: bool = False
    secrets: int = 0
    variables: list[str] = field(default_factory=list)

    def host(self, rank: int) -> str:
        return self.hosts.format(rank=rank)

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}).encode()

    @classmethod
    def read(cls, root: Path) -> "PodPlan":
        stored: dict[str, Any] = json.loads((root / "plan.json").read_bytes())
        check_format(stored.pop("format"), FORMAT, "The pod's plan")
        return cls(**{**stored, "order": stored["order"] and Order(**stored["order"])})
