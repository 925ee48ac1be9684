"""Plain Kubernetes: an Indexed Job and a headless Service, with nothing to install in the cluster."""

from ..node.hosts.pod.plan import CONTAINER, EXIT_WHOLE_JOB
from ..options.definitions import Options
from .pods import manifests, patches
from .pods.backend import PodBackend
from .pods.cluster import Json, Right
from .pods.manifests import Workload
from .pods.workloads import (
    FAILURES_VARIABLE,
    JOB,
    KEPT_SECONDS,
    MANAGED,
)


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


def _failure_policy(workload: Workload) -> Json:
    """A failed pod must not take the others, and their logs, with it. One that is lost is replaced.

    The replacement learns from its annotation how many came before it. One more than `--retries`
    is allowed, so that it can end a job whose other ranks would wait for it.
    """
    rules = manifests.EXIT_RULES  # With these, a pod is replaced only once it has stopped, and so has saved.
    return {"backoffLimitPerIndex": workload.options.retries + 1, "podFailurePolicy": {"rules": rules}}
