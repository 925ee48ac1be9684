"""The parts of a manifest that both backends need, as pure functions of the options."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from ...node.hosts.pod.plan import (
    CONTAINER,
    EXIT_THIS_RANK,
    EXIT_WHOLE_JOB,
    JOB_ARCHIVE,
    JOB_SECRET,
    ROOT,
    SECRETS,
)
from ...options.definitions import Options
from ...protocol.errors import SubmitError
from . import accelerators, job_secret
from .workloads import MANAGED, RANK_KEY, Json

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
# A service mesh would come between the ranks, and its proxy would keep the pod from ending.
_POD_LABELS = {**MANAGED, "sidecar.istio.io/inject": "false"}
# Kubeflow's notebooks run in this group too, so the two can share a volume.
_GROUP = 100
# Room for pip's downloads and what it installs. GKE Autopilot gives 1 GiB unasked, and 10 GiB at most.
_DISK_TO_INSTALL = {"cpu": "4Gi", "tpu": "6Gi", "gpu": "10Gi"}
_SLICE_LABEL, _NODE_POOL = "jaxtrain/slice", "cloud.google.com/gke-nodepool"
FAILURES_KEY = "batch.kubernetes.io/job-index-failure-count"
EXIT_RULES = [
    {"action": action, "onExitCodes": {"containerName": CONTAINER, "operator": "In", "values": [code]}}
    for action, code in (("FailJob", EXIT_WHOLE_JOB), ("FailIndex", EXIT_THIS_RANK))
]
GRACE = "terminationGracePeriodSeconds"
_SAVING_MARGIN = 10
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
# Unpacks the runner from the arguments, and the job's Secret. It then starts the runner, through the image's
# entry point if it has that. Any Python 3 can run this far.
_BOOT = f"""\
import base64, io, os, sys, zipfile
root, refusal = sys.argv[1], int(sys.argv[2])
if sys.version_info < (3, 11):
    print("The image has Python %s, and 3.11 or later is needed." % sys.version.split()[0])
    sys.exit(refusal)
zipfile.ZipFile(io.BytesIO(base64.b64decode("".join(sys.argv[3:])))).extractall(root)
if os.path.exists("{JOB_SECRET}"):
    zipfile.ZipFile("{JOB_SECRET}/{JOB_ARCHIVE}").extractall(root)
command = [sys.executable, "-u", root + "/runtime", "hosts.pod.first_process"]
entry = os.environ.pop("JAXTRAIN_POD_ENTRY_POINT", "")
if os.access(entry, os.X_OK):
    command.insert(0, entry)
os.execv(command[0], command)
"""


@dataclass(frozen=True)
class Workload:
    """What a backend makes its manifests from.

    Attributes:
        image: None leaves it to the Kubeflow runtime.
        payload: The runner, as arguments. Without a Secret, the plan too.
        private: The archive for the job's Secret, with the plan and a small bundle. None if it has none.
        variables: Defaults that the image calls for.
        installs: Whether the pods run pip.
        patches: Those of `--pod-patch`.
        queue: Its queue. That may be the namespace's default one, which no option names.
        openshift: Whether the cluster assigns user and group ids itself.
        runtime: The Kubeflow runtime, if this user may read it.
    """

    name: str
    options: Options
    image: str | None
    payload: list[str]
    annotations: dict[str, str]
    private: bytes | None = None
    variables: dict[str, str] = field(default_factory=dict)
    installs: bool = False
    patches: list[Json] = field(default_factory=list)
    queue: str | None = None
    openshift: bool = False
    runtime: Json | None = None

    @property
    def user(self) -> int | None:
        """None leaves it to the cluster, or the image."""
        chosen = self.options.run_as_user
        if self.openshift and chosen == Options.run_as_user:  # It admits only ids of the namespace's range.
            return None
        return chosen if isinstance(chosen, int) else None

    @property
    def disk(self) -> str | None:
        """Kueue never admits a job that asks for a resource with no quota, and few queues cover disks."""
        if self.options.disk:
            return None if self.options.disk == "0" else self.options.disk
        return _DISK_TO_INSTALL[self.options.platform] if self.installs and not self.queue else None

    @property
    def spans_a_slice(self) -> bool:
        return bool(self.options.tpu and self.options.nodes > 1)

    @property
    def pod_metadata(self) -> Json:
        return {"labels": {**_POD_LABELS, **({_SLICE_LABEL: self.name} if self.spans_a_slice else {})}}

    @property
    def metadata(self) -> Json:
        queue = {QUEUE_LABEL: self.options.queue} if self.options.queue else {}
        return {"name": self.name, "labels": {**MANAGED, **queue}, "annotations": self.annotations}

    def environment(self, **annotations: str) -> list[Json]:
        """The container's variables. Each keyword makes one from an annotation of the pod."""
        options = self.options
        wanted = {**self.variables, **accelerators.devices(options).variables, **options.env}
        private = job_secret.private_variables(options)
        plain = {name: value for name, value in wanted.items() if name not in private}
        read = {"JAXTRAIN_POD_RANK": RANK_KEY, **annotations}
        if taken := sorted(set(options.env) & set(read)):
            raise SubmitError(f"--env {taken[0]} is set for each pod by jaxtrain. Choose another name.")
        return [
            # Kubernetes would expand `$(NAME)` and collapse `$$`.
            *({"name": name, "value": value.replace("$", "$$")} for name, value in plain.items()),
            *(() if self.private is None else job_secret.references(self.name, options)),
            *(
                {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}}
                for name, key in read.items()
            ),
        ]


