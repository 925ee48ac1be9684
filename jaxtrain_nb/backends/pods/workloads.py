"""The object that owns a job's pods, and what the notebook reads off it and off a pod."""

import time
from dataclasses import dataclass, field, replace
from datetime import datetime

from ...history.record import JobRecord, read_shared
from ...node.hosts.pod.plan import CONTAINER, ROOT
from .cluster import METADATA_ONLY, Cluster, Json

MANAGED = {"app.kubernetes.io/managed-by": "jaxtrain-nb"}
RECORD_PREFIX = "jaxtrain/job."
RANK_KEY = "batch.kubernetes.io/job-completion-index"
PATCH_MANAGER = "jaxtrain-nb.local/pods"
# Only pods that are replaced, and not restarted in place, get this count of those before them.
FAILURES_VARIABLE = "JAXTRAIN_POD_FAILURES"
KEPT_SECONDS = 7 * 24 * 3600
# How long after its grace period a deleted pod is given up, as on a node that is gone.
_OVERDUE = 30.0


@dataclass(frozen=True)
class WorkloadKind:
    """Templates take the workload's `{name}`.

    Attributes:
        restarts: Whether a failed container may be restarted in place. Pods then always exit with 0,
            and cannot end the workload when a rank is absent.
    """

    kind: str
    api: str
    plural: str
    selector: str
    hosts: str
    restarts: bool

    @property
    def group(self) -> str:
        return self.api.partition("/")[0]

    def restarts_in(self, workload: Json) -> bool:
        """Whether this workload's containers are restarted in place. A TrainJob's runtime decides that."""
        variables = workload["spec"].get("trainer", {}).get("env", ())
        return self.restarts and not any(each["name"] == FAILURES_VARIABLE for each in variables)


JOB = WorkloadKind(
    "Job", "batch/v1", "jobs", "batch.kubernetes.io/job-name={name}", "{name}-{rank}.{name}", restarts=False
)


class Workloads:
    """Those of one kind, in the cluster's namespace."""

    def __init__(self, cluster: Cluster, kind: WorkloadKind) -> None:
        self.cluster, self.kind = cluster, kind
        self.path = cluster.path(kind.plural, api=kind.api)

    def ours(self) -> list[Json]:
        """Their metadata."""
        selector = ",".join(f"{label}={value}" for label, value in MANAGED.items())
        listed = self.cluster.get(self.path, METADATA_ONLY, labelSelector=selector)["items"] or ()
        return [each for each in listed if not each["metadata"].get("deletionTimestamp")]

    def find(self, name: str) -> Json | None:
        return self.cluster.find(f"{self.path}/{name}")

    def remove(self, name: str) -> None:
        self.cluster.delete(f"{self.path}/{name}")


def annotation(record: JobRecord) -> dict[str, str]:
    """What lets any machine find a job. All of an object's annotations must fit 256 KiB."""
    brief = replace(record.for_listing(), inventory=record.inventory[:10], line=record.line[:2000])
    return {RECORD_PREFIX + record.id: brief.encode().decode()}


def records_of(workload: Json) -> list[JobRecord]:
    found = []
    for key, text in workload["metadata"].get("annotations", {}).items():
        if key.startswith(RECORD_PREFIX):
            record = read_shared(text, f"The annotation {key}")
            if record and key == RECORD_PREFIX + record.id:
                found.append(record)
    return found


def condition(thing: Json | None, *types: str, status: str = "True") -> Json | None:
    conditions = (thing or {}).get("status", {}).get("conditions") or ()
    return next((each for each in conditions if each["type"] in types and each["status"] == status), None)


def tolerations_of(workload: Json) -> list[Json]:
    """Those that a TrainJob gives its pods, by our own patch."""
    for patch in workload["spec"].get("runtimePatches", ()):
        if patch["manager"] == PATCH_MANAGER:
            (job,) = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
            return list(job["template"]["spec"]["template"]["spec"].get("tolerations", ()))
    return []


def moment(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


@dataclass(frozen=True)
class Pod:
    """A pod without its spec, which holds the runner and is large. `status` is the API's.

    It is `foreign` if it runs some other command than ours.
    """

    name: str
    uid: str
    rank: int
    created: float
    deleted_at: float | None
    status: Json
    has_sidecar: bool = False
    foreign: bool = False
    tolerations: list[Json] = field(default_factory=list)

    @classmethod
    def from_json(cls, pod: Json) -> "Pod":
        metadata = pod["metadata"]
        deletion = metadata.get("deletionTimestamp")
        return cls(
            metadata["name"],
            metadata["uid"],
            int(metadata.get("annotations", {}).get(RANK_KEY, -1)),
            moment(metadata["creationTimestamp"]),
            moment(deletion) if deletion else None,
            pod.get("status", {}),
            len(pod["spec"]["containers"]) > 1,
            not any(ROOT in each.get("command", ()) for each in pod["spec"]["containers"]),
            pod["spec"].get("tolerations", []),
        )

    @property
    def container(self) -> Json:
        return next(
            (each for each in self.status.get("containerStatuses", ()) if each["name"] == CONTAINER), {}
        )

    def state(self, name: str) -> Json | None:
        """Details of the container if it is `waiting`, `running` or `terminated`."""
        state: Json | None = self.container.get("state", {}).get(name)
        return state

    @property
    def running(self) -> bool:
        return self.state("running") is not None

    @property
    def restarts(self) -> int:
        return int(self.container.get("restartCount", 0))

    @property
    def started(self) -> bool:
        """Whether there is a log to read."""
        return self.running or self.state("terminated") is not None or bool(self.container.get("lastState"))

    @property
    def over(self) -> bool:
        """Whether the container will never run again."""
        ended = self.state("terminated")
        if self.status.get("phase") in ("Succeeded", "Failed") or (ended and not ended["exitCode"]):
            return True
        return self.deleted_at is not None and (not self.running or time.time() > self.deleted_at + _OVERDUE)

    def condition(self, kind: str, status: str = "True") -> Json | None:
        return condition({"status": self.status}, kind, status=status)

    @property
    def disrupted(self) -> bool:
        """Whether the cluster or a person is taking the pod away, or has."""
        refused = self.status.get("phase") == "Failed" and self.status.get("reason")
        return bool(self.deleted_at or refused or self.condition("DisruptionTarget"))
