"""A stand-in for Kubeflow Trainer's and JobSet's controllers, which are not packaged.

For each TrainJob it makes what they would: a JobSet, an Indexed Job with their names, labels, variables
and defaults, and a headless Service. Kubernetes does the rest. Like them, it replaces a pod that is still
stopping, lets a patch replace a list of tolerations, ignores `spec.trainer` under a runtime that lacks the
ancestor label, and does not resume a job whose pods have changed in more than their placement.
"""

import copy
import json
import threading
import time
from contextlib import suppress

from jaxtrain_nb.backends.pods.cluster import ApiError, lines_of

API = "trainer.kubeflow.org/v1alpha1"
JOBSET = "jobset.sigs.k8s.io"
JOBSET_API = "jobset.x-k8s.io/v1alpha2"
ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"
INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"


def merge(base, patch, field=""):
    """A strategic merge."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return {**base, **{key: merge(base.get(key), value, key) for key, value in patch.items()}}
    key = "mountPath" if field == "volumeMounts" else "name"
    if isinstance(base, list) and isinstance(patch, list) and all(key in each for each in base + patch):
        return list(merge({each[key]: each for each in base}, {each[key]: each for each in patch}).values())
    return copy.deepcopy(patch)


def fixed_part(job):
    """What JobSet lets no one change."""
    spec = job["spec"]["template"]["spec"]
    return {key: spec[key] for key in spec.keys() - {"nodeSelector", "tolerations", "schedulingGates"}}


def children(train_job, runtime):
    name, spec = train_job["metadata"]["name"], train_job["spec"]
    template = runtime["spec"]["template"]
    for patch in spec.get("runtimePatches", ()):
        assert "." in patch["manager"].partition("/")[0] and "/" in patch["manager"], "the webhook refuses it"
        template = merge(template, patch["trainingRuntimeSpec"]["template"])
    (replicated,) = template["spec"]["replicatedJobs"]
    job_spec, subdomain = (
        replicated["template"]["spec"],
        template["spec"].get("network", {}).get("subdomain", name),
    )
    is_trainer = replicated["template"].get("metadata", {}).get("labels", {}).get(ANCESTOR) == "trainer"
    trainer, pod = spec["trainer"] if is_trainer else {}, job_spec["template"]
    nodes = trainer.get("numNodes", 1)
    injected = [
        {"name": "JAX_NUM_PROCESSES", "value": str(nodes)},
        {"name": "JAX_PROCESS_ID", "valueFrom": {"fieldRef": {"fieldPath": INDEX}}},
        {"name": "JAX_COORDINATOR_ADDRESS", "value": f"{name}-node-0-0.{name}:29500"},
    ]
    container = {
        "name": "node",
        **{key: trainer[key] for key in ("image", "command", "args") if key in trainer},
        "env": merge(injected, trainer.get("env", [])),
        "resources": trainer.get("resourcesPerNode", {}),
        "ports": [{"containerPort": 29500}],
    }
    labels = {
        f"{JOBSET}/jobset-name": name,
        f"{JOBSET}/replicatedjob-name": "node",
        f"{JOBSET}/job-index": "0",
        f"{JOBSET}/restart-attempt": "0",
    }
    restarts = pod["spec"].get("restartPolicy", "OnFailure")
    ours = {"restartPolicy": restarts, "subdomain": subdomain, "containers": [container]}
    owner = {"apiVersion": API, "kind": "TrainJob", "name": name, "uid": train_job["metadata"]["uid"]}
    job = {
        "metadata": {"name": f"{name}-node-0", "labels": labels, "ownerReferences": [owner]},
        "spec": {
            "podReplacementPolicy": "TerminatingOrFailed",
            **job_spec,
            "completionMode": "Indexed",
            "completions": nodes,
            "parallelism": nodes,
            "suspend": spec.get("suspend", False),
            "template": merge(pod, {"metadata": {"labels": labels}, "spec": ours}),
        },
    }
    selector = {f"{JOBSET}/jobset-name": name}
    service = {
        "metadata": {"name": subdomain, "ownerReferences": [owner]},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector},
    }
    job_set = {
        "apiVersion": JOBSET_API,
        "kind": "JobSet",
        "metadata": {"name": name, "ownerReferences": [owner]},
    }
    return job_set, job, service


class StandIn:
    def __init__(self, cluster):
        self._cluster = cluster
        self._train_jobs = cluster.path("trainjobs", api=API)
        self._jobs = cluster.path("jobs", api="batch/v1")
        self._job_sets = cluster.path("jobsets", api=JOBSET_API)
        self._stopped = threading.Event()
        self._made = {}
        self._begun, self._finished = set(), set()
        self._suspended = {}
        self._conditions = {}
        self._lock = threading.Lock()

    def __enter__(self):
        watches = [
            (self._train_jobs, {}, self._on_train_job),
            (self._jobs, {"labelSelector": f"{JOBSET}/jobset-name"}, self._on_job),
            (self._job_sets, {}, self._on_job_set),
        ]
        for watch in watches:
            threading.Thread(target=self._watch, args=watch, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped.set()

    def _watch(self, path, query, handle):
        while not self._stopped.wait(0.2):
            with (
                suppress(ApiError),
                self._cluster.open("GET", path, {"watch": "true", **query}, silence=600) as response,
            ):
                for lines in lines_of(response):
                    for event in map(json.loads, lines):
                        if event["type"] in ("ADDED", "MODIFIED") and not self._stopped.is_set():
                            handle(event["object"])

    def _on_train_job(self, train_job):
        name, spec = train_job["metadata"]["name"], train_job["spec"]
        suspend, before = spec.get("suspend", False), self._suspended.get(name)
        if suspend == before:
            return
        if before is None:
            reference = spec["runtimeRef"]
            plural = reference["kind"].lower() + "s"
            path = (
                self._cluster.path(plural, api=API)
                if plural == "trainingruntimes"
                else f"/apis/{API}/{plural}"
            )
            runtime = self._cluster.find(f"{path}/{reference['name']}")
            if not runtime:
                self._set_condition(name, "Failed", True, "TrainingRuntimeNotSupported")
                self._suspended[name] = suspend
                return
            job_set, job, service = children(train_job, runtime)
            self._made[name] = runtime, fixed_part(job)
            self._cluster.create(self._job_sets, job_set)
            self._cluster.create(self._cluster.path("services"), service)
            self._cluster.create(self._jobs, job)
        elif fixed_part(children(train_job, self._made[name][0])[1]) == self._made[name][1]:
            pod = children(train_job, self._made[name][0])[1]["spec"]["template"]["spec"]
            job = f"{self._jobs}/{name}-node-0"
            if not suspend and name not in self._begun and "tolerations" in pod:
                placement = {"template": {"spec": {"tolerations": pod["tolerations"]}}}
                self._cluster.send("PATCH", job, {"spec": placement})
            self._cluster.send("PATCH", job, {"spec": {"suspend": suspend}})
        self._suspended[name] = suspend
        self._begun |= set() if suspend else {name}
        if suspend or before:
            self._set_condition(name, "Suspended", suspend, "Suspended" if suspend else "Resumed")

    def _on_job(self, job):
        name = job["metadata"]["labels"][f"{JOBSET}/jobset-name"]
        for each in job["status"].get("conditions", ()):
            kind = {"Complete": "Completed", "Failed": "Failed"}.get(each["type"])
            if kind and each["status"] == "True" and name not in self._finished:
                self._finished.add(name)
                status = {"conditions": [{"type": kind, "status": "True"}]}
                with suppress(ApiError):
                    self._cluster.send("PATCH", f"{self._job_sets}/{name}/status", {"status": status})

    def _on_job_set(self, job_set):
        for each in job_set.get("status", {}).get("conditions", ()):
            kind, reason = {
                "Completed": ("Complete", "AllJobsCompleted"),
                "Failed": ("Failed", "FailedJobs"),
            }[each["type"]]
            self._set_condition(job_set["metadata"]["name"], kind, True, reason)

    def _set_condition(self, name, kind, status, reason):
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        with self._lock, suppress(ApiError):
            conditions = self._conditions.setdefault(name, {})
            conditions[kind] = {
                "type": kind,
                "status": str(status),
                "reason": reason,
                "message": reason,
                "lastTransitionTime": now,
            }
            body = {"status": {"conditions": list(conditions.values())}}
            self._cluster.send("PATCH", f"{self._train_jobs}/{name}/status", body)
