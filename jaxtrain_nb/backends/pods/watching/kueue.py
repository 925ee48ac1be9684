"""Why Kueue has not admitted a job, from the Workload that it keeps for each."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..cluster import ApiError, Cluster, Json
from ..manifests import QUEUE_LABEL
from ..workloads import Pod, condition
from .reasons import Wait, brief

GROUP = "kueue.x-k8s.io"
_VERSIONS = ("v1beta2", "v1beta1")
# Before 0.20, nearly every reason is "Pending", and only the message tells them apart.
_NO_QUEUE = re.compile(r"(Local|Cluster)Queue \S+ (doesn't exist|not found)|match ClusterQueue selector")
_TOO_LARGE = re.compile(r"> maximum capacity|insufficient quota for")
_NO_FLAVOR = re.compile(r"unavailable in ClusterQueue|untolerated taint|doesn't match node affinity")
_FULL = "insufficient unused quota"


@dataclass(frozen=True)
class Admission:
    """What Kueue shows of a job.

    `entry` is the job's Workload, if there is one yet. `status` is that of a request that was refused.
    """

    entry: Json | None = None
    status: int = 0


def entries(cluster: Cluster, **query: str) -> list[Json]:
    """The namespace's Workloads."""
    for version in _VERSIONS:
        try:
            return list(cluster.get(cluster.path("workloads", api=f"{GROUP}/{version}"), **query)["items"])
        except ApiError as error:
            if error.status != 404 or version == _VERSIONS[-1]:
                raise
    return []


def admission(cluster: Cluster, workload: Json) -> Admission:
    try:
        found = entries(cluster, labelSelector=f"{GROUP}/job-uid={workload['metadata']['uid']}")
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return Admission(status=error.status)
    return Admission(next((each for each in found if not condition(each, "Finished")), None))


def queue_of(workload: Json) -> str | None:
    queue: str | None = workload.get("metadata", {}).get("labels", {}).get(QUEUE_LABEL)
    return queue


def why_evicted(entry: Json | None) -> str:
    return brief((condition(entry, "Preempted") or condition(entry, "Evicted") or {}).get("message", ""))


def wants_quota(entry: Json) -> bool:
    refusal = condition(entry, "QuotaReserved", status="False") or {}
    full = refusal.get("reason") == "WaitingForQuota" or _FULL in refusal.get("message", "")
    return full and entry["spec"].get("active", True) and not condition(entry, "Finished")


def why_suspended(workload: Json, admission: Admission, has_run: bool) -> Wait:
    """A job that has run is never given up: its queue had room for it once."""
    if not (queue := queue_of(workload)):
        return Wait("Suspended, until someone sets spec.suspend to false.", queued=True)
    if not (entry := admission.entry):
        remark = {
            403: f"To be told why it waits, ask for the right to list workloads.{GROUP}.",
            404: "This cluster has no Kueue, so drop --queue, or set spec.suspend to false.",
        }.get(admission.status, "Another --queue may have room.")
        return Wait(f"Queued in {queue}, until Kueue admits the job. {remark}", queued=True)
    refusal = condition(entry, "QuotaReserved", status="False") or {}
    reason, message = refusal.get("reason"), refusal.get("message", "")
    said = f" ({brief(message)})" if message else ""
    evicted = why_evicted(entry)
    if not entry["spec"].get("active", True) or reason == "Deactivated":
        return Wait(
            f"Kueue has deactivated the job{f' ({evicted})' if evicted else ''}, and will not run it until "
            f"someone sets spec.active of the Workload {entry['metadata']['name']} to true. Or cancel it.",
            queued=True,
        )
    queued = f"Queued in {queue}"
    if evicted:
        queued += f" again, after Kueue stopped it ({evicted})"
    if wants_quota(entry):
        return Wait(f"{queued}, until other jobs free its quota.{said}", queued=True, crowded=True)
    if _NO_QUEUE.search(message):
        problem = "it does not exist here, or is not set up for this namespace. Check --queue and --namespace"
    elif reason == "ExceedsMaxQuota" or _TOO_LARGE.search(message):
        problem = "the job needs more than its whole quota. Lower --nodes, --cpu, --memory or --gpu"
    elif "ephemeral-storage unavailable" in message:
        problem = "it has no quota for disks. Add `--disk 0`"
    elif reason == "NoMatchingFlavor" or _NO_FLAVOR.search(message):
        problem = "it has no flavor for this job. Check --gpu, --tpu, --node-selector and --toleration"
    else:
        checks = [
            each for each in entry.get("status", {}).get("admissionChecks", ()) if each["state"] != "Ready"
        ]
        said = said or "".join(f" ({each['name']}: {brief(each.get('message', ''))})" for each in checks)
        return Wait(f"{queued}, until Kueue admits the job.{said}", queued=True)
    return Wait(
        f"The queue {queue} cannot admit the job: {problem}.{said}", queued=True, hopeless=not has_run
    )


def lost_tolerations(pod: Pod, wanted: Iterable[Json]) -> list[Json]:
    """Those that keep a TrainJob's pod from a node, since an older Kueue put a flavor's in their place."""
    unplaced = pod.condition("PodScheduled", "False") or {}
    has = [each.get("key") for each in pod.tolerations]
    return [each for each in wanted if each.get("key") not in has and "taint" in unplaced.get("message", "")]


def why_untolerated(lost: list[Json]) -> Wait:
    keys = ", ".join(each.get("key", "every taint") for each in lost)
    return Wait(
        f"The nodes that would do are tainted, and Kueue has replaced the job's tolerations ({keys}) with "
        "its flavor's. Use `--backend kubernetes`, or ask the administrator to update Kueue, or to add them "
        "to the flavor.",
        queued=True,
    )
