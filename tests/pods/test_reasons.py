"""States that the one-node, cgroup v1 test cluster cannot produce, in the shapes that the API gives them."""

import time

import pytest

from jaxtrain_nb.backends.pods.watching import kueue, reasons
from jaxtrain_nb.backends.pods.workloads import Pod


def pod(age=0, **status):
    return Pod("name", "uid", 1, time.time() - age, None, status)


def disruption(reason):
    return [{"type": "DisruptionTarget", "status": "True", "reason": reason, "message": "Because."}]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ({"conditions": disruption("DeletionByTaintManager")}, "was lost with its node (Because)"),
        ({"conditions": disruption("PreemptionByScheduler")}, "was evicted for a pod of higher priority"),
        (
            {"phase": "Failed", "reason": "Evicted", "message": "Low on memory."},
            "was evicted (Low on memory)",
        ),
        (
            {"phase": "Failed", "reason": "OutOfcpu", "message": "Full"},
            "was turned away by its node (OutOfcpu",
        ),
    ],
)
def test_a_disruption_is_named(status, words):
    assert pod(**status).disrupted
    assert reasons.why_disrupted(pod(**status)).message.startswith(words)


def test_a_whole_container_that_is_killed_for_memory_may_be_retried():
    loss = reasons.why_terminated({"reason": "OOMKilled", "exitCode": 137}, [])
    assert (loss.cause, loss.fatal) == ("memory", False)
    assert "--memory" in loss.message


def test_an_image_that_stays_unpullable_is_given_up():
    container = {"name": "node", "image": "typo", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    waits = [reasons.why_waiting([pod(age, containerStatuses=[container])], 2, []) for age in (60, 700)]
    assert [wait.hopeless for wait in waits] == [False, True]


def test_a_full_disk_is_not_blamed_on_bad_luck():
    said = "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi."
    message = reasons.why_disrupted(pod(phase="Failed", reason="Evicted", message=said)).message
    assert "--disk" in message
    assert "--retries" not in message


def test_pods_that_openshift_refuses_are_given_up():
    said = 'pods "a-0-" is forbidden: unable to validate against any security context constraint: [...]'
    wait = reasons.why_waiting([], 1, [{"reason": "FailedCreate", "message": said, "involvedObject": {}}])
    assert wait.hopeless
    assert "--run-as-user any" in wait.reason


def test_a_sidecar_that_cannot_start_is_named():
    sidecar = {"name": "driver", "state": {"waiting": {"reason": "ImagePullBackOff", "message": "No."}}}
    wait = reasons.why_waiting([pod(initContainerStatuses=[sidecar])], 2, [])
    assert "its container driver does not start (ImagePullBackOff: No)" in wait.reason


@pytest.mark.parametrize(
    ("reason", "message", "words", "hopeless"),
    [
        ("Misconfigured", "LocalQueue a doesn't exist", "Check --queue", True),
        ("ExceedsMaxQuota", "", "more than its whole quota", True),
        ("NoMatchingFlavor", "", "no flavor", True),
        ("WaitingForQuota", "", "until other jobs free its quota", False),
        ("Pending", "(9) > maximum capacity (8), insufficient unused quota for cpu", "free its quota", False),
        ("Deactivated", "", "has deactivated", False),
        ("Suspended", "LocalQueue a is stopped", "(LocalQueue a is stopped)", False),
    ],
)
def test_kueues_reasons_are_told_apart(reason, message, words, hopeless):
    """The stand-in for Kueue gives only the coarse reasons of releases before 0.20."""
    job = {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "a"}}}
    refusal = {"type": "QuotaReserved", "status": "False", "reason": reason, "message": message}
    entry = {"metadata": {"name": "job-a"}, "spec": {}, "status": {"conditions": [refusal]}}
    wait = kueue.why_suspended(job, kueue.Admission(entry), has_run=False)
    assert words in wait.reason
    assert (wait.queued, wait.hopeless) == (True, hopeless)
    assert not kueue.why_suspended(job, kueue.Admission(entry), has_run=True).hopeless


def test_a_deleted_pod_on_a_dead_node_is_given_up():
    running = {"containerStatuses": [{"name": "node", "state": {"running": {}}}]}
    assert not Pod("name", "uid", 0, 0, time.time() + 30, running).over
    assert Pod("name", "uid", 0, 0, time.time() - 60, running).over
