"""Jobs, warm pods and sessions in Kueue's queues. Each test has a queue of its own."""

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.pods.watching import idle_pods

from ..waiting import wait_for_line, wait_until
from . import programs
from .kueue import Queues
from .site import workload_of
from .test_waiting import BACKENDS, wait_for_reason

QUOTAS = dict.fromkeys(["small", "train", "warm", "session"], 1)
DEAD_ENDS = {
    "no queue": ({"queue": "typo"}, "Check --queue and --namespace. (LocalQueue typo doesn't exist)"),
    "too large": ({"queue": "small", "nodes": 2}, "more than its whole quota. Lower --nodes"),
    "no flavor": ({"queue": "small", "gpu": 1}, "no flavor for this job. Check --gpu"),
    "no disks": ({"queue": "small", "disk": "1Gi"}, "Add `--disk 0`"),
}


@pytest.fixture(scope="module")
def queues(site, trainer, kueue_crd):
    with Queues(site.admin, QUOTAS) as made, pytest.MonkeyPatch.context() as patch:
        patch.setattr(idle_pods, "PACE", 0.5)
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

    # Nothing of ours watches this one, as if it were a colleague's.
    pod = {"restartPolicy": "Never", "containers": [{"name": "other", "image": "localhost/absent:1"}]}
    body = {
        "metadata": {"name": "colleague", "labels": {"kueue.x-k8s.io/queue-name": "warm"}},
        "spec": {"suspend": True, "template": {"spec": pod}},
    }
    path = site.admin.path("jobs", api="batch/v1")
    site.admin.create(path, body)
    wait_until(lambda: not site.admin.get(f"{path}/colleague")["spec"]["suspend"])
    assert not site.holds_compute(job)
    site.admin.delete(f"{path}/colleague")


def test_a_preempted_session_ends_with_the_cause_and_is_not_started_again(site, queues):
    session = jt.session("preempted", queue="session", **site.options("kubernetes"))
    assert session.submit(programs.speak).result() == 0
    ranks = jt.attach("preempted")
    assert "from a cell" in site.log(site.pod(ranks, 0)).splitlines()
    waiting = jt.submit(programs.rank, queue="session", **site.options("kubernetes"))
    wait_for_reason(waiting, "until other jobs free its quota", "sessions hold pods too: preempted.")
    waiting.delete()

    cell = session.submit(programs.sleep)
    wait_for_line(cell, "asleep")
    queues.preempt(ranks.record.id)
    with pytest.raises(
        jt.JobFailed, match=r"has ended: The session was suspended \(Preempted to accommodate"
    ):
        cell.wait(120)
    wait_until(lambda: not site.leftovers(ranks.record.id))


def test_idle_pods_make_room_for_their_owners_next_job(site, start):
    first = start(programs.rank, keep_warm="1h").wait()
    job = start(programs.rank, memory="900Ti")
    (warning,) = wait_until(lambda: [each for each in job.state().warnings if workload_of(first) in each])
    assert warning == f"Your idle warm pods {workload_of(first)} were stopped, to make room."
    wait_until(lambda: not site.holds_compute(first))
    job.cancel()
