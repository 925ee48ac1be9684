"""Each way for a running job to die or be interrupted, provoked for real, all at the same time."""

import os
from contextlib import chdir

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.pods.watching.pod_history import PodHistory
from jaxtrain_nb.backends.pods.watching.watcher import Watcher
from jaxtrain_nb.client import submission

from ..waiting import wait_for_line, wait_until
from . import programs
from .wheels import WHEEL, write_wheel

BACKENDS = ("kubernetes", "kubeflow")


@pytest.fixture(scope="module")
def jobs(site, start, trainer, volume, tmp_path_factory):
    folder, claim = volume
    site.create("secrets", "hub", stringData={"HUB_KEY": "hunter2hunter2", "REGION": "from the secret"})
    shared = {"volume": [claim]}
    made = {
        "memory": start(programs.eat_memory, memory="600Mi"),
        "bad pip": start(programs.rank, pip=["no-such-package==1"], env={"PIP_NO_INDEX": "1"}, nodes=2),
        "no pandas": start(programs.needs_pandas),
        "restart": start(programs.kill_the_supervisor, backend="kubeflow"),
        "evicted": start(programs.count_and_save, nodes=2, storage=str(folder / "evicted"), **shared),
    }
    for backend in BACKENDS:
        made["deleted", backend] = start(programs.sleep, backend=backend, nodes=2)
        gate = (str(folder / f"resumed-{backend}"),)
        made["suspended", backend] = start(programs.sleep_until, gate, backend, nodes=2, **shared)
    with chdir(write_wheel(tmp_path_factory.mktemp("wheel")).parent), pytest.MonkeyPatch.context() as patch:
        launch = submission._launch

        def from_an_older_notebook(capture, *arguments):
            capture.versions["jaxlib"] = "0.0.1"
            return launch(capture, *arguments)

        patch.setattr(submission, "_launch", from_an_older_notebook)
        settings = {"pip": [f"./{WHEEL}"], "include": [WHEEL], "secret": ["hub"], "env": {"REGION": "ours"}}
        made["pip"] = start(programs.surroundings, backend="kubeflow", nodes=2, **settings)
    return made


def first_line(job):
    with pytest.raises(jt.JobFailed) as failed:
        job.wait(240)
    return str(failed.value).splitlines()[0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_deleted_pod_is_named_and_the_job_is_not_run_again(site, jobs, backend):
    job = jobs["deleted", backend]
    wait_for_line(job, "asleep", ranks=2)
    site.admin.delete(site.admin.path("pods", site.pod(job, 1)))
    assert "Rank 1 was stopped because its pod was deleted. With --retries" in first_line(job)
    wait_until(lambda: not site.holds_compute(job))
    assert list(job.logs(1)) == ["asleep"]


def test_a_deletion_is_named_though_the_logs_end_before_the_watch_shows_it(site, start, monkeypatch):
    on_pod = Watcher._on_pod

    def lagging(watcher, change, pod):
        if pod["metadata"].get("deletionTimestamp"):
            wait_until(lambda: len(PodHistory.of(job.feed.journal).verdicts) == 2)
        on_pod(watcher, change, pod)

    with monkeypatch.context() as patch:
        patch.setattr(Watcher, "_on_pod", lagging)
        job = start(programs.sleep, nodes=2)
        wait_for_line(job, "asleep", ranks=2)
    site.admin.delete(site.admin.path("pods", site.pod(job, 1)))
    assert "Rank 1 was stopped because its pod was deleted" in first_line(job)


def test_an_evicted_pod_makes_all_ranks_save(site, jobs):
    job = jobs["evicted"]
    wait_for_line(job, "counting", ranks=2)
    pod = site.pod(job, 0)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    site.admin.create(site.admin.path("pods", pod, "eviction"), eviction)
    assert "Rank 0 was evicted" in first_line(job)
    step = job.state().checkpoint
    assert step > 0
    assert sorted(os.listdir(job.storage))[-1] == f"jt-step-{step:08d}"


def test_running_out_of_memory_is_named(jobs):
    assert "Rank 0 ran out of memory and was killed. Raise --memory" in first_line(jobs["memory"])


def test_a_bad_requirement_carries_pips_message(site, jobs):
    job = jobs["bad pip"]
    assert "could not install no-such-package==1" in first_line(job)
    assert "No matching distribution found" in job.state().failures[0].message
    wait_until(lambda: not site.holds_compute(job))


def test_a_package_that_the_image_lacks_is_named_with_its_pip(jobs):
    assert "lacks pandas, which cannot be copied from the notebook. Add `--pip auto`" in first_line(
        jobs["no pandas"]
    )


def test_a_failed_job_fails_on_the_cluster_too_and_keeps_its_logs(site, jobs, empty_home):
    job = jobs["no pandas"]
    conditions = wait_until(lambda: site.admin.get(site.workload(job))["status"].get("conditions"))
    assert conditions[-1]["type"] in ("FailureTarget", "Failed")
    assert "lacks pandas, which cannot be copied from the notebook. Add `--pip auto`" in first_line(
        jt.attach(job.name, **site.options("kubernetes"))
    )


def test_a_container_that_kubeflow_restarts_does_not_run_the_function_again(site, jobs):
    job = jobs["restart"]
    assert "Rank 0 was lost: its container" in first_line(job)
    wait_until(lambda: not site.holds_compute(job))
    assert list(job.logs()) == ["the function runs"]


def test_pip_secrets_and_versions(jobs):
    job = jobs["pip"]
    result = job.result()
    assert result == job.result(1)
    del result["hash"]
    assert result == {
        "answer": 42,
        "user": 1000,
        "secret": "hunter2hunter2",
        "overridden": "ours",
        "home": True,
    }
    lines = list(job.logs(0))
    assert "Successfully installed tinylib-1.0" in lines
    assert "the token is ***" in lines
    assert any(event.get("phase") == "installing" for event in job.events())
    (warning,) = job.state().warnings
    assert "--pip jaxlib==0.0.1" in warning


def test_suspend_then_resume_reads_as_queued_then_running(site, jobs, volume):
    both = [jobs["suspended", backend] for backend in BACKENDS]
    for job in both:
        wait_for_line(job, "asleep", ranks=2)
        site.suspend(job, True)
    for job in both:
        wait_until(lambda job=job: job.status == "queued" and not site.holds_compute(job))
        site.suspend(job, False)
    for job in both:
        wait_for_line(job, "asleep", ranks=4)
        assert (job.status, job.state().attempt) == ("running", 2)
    for job in both:
        (volume[0] / f"resumed-{job.record.backend}").touch()
        assert job.result() == 3
        assert "The job was suspended" in job.state().failures[0].headline
