"""Jobs and warm pods in Kueue's queues. Each test has a queue of its own."""

import pytest

import jaxtrain_nb as jt

from ..waiting import wait_for_line, wait_until
from . import programs
from .kueue import Queues
from .site import SHIPPED_RULES, rule, workload_of
from .test_waiting import BACKENDS, wait_for_reason

QUOTAS = dict.fromkeys(["small", "train", "warm"], 1) | {"flavored": 2}
DEAD_ENDS = {
    "no queue": ({"queue": "typo"}, "Check --queue and --namespace. (LocalQueue typo doesn't exist)"),
    "too large": ({"queue": "small", "nodes": 2}, "more than its whole quota. Lower --nodes"),
    "no flavor": ({"queue": "small", "gpu": 1}, "no flavor for this job. Check --gpu"),
    "no disks": ({"queue": "small", "disk": "1Gi"}, "Add `--disk 0`"),
}


@pytest.fixture(scope="module")
def queues(site, trainer, kueue_crd):
    with Queues(site.admin, QUOTAS, tolerating=["flavored"]) as made:
        yield made


def test_a_job_that_no_queue_can_admit_fails_with_the_reason_and_leaves_nothing(site, start, queues):
    jobs = [
        (start(programs.rank, backend=backend, **options), words)
        for options, words in DEAD_ENDS.values()
        for backend in BACKENDS
    ]
    for job, words in jobs:
        with pytest.raises(jt.JobFailed) as failed:
            job.wait(120)
        assert words in str(failed.value)
    wait_until(lambda: not any(site.leftovers(job.record.id) for job, _ in jobs))


def test_a_train_job_starts_once_it_is_admitted_and_says_why_it_waits_again(site, start, queues):
    job = start(programs.sleep, backend="kubeflow", queue="train", grace=100)
    wait_for_line(job, "asleep")
    assert "get the runtime's 30 s to save" in job.state().warnings[0]
    copied = start(programs.rank, backend="kubeflow", context=site.copier, queue="train", grace=100)
    queues.preempt(job.record.id)
    wait_for_reason(
        job, "Queued in train again", "Preempted to accommodate", "until other jobs free its quota"
    )
    queues.preempt(job.record.id, deactivate=True)
    wait_for_reason(job, "Kueue has deactivated the job", f"spec.active of the Workload job-{job.record.id}")
    assert job.status == "queued"
    job.cancel()
    assert job.status == "cancelled"
    wait_until(lambda: not site.leftovers(job.record.id))
    assert copied.result() == 0
    assert "grace period" not in str(copied.state().warnings)
    assert site.pods(copied)[0]["spec"]["terminationGracePeriodSeconds"] == 110


def test_warm_pods_run_their_job_again_after_a_preemption_and_give_way_when_idle(site, start, queues, volume):
    folder, claim = volume
    warm = {"queue": "warm", "keep_warm": "1h", "volume": [claim]}
    first = start(programs.rank, **warm).wait()
    job = start(programs.sleep_until, (str(folder / "preempted"),), **warm)
    pool = workload_of(job)
    assert pool == workload_of(first)
    wait_for_line(job, "asleep")
    queues.preempt(pool)
    wait_until(lambda: job.status == "queued")
    queues.release(pool)
    wait_for_line(job, "asleep", ranks=2)
    (folder / "preempted").touch()
    assert (job.result(), job.state().attempt) == (1, 2)

    queues.admit_a_colleague("warm")
    assert not site.holds_compute(job)


def test_tolerations_that_kueue_replaced_are_put_back_or_named(site, start, queues, own_cluster):
    """The tainted node is only a record, so a pod is placed there but never starts."""
    name = f"{site.namespace}-tainted"
    spec = {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}
    site.create_outside("/api/v1/nodes", {"metadata": {"name": name, "labels": {"pool": name}}, "spec": spec})
    ready = {"allocatable": {"pods": "9"}, "conditions": [{"type": "Ready", "status": "True"}]}
    site.admin.send("PATCH", f"/api/v1/nodes/{name}/status", {"status": ready})
    options = {"backend": "kubeflow", "queue": "flavored", "node_selector": {"pool": name}}
    options["toleration"] = ["reserved", "node.kubernetes.io/not-ready"]
    patcher = site.user([*SHIPPED_RULES, rule("", "pods", "patch")])
    told, mended = (start(programs.rank, context=user, **options) for user in (site.member, patcher))
    try:
        wait_for_reason(told, "Kueue has replaced the job's tolerations (reserved", "--backend kubernetes")
        wait_until(lambda: [pod["spec"].get("nodeName") for pod in site.pods(mended)] == [name])
    finally:
        site.admin.delete(f"/api/v1/nodes/{name}")


def test_idle_pods_make_room_for_their_owners_next_job(site, start):
    first = start(programs.rank, keep_warm="1h").wait()
    job = start(programs.rank, memory="900Ti")
    (warning,) = wait_until(lambda: [each for each in job.state().warnings if workload_of(first) in each])
    assert warning == f"Your idle warm pods {workload_of(first)} were stopped, to make room."
    wait_until(lambda: not site.holds_compute(first))
    job.cancel()
