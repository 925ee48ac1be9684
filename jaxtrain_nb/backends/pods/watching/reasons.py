"""Why pods wait or have died, in words and with the fix. Pure functions of what the API shows."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ....protocol.records import Failure
from ....protocol.wording import name_ranks
from .. import job_secret
from ..workloads import Json, Pod, condition

_PULL_PATIENCE = 600.0
_PULL_FIX = "Check the name in --image; a private registry needs --pull-secret."
_SHORTAGES = {
    "Insufficient nvidia.com/gpu": "no node has a GPU free, or not that many. Wait, or lower --gpu",
    "Insufficient google.com/tpu": "no node has TPU chips free. Wait, or check --tpu and --topology",
    "Insufficient memory": "no node has that much memory free. Wait, or lower --memory",
    "Insufficient cpu": "no node has that many cores free. Wait, or lower --cpu",
    "Insufficient ephemeral-storage": "no node has that much disk free. Wait, or lower --disk",
    "unbound immediate PersistentVolumeClaims": "a claim of --volume has no volume. Check its storage class",
    "node affinity/selector": "no node has its labels. Check --node-selector, --tpu and --topology",
    "untolerated taint": "the nodes that would do are tainted. Add --toleration",
}


@dataclass(frozen=True)
class Wait:
    """Why a job's pods are not running yet.

    `hopeless` if waiting will not help, and `crowded` if the end of other pods might.
    """

    reason: str | None = None
    queued: bool = False
    hopeless: bool = False
    crowded: bool = False


def why_waiting(pods: Sequence[Pod], nodes: int, warnings: Sequence[Json]) -> Wait:
    """`pods` are those that are not over."""
    waits: dict[Wait, list[int]] = {}
    for pod in pods:
        if not pod.running:
            waits.setdefault(_why_pending(pod, warnings), []).append(pod.rank)
    if explained := [wait for wait in waits if wait.reason]:
        wait = max(explained, key=lambda each: (each.hopeless, each.queued, each.reason))
        return _about(waits[wait], wait)
    if missing := set(range(nodes)) - {pod.rank for pod in pods}:
        refused = _latest(warnings, ("FailedCreate", "TrainJobResourcesCreationFailed"))
        if refused:
            return _about(missing, _why_not_created(refused))
        return Wait(f"Waiting for a pod for {name_ranks(missing)}")
    if waits:
        return Wait(f"Waiting for {name_ranks(waits[Wait()])}: placing the pod, and pulling its image")
    return Wait()


def _about(ranks: Iterable[int], wait: Wait) -> Wait:
    return replace(wait, reason=f"{name_ranks(ranks).capitalize()} cannot start: {wait.reason}")


def _latest(warnings: Iterable[Json], reasons: tuple[str, ...], uid: str | None = None) -> str:
    about = (each for each in warnings if uid in (None, each["involvedObject"].get("uid")))
    return str(([each.get("message", "") for each in about if each.get("reason") in reasons] or [""])[-1])


def _why_not_created(message: str) -> Wait:
    said = brief(message.rpartition("is forbidden: ")[2])
    if "exceeded quota" in message:
        fix = "Wait for other jobs to end, or lower --nodes, --cpu, --memory or --gpu."
        return Wait(f"the namespace is over its quota. {fix} ({said})", queued=True, crowded=True)
    if "failed quota" in message:
        return Wait(f"the namespace's quota needs --cpu and --memory to be given. ({said})", hopeless=True)
    if "serviceaccount" in message and "not found" in message:
        return Wait(
            f"the pods' service account does not exist. Create it, or check --service-account. ({said})"
        )
    if "violates PodSecurity" in message:
        return Wait(f"the namespace does not admit these pods. Check --run-as-user. ({said})", hopeless=True)
    if "security context constraint" in message:
        fix = "Leave out --run-as-user, or give `--run-as-user any`, so that OpenShift chooses the user."
        return Wait(f"no security context constraint admits these pods. {fix} ({said})", hopeless=True)
    return Wait(f"the cluster cannot create the pods: {said}")


def _why_pending(pod: Pod, warnings: Sequence[Json]) -> Wait:
    if unplaced := pod.condition("PodScheduled", "False"):
        message = unplaced.get("message", "")
        if unplaced.get("reason") == "SchedulingGated":
            return Wait("its pod is held until a queue admits it.", queued=True)
        if claim := re.search(r'persistentvolumeclaim "(.*?)" not found', message):
            return Wait(f"there is no PersistentVolumeClaim {claim[1]}. Create it, or check --volume.")
        words = next((words for sign, words in _SHORTAGES.items() if sign in message), "no node can take it")
        said = brief(re.split(" preemption:| no new claims", message)[0])
        return Wait(f"{words}. ({said})", queued=True, crowded="Insufficient" in message)
    for other in pod.status.get("initContainerStatuses", ()):
        waiting = other.get("state", {}).get("waiting") or {}
        if waiting.get("reason") not in (None, "PodInitializing", "ContainerCreating"):
            said = f"{waiting['reason']}: {brief(waiting.get('message', ''))}"
            hopeless = time.time() > pod.created + _PULL_PATIENCE
            return Wait(f"its container {other['name']} does not start ({said}).", hopeless=hopeless)
    waiting = pod.state("waiting") or {}
    reason, message = waiting.get("reason", ""), brief(waiting.get("message", ""))
    image = pod.container.get("image")
    if reason in ("InvalidImageName", "ErrImageNeverPull"):
        return Wait(f"the image {image} cannot be pulled. {_PULL_FIX} ({message})", hopeless=True)
    if reason in ("ErrImagePull", "ImagePullBackOff"):
        cause = brief(message.rpartition("ErrImagePull: ")[2])
        hopeless = time.time() > pod.created + _PULL_PATIENCE
        return Wait(f"the image {image} cannot be pulled. {_PULL_FIX} ({cause})", hopeless=hopeless)
    if reason.startswith("Create") and reason.endswith("Error"):
        return Wait(f"its container cannot be made: {message}.")
    trouble = _latest(warnings, ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"), pod.uid)
    if secret := re.search(r'secret "(.*?)" not found', trouble):
        if job_secret.is_named_so(secret[1]):  # It is made just after the workload, which owns it.
            return Wait(f"its node has not found the job's Secret, {secret[1]}.")
        return Wait(f"there is no Secret {secret[1]}. Create it, or check --secret.")
    return Wait(f"its node cannot set the pod up: {brief(trouble)}." if trouble else None)


def why_disrupted(pod: Pod) -> Failure:
    """For a pod that is `disrupted`, or gone."""
    disruption = pod.condition("DisruptionTarget") or {}
    reason = pod.status.get("reason") or disruption.get("reason", "")
    said = brief(pod.status.get("message") or disruption.get("message", ""))
    fix = "With --retries and jt.save, a job carries on after this"
    if reason in ("DeletionByTaintManager", "DeletionByPodGC", "NodeLost"):
        return Failure("node", f"was lost with its node ({said}). {fix}")
    if reason == "PreemptionByScheduler":
        return Failure("evicted", f"was evicted for a pod of higher priority ({said}). {fix}")
    if re.search("ephemeral[- ](local )?storage|EmptyDir volume", said):
        return Failure("evicted", f"was evicted for the disk that it used ({said}). Ask for more with --disk")
    if reason == "Evicted" or disruption:
        return Failure("evicted", f"was evicted ({said}). {fix}")
    if reason:
        return Failure("evicted", f"was turned away by its node ({reason}: {said}). {fix}")
    return Failure("deleted", f"was stopped because its pod was deleted. {fix}")


def why_terminated(state: Json, last_words: Iterable[str]) -> Failure:
    """For a container that ended without a verdict."""
    reason, code, said = state.get("reason"), state.get("exitCode"), brief(state.get("message", ""))
    if reason == "OOMKilled":
        return Failure("memory", "ran out of memory and was killed. Raise --memory, or use smaller batches")
    if reason in ("StartError", "ContainerCannotRun"):
        fix = "The --image needs `python3` on its PATH, where the user of --run-as-user may run it"
        return Failure("setup", f"could not start. {fix}. ({said})", fatal=True)
    words = "\n".join(last_words)
    if "3.11 or later is needed" in words:
        return Failure("setup", f"could not start. {words} Choose another --image.", fatal=True)
    how = "was killed by SIGKILL" if code == 137 else f"ended with status {code}"
    ending = f". Its last words:\n{words}" if words else ""
    return Failure("container", f"was lost: its container {how} without an outcome{ending}", fatal=code == 0)


def why_never_run(pod: Pod) -> Failure | None:
    """For a pod in which the job's code was never going to run."""
    if pod.foreign:
        return Failure(
            "setup",
            "The pods run another command than the job's. Trainer does that with a runtime whose job `node` "
            "lacks the label `trainer.kubeflow.org/trainjob-ancestor-step: trainer`. "
            "Choose another --runtime.",
        )
    for other in pod.status.get("initContainerStatuses", ()) if pod.over and not pod.started else ():
        if (code := other.get("state", {}).get("terminated", {}).get("exitCode")) and not pod.disrupted:
            return Failure("setup", f"The init container {other['name']} ended with status {code}.")
    return None


def why_ended(kind: str, workload: Json) -> str:
    """For a workload that is over although no pod has given a verdict."""
    if failed := condition(workload, "Failed"):
        said = f"{failed.get('reason')}: {brief(failed.get('message', ''))}"
        return f"The {kind} failed ({said}), and its pods left no word of why."
    return f"The {kind} is over, but its pods and their logs are gone, so the job's outcome is unknown."


def brief(message: str) -> str:
    return " ".join(message.split())[:400].rstrip(".")
