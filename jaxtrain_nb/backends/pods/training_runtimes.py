"""What a Kubeflow training runtime means for a job. Pure functions of the runtime's manifest."""

import copy
import hashlib
import json

from ...options.definitions import Options
from ...protocol.errors import SubmitError
from . import manifests, patches
from .cluster import Json
from .workloads import MANAGED

_ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"


def _job_set(runtime: Json) -> Json:
    return dict(runtime["spec"].get("template", {}).get("spec", {}))


def _job(runtime: Json) -> Json:
    jobs = _job_set(runtime).get("replicatedJobs", ())
    return next((job["template"] for job in jobs if job["name"] == "node"), {})


def pod(runtime: Json) -> Json:
    """The template of the pods that run the job."""
    return dict(_job(runtime).get("spec", {}).get("template", {}))


def reads_exit_codes(runtime: Json) -> bool:
    """Whether a rank may fail its pod, with no restart in place and no loss of the other pods' logs."""
    job = _job(runtime).get("spec", {})
    rules = job.get("podFailurePolicy", {}).get("rules", ())
    actions = [{key: rule.get(key) for key in ("action", "onExitCodes")} for rule in rules]
    return all(rule in actions for rule in manifests.EXIT_RULES) and not _job_set(runtime).get(
        "failurePolicy"
    )


def with_failure_policy(runtime: Json, grace: int | None, retries: int) -> Json | None:
    """A copy for the namespace that `reads_exit_codes`. None if the runtime has a policy of its own.

    A TrainJob cannot set one. The name follows from the content, so that jobs can share it.
    """
    if _job_set(runtime).get("failurePolicy") or "podFailurePolicy" in _job(runtime)["spec"]:
        return None
    made: Json = {"kind": "TrainingRuntime", "spec": copy.deepcopy(runtime["spec"])}
    job = _job(made)["spec"]
    job.pop("backoffLimit", None)
    # The pods count --retries themselves, but those that cannot start must not be replaced for ever.
    job |= {"backoffLimitPerIndex": retries + 1, "podReplacementPolicy": "Failed"}
    job["podFailurePolicy"] = {"rules": manifests.EXIT_RULES}
    job["template"]["spec"]["restartPolicy"] = "Never"
    seconds = job["template"]["spec"].get(manifests.GRACE, manifests.grace_period(Options()))
    job["template"]["spec"][manifests.GRACE] = seconds if grace is None else grace
    digest = hashlib.sha256(json.dumps(made["spec"], sort_keys=True).encode()).hexdigest()[:8]
    name, labels = runtime["metadata"]["name"], runtime["metadata"].get("labels", {})
    labels = {key: value for key, value in labels.items() if key.startswith("trainer.kubeflow.org/")}
    return made | {"metadata": {"name": f"{name[:40]}-jaxtrain-{digest}", "labels": labels | MANAGED}}


def is_copy(runtime: Json) -> bool:
    return bool(MANAGED.items() <= runtime["metadata"].get("labels", {}).items())


def check(runtime: Json) -> None:
    """Refuse a runtime under which the ranks could not start, or could not find each other."""
    policy = runtime["spec"].get("mlPolicy", {})
    if not patches.node_of(pod(runtime)):
        problem = "has no job `node` with a container `node` to run JAX in"
    elif launcher := next((name for name in ("mpi", "flux") if name in policy), None):
        problem = (
            f"starts its processes through a launcher (mlPolicy.{launcher}), in place of the job's command"
        )
    elif _job(runtime).get("metadata", {}).get("labels", {}).get(_ANCESTOR) != "trainer":
        problem = (
            f"lacks the label `{_ANCESTOR}: trainer` on its job `node`, so Trainer would ignore the job's "
            "command and --nodes"
        )
    elif _job_set(runtime).get("network", {}).get("enableDNSHostnames") is False:
        problem = "turns off network.enableDNSHostnames, so the ranks could not find each other"
    else:
        return
    raise SubmitError(f"The runtime {runtime['metadata']['name']} {problem}. Choose another --runtime.")
