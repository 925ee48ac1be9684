"""Kubeflow Trainer 2.2 or later: one TrainJob, on a runtime that the cluster's administrator installed."""

import re
import time
from contextlib import suppress
from dataclasses import replace

from ..history.record import new_id
from ..node.hosts.pod.plan import CONTAINER
from ..options.definitions import Options
from ..protocol.errors import BackendError, SubmitError
from .pods import image_packages, manifests
from .pods.backend import PodBackend
from .pods.cluster import ApiError, Json, Right
from .pods.manifests import Workload
from .pods.workloads import KEPT_SECONDS, WorkloadKind, condition, moment

TRAIN_JOB = WorkloadKind(
    "TrainJob",
    "trainer.kubeflow.org/v1alpha1",
    "trainjobs",
    "jobset.sigs.k8s.io/jobset-name={name},jobset.sigs.k8s.io/replicatedjob-name=node",
    "{name}-node-0-{rank}.{name}",
    restarts=True,
)
DEFAULT_RUNTIME = "jax-distributed"
_MANAGER = "jaxtrain-nb.local/pods"
_VERSION = "/api/v1/namespaces/kubeflow-system/configmaps/kubeflow-trainer-public"
_GRACE = "terminationGracePeriodSeconds"
_INSTEAD = "Ask the cluster's administrator for Trainer 2.2 or later, or use `--backend kubernetes`."


def connect(options: Options) -> "KubeflowBackend":
    return KubeflowBackend(options)


