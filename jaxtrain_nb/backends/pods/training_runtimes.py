"""What a Kubeflow training runtime means for a job. Pure functions of the runtime's manifest."""

from ...protocol.errors import SubmitError
from . import manifests, patches
from .cluster import Json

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