def command(refusal: int) -> list[str]:
    """`refusal` is the exit code for an image that will not do."""
    return ["python3", "-c", _BOOT, ROOT, str(refusal)]


def resources(workload: Workload) -> Json:
    options = workload.options
    devices = accelerators.devices(options)
    amounts = present(cpu=options.cpu, memory=options.memory)
    if devices.resource:
        amounts[devices.resource] = str(devices.count)
    return present(requests={**amounts, **present(**{"ephemeral-storage": workload.disk})}, limits=amounts)


def container_settings(workload: Workload) -> Json:
    """The fields of the container that a TrainJob's patch may set too."""
    mounts = [{"name": name, "mountPath": path} for name, path, _ in _volumes(workload)]
    security: Json = {"allowPrivilegeEscalation": False}
    if workload.user != 0:
        security["capabilities"] = {"drop": ["ALL"]}
    return {
        "volumeMounts": list({each["mountPath"]: each for each in mounts}.values()),
        "securityContext": security,
    }


def pod_settings(workload: Workload) -> Json:
    """The fields of the pod that a TrainJob's patch may set too."""
    options, user = workload.options, workload.user
    devices = accelerators.devices(options)
    tolerations = [_toleration(text) for text in options.toleration]
    if devices.resource:
        tolerations.append(_toleration(f"{devices.resource}:NoSchedule"))
    security: Json = {"seccompProfile": {"type": "RuntimeDefault"}}
    if user is not None:
        security["runAsUser"] = user
    if user:
        security |= {"runAsNonRoot": True, "runAsGroup": _GROUP}
        if options.volume and not workload.openshift:
            security |= {"fsGroup": _GROUP, "fsGroupChangePolicy": "OnRootMismatch"}
    return present(
        serviceAccountName=options.service_account,
        imagePullSecrets=[{"name": name} for name in dict.fromkeys(options.pull_secret)],
        nodeSelector={**devices.selector, **options.node_selector},
        tolerations=tolerations,
        affinity=_one_slice(workload.name) if workload.spans_a_slice else None,
        securityContext=security,
        terminationGracePeriodSeconds=grace_period(options),
        volumes=list({name: {"name": name, **source} for name, _, source in _volumes(workload)}.values()),
    )


def grace_period(options: Options) -> int:
    return round(options.grace) + _SAVING_MARGIN


def _one_slice(name: str) -> Json:
    """A slice is a node pool, and several may have one shape. A job takes one whole, and alone."""

    def rule(*expressions: Json) -> Json:
        term = {"labelSelector": {"matchExpressions": list(expressions)}, "topologyKey": _NODE_POOL}
        return {"requiredDuringSchedulingIgnoredDuringExecution": [term]}

    ours = {"key": _SLICE_LABEL, "operator": "In", "values": [name]}
    return {
        "podAffinity": rule(ours),
        "podAntiAffinity": rule({"key": _SLICE_LABEL, "operator": "Exists"}, {**ours, "operator": "NotIn"}),
    }


def mount_points(options: Options) -> list[PurePosixPath]:
    return [PurePosixPath(volume.partition(":")[2]) for volume in options.volume]


def _volumes(workload: Workload) -> Iterable[tuple[str, str, Json]]:
    """Names, paths and sources. A claim that is mounted twice must still be one volume."""
    options = workload.options
    yield "jaxtrain", ROOT, {"emptyDir": {}}
    if workload.private is not None:
        yield "jaxtrain-job", JOB_SECRET, job_secret.volume(workload.name)
    if options.gpu:  # NCCL needs more shared memory than a container's 64 MB.
        yield "jaxtrain-shm", "/dev/shm", {"emptyDir": {"medium": "Memory"}}
    for number, name in enumerate(options.secret):
        yield f"jaxtrain-secret-{number}", f"{SECRETS}/{number}", {"secret": {"secretName": name}}
    claims = [volume.partition(":")[0] for volume in options.volume]
    used = {PurePosixPath(ROOT): "jaxtrain's own files"}
    for claim, path in zip(claims, mount_points(options), strict=True):
        if used.setdefault(path, claim) != claim:
            raise SubmitError(f"--volume {claim}:{path} would hide {used[path]}. Choose another path.")
        yield (
            f"jaxtrain-claim-{claims.index(claim)}",
            str(path),
            {"persistentVolumeClaim": {"claimName": claim}},
        )


def _toleration(text: str) -> Json:
    taint, _, effect = text.partition(":")
    key, equals, value = taint.partition("=")
    if not key or effect not in ("", *_EFFECTS):
        raise SubmitError(
            f"--toleration must be KEY[=VALUE][:EFFECT], where EFFECT is one of {', '.join(_EFFECTS)}; "
            f"not {text!r}."
        )
    return present(key=key, operator="Equal" if equals else "Exists", value=value, effect=effect)


def present(**fields: Any) -> Json:
    """The fields that are not empty."""
    return {name: value for name, value in fields.items() if value}