class KubeflowBackend(PodBackend):
    kind = TRAIN_JOB
    creates = (Right("create", TRAIN_JOB.plural, TRAIN_JOB.group),)

    def has_own_image(self, options: Options) -> bool:
        """The runtime has one, but that of `jax-distributed` does not serve TPUs."""
        return bool(options.image or options.runtime or not options.tpu)

    def manifests(self, workload: Workload) -> list[Json]:
        options = workload.options
        claims = [volume.partition(":")[0] for volume in set(options.volume)]
        if twice := [claim for claim in claims if claims.count(claim) > 1]:
            raise SubmitError(f"A TrainJob can mount the claim {twice[0]} at one path only. Drop a --volume.")
        trainer = manifests.present(
            image=workload.image,
            command=manifests.command(0),
            args=workload.payload,
            env=workload.environment(),
            numNodes=options.nodes,
            resourcesPerNode=manifests.resources(options),
        )
        container = {"name": CONTAINER, **manifests.container_settings(options)}
        pod = {
            "metadata": manifests.POD_METADATA,
            "spec": {**manifests.pod_settings(options), "containers": [container]},
        }
        jobs = [{"name": "node", "template": {"spec": {"template": pod}}}]
        spec = {
            "runtimeRef": {"name": options.runtime or DEFAULT_RUNTIME, "kind": "ClusterTrainingRuntime"},
            **manifests.present(suspend=bool(options.queue)),
            "trainer": trainer,
            "runtimePatches": [
                {"manager": _MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
            ],
        }
        return [
            {"apiVersion": TRAIN_JOB.api, "kind": TRAIN_JOB.kind, "metadata": workload.metadata, "spec": spec}
        ]

    def create(self, workload: Workload) -> None:
        self._submit(self.manifests(workload)[0])
        with suppress(ApiError):
            self._expire()

    def _submit(self, job: Json) -> None:
        reference = job["spec"]["runtimeRef"]
        reference["kind"] = self._runtime_kind(reference["name"])
        try:
            self._create(job)
        except ApiError as error:
            if 'unknown field "spec.runtimePatches"' in error.detail:
                raise SubmitError(f"This cluster's Kubeflow Trainer is older than 2.2. {_INSTEAD}") from None
            if error.status == 404:
                self._check_trainer()
            raise

    def _create(self, job: Json) -> None:
        try:
            self.cluster.create(self.workloads.path, job)
        except ApiError as error:
            if not re.search(rf'unknown field "[^"]*\.{_GRACE}"', error.detail):
                raise
            # Trainer 2.2 cannot set the grace period, which stays at the runtime's.
            jobs = job["spec"]["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"][
                "replicatedJobs"
            ]
            del jobs[0]["template"]["spec"]["template"]["spec"][_GRACE]
            self.cluster.create(self.workloads.path, job)

    def _expire(self) -> None:
        """A TrainJob has no time to live, so each submission removes those that finished long ago."""
        cutoff = time.time() - KEPT_SECONDS
        for metadata in (each["metadata"] for each in self.workloads.ours()):
            if moment(metadata["creationTimestamp"]) < cutoff:
                ending = condition(self.workloads.find(metadata["name"]), "Complete", "Failed")
                if ending and moment(ending["lastTransitionTime"]) < cutoff:
                    self.workloads.remove(metadata["name"])

    def _runtime_paths(self) -> dict[str, str]:
        return {
            "TrainingRuntime": self.cluster.path("trainingruntimes", api=TRAIN_JOB.api),
            "ClusterTrainingRuntime": f"/apis/{TRAIN_JOB.api}/clustertrainingruntimes",
        }

    def _all_runtimes(self) -> tuple[list[Json], bool]:
        """Those that this user may see, the namespace's first, and whether the cluster's are among them."""
        found, complete = [], True
        for kind, path in self._runtime_paths().items():
            try:
                found += [{**each, "kind": kind} for each in self.cluster.get(path)["items"]]
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                self._check_trainer()
                complete = complete and kind == "TrainingRuntime"
        return found, complete

    def _runtime_kind(self, name: str) -> str:
        runtimes, complete = self._all_runtimes()
        runtime = next((each for each in runtimes if each["metadata"]["name"] == name), None)
        if runtime and not _container(runtime):
            raise SubmitError(
                f"The runtime {name} has no job `node` with a container `node` to run JAX in. Choose "
                "another --runtime."
            )
        if runtime or not complete:  # If this user may not look, Trainer itself will refuse an unknown one.
            return str(runtime["kind"] if runtime else "ClusterTrainingRuntime")
        self._check_trainer()
        names = ", ".join(each["metadata"]["name"] for each in runtimes) or "none"
        fix = "Choose one with --runtime."
        if name == DEFAULT_RUNTIME:
            fix += (
                " The cluster's administrator can add it: it comes with Trainer 2.2 and later, under the "
                "Helm "
                "value runtimes.jaxDistributed.enabled."
            )
        raise SubmitError(f"Kubeflow Trainer has no runtime {name} here. It has: {names}. {fix}")

    def _check_trainer(self) -> str | None:
        """Refuse an absent or older Trainer. Returns its version, if this user may read that."""
        if not self.cluster.find(f"/apis/{TRAIN_JOB.api}"):
            raise BackendError(f"Kubeflow Trainer is not installed on {self.cluster.server}. {_INSTEAD}")
        version = None
        with suppress(ApiError):
            version = self.cluster.get(_VERSION).get("data", {}).get("kubeflow_trainer_version")
        numbers = re.match(r"v?(\d+)\.(\d+)", version or "")
        if numbers and (int(numbers[1]), int(numbers[2])) < (2, 2):
            raise BackendError(f"This cluster has Kubeflow Trainer {version}, which is too old. {_INSTEAD}")
        return version

    def runtimes(self) -> list[dict[str, str]]:
        """The runtimes that this user may see: `name`, `scope`, `framework` and `image`."""
        runtimes, complete = self._all_runtimes()
        if not (runtimes or complete):
            raise BackendError(
                f"Forbidden: you may not list clustertrainingruntimes.{TRAIN_JOB.group}, and the "
                "namespace has no "
                f"runtime of its own. Jobs can still use {DEFAULT_RUNTIME}, or any --runtime that you "
                "know of."
            )
        return [
            {
                "name": each["metadata"]["name"],
                "scope": "namespace" if each["kind"] == "TrainingRuntime" else "cluster",
                "framework": each["metadata"].get("labels", {}).get("trainer.kubeflow.org/framework", ""),
                "image": _container(each).get("image", ""),
            }
            for each in runtimes
        ]

    def packages(self, runtime: str) -> list[str]:
        """What a runtime's image has installed, as `name==version`. It runs a one-node job to find out."""
        options = replace(self.options, runtime=runtime, nodes=1, gpu=0, tpu=None, topology=None, queue=None)
        (job,) = self.manifests(Workload(new_id("packages"), options, None, [], {}))
        job["spec"]["trainer"]["command"] = image_packages.COMMAND
        try:
            self._submit(job)
            return image_packages.read(self.cluster, self.kind, job["metadata"]["name"])
        finally:
            with suppress(ApiError):
                self.workloads.remove(job["metadata"]["name"])

    def check(self) -> list[tuple[bool, str]]:
        findings = super().check()
        name = self.options.runtime or DEFAULT_RUNTIME
        if findings[0][0]:
            try:
                version = self._check_trainer()
                self._runtime_kind(name)
                findings.append((True, f"Kubeflow Trainer {version or 'is installed'}; runtime {name}."))
            except (BackendError, SubmitError) as error:
                findings.append((False, str(error)))
        return findings


def _container(runtime: Json) -> Json:
    jobs = runtime["spec"].get("template", {}).get("spec", {}).get("replicatedJobs", ())
    pods = (job["template"]["spec"]["template"]["spec"] for job in jobs if job["name"] == "node")
    return next((each for pod in pods for each in pod["containers"] if each["name"] == CONTAINER), {})
