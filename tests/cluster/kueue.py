"""A stand-in for Kueue 0.19, which is not packaged. Its quota is a number of pods for each queue.

It keeps a Workload for each Job and TrainJob that names a queue, with the conditions and messages that
Kueue gives, and owns their `suspend`. A queue named in `tolerating` has a flavor with a toleration, which
replaces a TrainJob's.
"""

import threading
from contextlib import suppress
from functools import lru_cache

from jaxtrain_nb.backends.pods.cluster import METADATA_ONLY, ApiError
from jaxtrain_nb.backends.pods.workloads import condition

from ..waiting import wait_until
from .trainer import API as TRAINER

GROUP = "kueue.x-k8s.io"
API = f"{GROUP}/v1beta2"
_UNASSIGNED = "couldn't assign flavors to pod set main: "
_POD = {"spec": {"tolerations": [{"key": "flavor", "operator": "Exists"}]}}
_JOBS = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": _POD}}}]}
_FLAVOR = {"manager": f"{GROUP}/manager", "trainingRuntimeSpec": {"template": {"spec": _JOBS}}}


def without(value, field):
    if isinstance(value, dict):
        return {key: without(each, field) for key, each in value.items() if key != field}
    return [without(each, field) for each in value] if isinstance(value, list) else value


def pods_and_requests(job):
    spec = job["spec"]
    if "trainer" in spec:
        return spec["trainer"]["numNodes"], spec["trainer"].get("resourcesPerNode", {}).get("requests", {})
    return spec["parallelism"], spec["template"]["spec"]["containers"][0]["resources"].get("requests", {})


class Queues:
    def __init__(self, cluster, quotas, tolerating=()):
        self._cluster, self._quotas, self._tolerating = cluster, quotas, tolerating
        self._read = lru_cache(32)(lambda path, version: cluster.get(path))  # A job is most of a megabyte.
        self._stopped, self._lock = threading.Event(), threading.Lock()
        self._admitted, self._evicted, self._held, self._inactive, self._written = set(), {}, set(), set(), {}

    def __enter__(self):
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def preempt(self, name, deactivate=False):
        """A job of higher priority takes the quota, until `release`."""
        with self._lock:
            self._admitted.discard(name)
            self._held.add(name)
            self._evicted[name] = (
                "Preempted to accommodate a workload due to prioritization in the ClusterQueue"
            )
            if deactivate:
                self._inactive.add(name)
                self._evicted[name] = "The workload is deactivated"

    def release(self, name):
        self._held.discard(name)

    def admit_a_colleague(self, queue):
        """Wait until the queue has room for a job that nothing of ours watches."""
        pod = {"restartPolicy": "Never", "containers": [{"name": "other", "image": "localhost/absent:1"}]}
        body = {
            "metadata": {"generateName": "colleague-", "labels": {f"{GROUP}/queue-name": queue}},
            "spec": {"suspend": True, "template": {"spec": pod}},
        }
        jobs = self._cluster.path("jobs", api="batch/v1")
        path = f"{jobs}/{self._cluster.create(jobs, body)['metadata']['name']}"
        wait_until(lambda: not self._cluster.get(path)["spec"]["suspend"])
        self._cluster.delete(path)

    def _run(self):
        while not self._stopped.wait(0.3):
            with self._lock, suppress(ApiError):
                self._schedule()

    def _schedule(self):
        jobs = []
        for path in (
            self._cluster.path("jobs", api="batch/v1"),
            self._cluster.path("trainjobs", api=TRAINER),
        ):
            for each in (
                self._cluster.get(path, METADATA_ONLY, labelSelector=f"{GROUP}/queue-name")["items"] or ()
            ):
                job = self._read(f"{path}/{each['metadata']['name']}", each["metadata"]["resourceVersion"])
                jobs += [(path, job)] * (not condition(job, "Complete", "Failed"))
        free = dict(self._quotas)
        for path, job in sorted(jobs, key=lambda each: each[1]["metadata"]["name"] not in self._admitted):
            name, queue = job["metadata"]["name"], job["metadata"]["labels"][f"{GROUP}/queue-name"]
            refusal = self._refusal(name, queue, *pods_and_requests(job), free)
            self._record(job, queue, refusal)
            if not refusal:
                free[queue] -= pods_and_requests(job)[0]
                self._admitted.add(name)
            if job["spec"].get("suspend", False) != bool(refusal):
                spec = {"suspend": bool(refusal)}
                if "runtimePatches" in job["spec"]:  # It is built on the types of Trainer 2.2.
                    spec["runtimePatches"] = without(
                        job["spec"]["runtimePatches"], "terminationGracePeriodSeconds"
                    )
                    if queue in self._tolerating and _FLAVOR not in spec["runtimePatches"]:
                        spec["runtimePatches"].append(_FLAVOR)
                self._cluster.send("PATCH", f"{path}/{name}", {"spec": spec})

    def _refusal(self, name, queue, pods, requests, free):
        if queue not in free:
            return "Inadmissible", f"LocalQueue {queue} doesn't exist"
        if uncovered := sorted(set(requests) - {"cpu", "memory"}):
            return "Pending", f"{_UNASSIGNED}resource {uncovered[0]} unavailable in ClusterQueue"
        if pods > self._quotas[queue]:
            excess = f"current podset request ({pods}) > maximum capacity ({self._quotas[queue]})"
            return "Pending", f"{_UNASSIGNED}insufficient quota for pods in flavor default, {excess}"
        if pods > free[queue] or name in self._held:
            return (
                "Pending",
                f"{_UNASSIGNED}insufficient unused quota for pods in flavor default, 1 more needed",
            )
        return None

    def _record(self, job, queue, refusal):
        name, uid = job["metadata"]["name"], job["metadata"]["uid"]
        reason, message = refusal or ("QuotaReserved", "Quota reserved")
        conditions = [
            {"type": "QuotaReserved", "status": str(not refusal), "reason": reason, "message": message}
        ]
        if refusal and name in self._evicted:
            conditions.append({"type": "Evicted", "status": "True", "message": self._evicted[name]})
        body = {
            "spec": {"queueName": queue, "active": name not in self._inactive},
            "status": {"conditions": conditions},
        }
        path = self._cluster.path("workloads", api=API)
        if name not in self._written:
            api, kind = (TRAINER, "TrainJob") if "trainer" in job["spec"] else ("batch/v1", "Job")
            owner = {"apiVersion": api, "kind": kind, "name": name, "uid": uid}
            metadata = {
                "name": f"job-{name}",
                "labels": {f"{GROUP}/job-uid": uid},
                "ownerReferences": [owner],
            }
            self._cluster.create(path, {"apiVersion": API, "kind": "Workload", "metadata": metadata, **body})
        elif self._written[name] != body:
            self._cluster.send("PATCH", f"{path}/job-{name}", body)
        self._written[name] = body
