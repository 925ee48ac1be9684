"""Kubeflow Trainer 2.2 or later: one TrainJob, on a runtime that the cluster's administrator installed."""

import re
import time
from contextlib import suppress
from dataclasses import replace

from ..history.journal import Journal
from ..history.record import new_id
from ..node.hosts.pod.plan import CONTAINER, EXIT_WHOLE_JOB
from ..options.definitions import Options
from ..protocol.errors import BackendError, SubmitError
from .base import Launch
from .pods import image_packages, manifests, patches, training_runtimes
from .pods.backend import PodBackend
from .pods.cluster import ApiError, Json, Right
from .pods.manifests import GRACE, Workload
from .pods.workloads import FAILURES_VARIABLE, KEPT_SECONDS, PATCH_MANAGER, WorkloadKind, condition, moment

TRAIN_JOB = WorkloadKind(
    "TrainJob",
    "trainer.kubeflow.org/v1alpha1",
    "trainjobs",
    "jobset.sigs.k8s.io/jobset-name={name},jobset.sigs.k8s.io/replicatedjob-name=node",
    "{name}-node-0-{rank}.{name}",
    restarts=True,
)
DEFAULT_RUNTIME = "jax-distributed"
_SHIPPED_RUNTIME = "jaxtrain"  # deploy/runtime.yaml
_COPYING = Right("create", "trainingruntimes", TRAIN_JOB.group)
_READS_COMPLETE = (
    "Under the runtime {name}, a TrainJob that failed reads Complete in kubectl, or its logs would be lost. "
    "The administrator can apply deploy/runtime.yaml, or {remedy}."
)
# Trainer's webhook knows runtimes from a cache.
_CACHE_LAG = 10.0
_VERSION = "/api/v1/namespaces/kubeflow-system/configmaps/kubeflow-trainer-public"
_CONTAINER_FIELDS = ("name", "env", "volumeMounts", "securityContext")
_POD_FIELDS = (
    "affinity",
    "containers",
    "imagePullSecrets",
    "initContainers",
    "nodeSelector",
    "schedulingGates",
    "securityContext",
    "serviceAccountName",
    GRACE,
    "tolerations",
    "volumes",
)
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
        options, runtime = workload.options, workload.runtime
        pod = self._pod(workload)
        container = patches.node_of(pod)
        trainer = manifests.present(
            image=container.pop("image", None),
            command=manifests.command(0 if self.restarts(workload) else EXIT_WHOLE_JOB),
            args=workload.payload,
            env=container.pop("env", None),
            numNodes=options.nodes,
            resourcesPerNode=container.pop("resources", None),
        )
        _check_patchable(pod, runtime)
        jobs = [{"name": "node", "template": {"spec": {"template": pod}}}]
        reference = {"name": options.runtime or DEFAULT_RUNTIME, "kind": "ClusterTrainingRuntime"}
        spec = {
            "runtimeRef": {"name": runtime["metadata"]["name"], "kind": runtime["kind"]}
            if runtime
            else reference,
            **manifests.present(suspend=bool(options.queue)),
            "trainer": trainer,
            "runtimePatches": [
                {
                    "manager": PATCH_MANAGER,
                    "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}},
                }
            ],
        }
        return [
            {"apiVersion": TRAIN_JOB.api, "kind": TRAIN_JOB.kind, "metadata": workload.metadata, "spec": spec}
        ]

    def _pod(self, workload: Workload) -> Json:
        """The pod template that is wanted, over the runtime's."""
        options = workload.options
        claims = [volume.partition(":")[0] for volume in set(options.volume)]
        if twice := [claim for claim in claims if claims.count(claim) > 1]:
            raise SubmitError(f"A TrainJob can mount the claim {twice[0]} at one path only. Drop a --volume.")
        counted = {} if self.restarts(workload) else {FAILURES_VARIABLE: manifests.FAILURES_KEY}
        container = manifests.present(
            name=CONTAINER,
            image=workload.image,
            env=workload.environment(**counted),
            resources=manifests.resources(workload),
            **manifests.container_settings(workload),
        )
        spec = {**manifests.pod_settings(workload), "containers": [container]}
        if options.grace == Options.grace:
            del spec[GRACE]
        pod = patches.apply({"metadata": workload.pod_metadata, "spec": spec}, workload.patches)
        if workload.queue:
            # Kueue 0.17 to 0.19 drops this field as it admits the job. JobSet then refuses the change, and
            # the job holds its quota with no pods.
            pod["spec"].pop(GRACE, None)
        if workload.runtime and (ours := pod["spec"].get("tolerations")):  # Ours replace the runtime's.
            theirs = training_runtimes.pod(workload.runtime)["spec"].get("tolerations")
            pod["spec"]["tolerations"] = patches.merge(theirs, ours, "tolerations")
        return pod

    def adapt(self, workload: Workload) -> Workload:
        workload = replace(workload, runtime=self._runtime(workload.options.runtime))
        self.manifests(workload)  # Nothing is created for a job that is refused.
        return super().adapt(self._with_failure_policy(workload))

    def _with_failure_policy(self, workload: Workload) -> Workload:
        """On a copy of the runtime that lets pods fail, if it needs one and this user may make it."""
        grace = self._pod(replace(workload, queue=None))["spec"].get(GRACE)
        made = workload.runtime and training_runtimes.with_failure_policy(
            workload.runtime, grace, workload.options.retries
        )
        if not made:
            return workload
        try:
            self.cluster.create(self._runtime_paths()[made["kind"]], {"apiVersion": TRAIN_JOB.api, **made})
        except ApiError as error:
            if not error.status:
                raise
            if error.status != 409:  # Any policy of the cluster may refuse it, and the job can do without.
                return workload
        return replace(workload, runtime=made)

    def restarts(self, workload: Workload) -> bool:
        return not (workload.runtime and training_runtimes.reads_exit_codes(workload.runtime))

    def warnings(self, workload: Workload) -> list[str]:
        spec = training_runtimes.pod(workload.runtime)["spec"] if workload.runtime else {}
        seconds = spec.get(GRACE, 30)
        wanted = self._pod(replace(workload, queue=None))["spec"].get(GRACE, seconds) != seconds
        cut_short = (
            f"A TrainJob in a queue cannot set its pods' grace period, so they get the runtime's {seconds} s "
            "to save. For another, use `--backend kubernetes`, or a --runtime that sets it."
        )
        warnings = super().warnings(workload)
        return [*warnings, cut_short] if workload.queue and wanted else warnings

    def start(self, launch: Launch, template: Workload, journal: Journal) -> None:
        super().start(launch, template, journal)
        with suppress(ApiError):  # The next submission tries again.
            self._expire()

    def create_workload(self, workload: Workload) -> Json:
        return self._submit(self.manifests(workload)[0], _CACHE_LAG if workload.runtime else 0)

    def _submit(self, job: Json, patience: float) -> Json:
        """`patience` is for a runtime that is known to exist, but may be too new for the webhook."""
        try:
            return self._create_train_job(job)
        except ApiError as error:
            if patience > 0 and re.search(r"(?i)runtime.*(not found|must be created)", error.detail):
                time.sleep(0.25)
                return self._submit(job, patience - 0.25)
            if 'unknown field "spec.runtimePatches"' in error.detail:
                raise SubmitError(f"This cluster's Kubeflow Trainer is older than 2.2. {_INSTEAD}") from None
            if error.status == 404:
                self._check_trainer()
            raise

    def _create_train_job(self, job: Json) -> Json:
        try:
            return self.cluster.create(self.workloads.path, job)
        except ApiError as error:
            if not re.search(rf'unknown field "[^"]*\.{GRACE}"', error.detail):
                raise
            # Trainer 2.2 cannot set the grace period, which stays at the runtime's.
            jobs = job["spec"]["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"][
                "replicatedJobs"
            ]
            del jobs[0]["template"]["spec"]["template"]["spec"][GRACE]
            return self.cluster.create(self.workloads.path, job)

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
                listed = self.cluster.get(path)["items"]
                found += [{**each, "kind": kind} for each in listed if not training_runtimes.is_copy(each)]
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                self._check_trainer()
                complete = complete and kind == "TrainingRuntime"
        return found, complete

    def _runtime(self, chosen: str | None) -> Json | None:
        """None if this user may not look. Trainer itself then refuses an unknown one."""
        runtimes, complete = self._all_runtimes()
        name = chosen or DEFAULT_RUNTIME
        if not complete:
            with suppress(ApiError):  # The right to get one is commoner than the right to list them.
                kind = "ClusterTrainingRuntime"
                runtimes.append({**self.cluster.get(f"{self._runtime_paths()[kind]}/{name}"), "kind": kind})
        for wanted in [chosen] if chosen else [_SHIPPED_RUNTIME, DEFAULT_RUNTIME]:
            if runtime := next((each for each in runtimes if each["metadata"]["name"] == wanted), None):
                training_runtimes.check(runtime)
                return runtime
        if not complete:
            return None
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
        with suppress(ApiError):  # The version is a courtesy, and may be closed to this user.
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
                "image": patches.node_of(training_runtimes.pod(each)).get("image", ""),
            }
            for each in runtimes
        ]

    def packages(self, runtime: str) -> list[str]:
        """What a runtime's image has installed, as `name==version`. It runs a one-node job to find out."""
        options = replace(self.options, runtime=runtime, nodes=1, gpu=0, tpu=None, topology=None, queue=None)
        (job,) = self.manifests(self.adapt(Workload(new_id("packages"), options, None, [], {})))
        job["spec"]["trainer"]["command"] = image_packages.COMMAND
        try:
            self._submit(job, _CACHE_LAG)
            return image_packages.read(self.cluster, self.kind, job["metadata"]["name"])
        finally:
            with suppress(ApiError):  # A later submission removes finished jobs.
                self.workloads.remove(job["metadata"]["name"])

    def check(self) -> list[tuple[bool, str]]:
        findings = super().check()
        if findings[0][0]:
            try:
                version = self._check_trainer()
                runtime = self._runtime(self.options.runtime)
                name = runtime["metadata"]["name"] if runtime else self.options.runtime or DEFAULT_RUNTIME
                findings.append((True, f"Kubeflow Trainer {version or 'is installed'}; runtime {name}."))
                if remedy := self._remedy_for_restarts(runtime):
                    findings.append((True, _READS_COMPLETE.format(name=name, remedy=remedy)))
            except (BackendError, SubmitError) as error:
                findings.append((False, str(error)))
        return findings

    def _remedy_for_restarts(self, runtime: Json | None) -> str | None:
        """What would let this user's pods fail for good. None if they can already."""
        if not runtime:
            return "let you get and list clustertrainingruntimes, as deploy/cluster-role.yaml does"
        if training_runtimes.reads_exit_codes(runtime):
            return None
        if not training_runtimes.with_failure_policy(runtime, None, 0):
            return "take this runtime's own failure policy out"
        return "let you create trainingruntimes" if self.cluster.lacking(_COPYING) else None


def _check_patchable(pod: Json, runtime: Json | None) -> None:
    """Only `--pod-patch` can ask for more than a TrainJob may change."""
    spec = pod["spec"]
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    theirs = training_runtimes.pod(runtime)["spec"] if runtime else {}
    known = {each["name"] for each in [*theirs.get("containers", ()), *theirs.get("initContainers", ())]}
    refused = [f"set {name}" for name in spec if name not in _POD_FIELDS]
    for each in containers:
        if "image" in each or (runtime and each["name"] not in known):
            refused.append(f"add the container {each['name']}")
        refused += [f"set a container's {name}" for name in each if name not in _CONTAINER_FIELDS]
    if refused:
        raise SubmitError(
            f"A TrainJob cannot {refused[0]}, as --pod-patch asks. Use `--backend kubernetes`, or a "
            "--runtime that has it."
        )
