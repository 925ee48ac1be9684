"""Plain Kubernetes: an Indexed Job and a headless Service, with nothing to install in the cluster."""

import hashlib
import json
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import replace

from ..history.allocations import AllocationRecord, allocation_records
from ..history.journal import Journal
from ..node.hosts.pod.plan import CONTAINER, EXIT_WHOLE_JOB
from ..options.definitions import Options
from ..protocol import records
from .base import Launch
from .chunked_bundle import ChunkedBundle
from .pods import exec_client, job_secret, manifests, patches, routes
from .pods.archives import runner
from .pods.backend import PodBackend
from .pods.cluster import ApiError, Json, Right
from .pods.manifests import Workload
from .pods.watching import idle_pods
from .pods.watching.pod_history import PodHistory
from .pods.workloads import (
    FAILURES_VARIABLE,
    JOB,
    KEPT_SECONDS,
    MANAGED,
    RECORD_PREFIX,
    annotation,
    condition,
)

_JOBS_LISTED_FOR_A_POOL = 20


def connect(options: Options) -> "KubernetesBackend":
    return KubernetesBackend(options)


class KubernetesBackend(PodBackend):
    kind = JOB
    creates = (Right("create", "jobs", "batch"), Right("create", "services"))

    def manifests(self, workload: Workload) -> list[Json]:
        options = workload.options
        container = manifests.present(
            name=CONTAINER,
            image=workload.image,
            command=manifests.command(EXIT_WHOLE_JOB),
            args=workload.payload,
            env=workload.environment(**{FAILURES_VARIABLE: manifests.FAILURES_KEY}),
            resources=manifests.resources(workload),
            **manifests.container_settings(workload),
        )
        pod = {
            "restartPolicy": "Never",
            "subdomain": workload.name,
            "enableServiceLinks": False,
            **manifests.pod_settings(workload),
            "containers": [container],
        }
        template = patches.apply({"metadata": workload.pod_metadata, "spec": pod}, workload.patches)
        job = {
            "completionMode": "Indexed",
            "completions": options.nodes,
            "parallelism": options.nodes,
            **_failure_policy(workload),
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            **manifests.present(suspend=bool(options.queue)),
            "template": patches.with_native_sidecars(template),
        }
        label, _, value = JOB.selector.format(name=workload.name).partition("=")
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {label: value}}
        return [
            {"apiVersion": JOB.api, "kind": JOB.kind, "metadata": workload.metadata, "spec": job},
            {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": workload.name, "labels": MANAGED},
                "spec": service,
            },
        ]

    def create_workload(self, workload: Workload) -> Json:
        return self.cluster.create(self.workloads.path, self.manifests(workload)[0])

    # Warm pods

    def pool_name(self, launch: Launch) -> str | None:
        options = launch.options
        return f"warm-{secrets.token_hex(4)}" if options.keep_warm and not options.retries else None

    def start(self, launch: Launch, template: Workload, journal: Journal) -> None:
        options = launch.options
        if not options.keep_warm or options.retries:
            if options.keep_warm:
                message = "--keep-warm is ignored with --retries, since warm pods are not replaced when lost."
                journal.note(records.Warning(message))
            super().start(launch, template, journal)
            return
        shape = self._shape(launch, template)
        for pool in allocation_records():
            if (pool.location, pool.shape) == (self.location, shape) and self._hand_over(
                pool, launch, journal
            ):
                return
        super().start(launch, template, journal)

    def remember_pool(self, name: str, launch: Launch, template: Workload) -> None:
        options, record, image, now = launch.options, launch.record, template.image or "", time.time()
        AllocationRecord(
            name,
            self._shape(launch, template),
            self.location,
            options.nodes,
            image,
            now,
            options.keep_warm or 0,
            record.name,
            [record.id],
        ).save()

    def _shape(self, launch: Launch, template: Workload) -> str:
        """JAX reads its flags when it is imported, so `--env` counts too."""
        pods = self.manifests(replace(template, name="", annotations={}))[0]
        facts = json.dumps(
            [self.cluster.server, self.cluster.user, pods, launch.settings.pip, launch.options.env]
        )
        return hashlib.sha256(facts.encode() + runner()).hexdigest()

    def _hand_over(self, pool: AllocationRecord, launch: Launch, journal: Journal) -> bool:
        """Rank 0's pod decides whether it is free, so two notebooks can never both have it."""
        if not (first := idle_pods.first_pod(self.cluster, pool)):
            if not self.holds(pool):
                pool.forget()
            return False
        if job_secret.private_variables(launch.options):
            job_secret.put_variables_in_bundle(launch.options, launch.bundle)
        chunked = ChunkedBundle.of(launch.bundle)
        order = routes.order_for(launch, chunked, in_secret=False, may_exec=True)
        accepted = threading.Event()
        try:
            with self.pipe(journal).converse(first.name) as pod:
                receipt = exec_client.deliver(pod, order, chunked, accepted.set)
        except BaseException as error:
            if accepted.is_set():  # They may have begun the job, and it must not run unseen, or twice.
                with suppress(ApiError):
                    self.free(pool)
            if isinstance(error, ApiError):
                return False
            raise
        if not receipt:
            return False
        record = launch.record
        journal.store("delivered", {**receipt, "uid": first.uid})
        journal.store("delivery", {"order": order, "pieces": chunked.pieces})  # In case they are suspended.
        PodHistory(pool.name, pool=True, submitted=True, server=self.cluster.server).save(journal)
        jobs = [*pool.jobs, record.id]
        replace(pool, keep_warm=order.keep_warm, job=record.name, jobs=jobs[-_JOBS_LISTED_FOR_A_POOL:]).save()
        unlisted = {RECORD_PREFIX + job: None for job in jobs[:-_JOBS_LISTED_FOR_A_POOL]}
        with suppress(ApiError):  # The job runs all the same. Only other machines will not find it.
            self.workloads.annotate(pool.name, {**annotation(record), **unlisted})
        return True

    def holds(self, allocation: AllocationRecord) -> bool:
        job = self.workloads.find(allocation.name)
        return bool(
            job and not condition(job, "Complete", "Failed") and not job["metadata"].get("deletionTimestamp")
        )

    def free(self, allocation: AllocationRecord) -> None:
        self.workloads.remove(allocation.name)


def _failure_policy(workload: Workload) -> Json:
    """A failed pod must not take the others, and their logs, with it. One that is lost is replaced.

    The replacement learns from its annotation how many came before it. One more than `--retries`
    is allowed, so that it can end a job whose other ranks would wait for it.
    """
    if workload.pool:
        return {"backoffLimitPerIndex": 0, "maxFailedIndexes": 0, "podReplacementPolicy": "Failed"}
    rules = manifests.EXIT_RULES  # With these, a pod is replaced only once it has stopped, and so has saved.
    return {"backoffLimitPerIndex": workload.options.retries + 1, "podFailurePolicy": {"rules": rules}}
