"""States that the one-node, cgroup v1 test cluster cannot produce, in the shapes that the API gives them."""

import time

import pytest

from jaxtrain_nb.backends.pods.watching import reasons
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


def test_a_deleted_pod_on_a_dead_node_is_given_up():
    running = {"containerStatuses": [{"name": "node", "state": {"running": {}}}]}
    assert not Pod("name", "uid", 0, 0, time.time() + 30, running).over
    assert Pod("name", "uid", 0, 0, time.time() - 60, running).over
