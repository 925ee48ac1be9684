"""Under Trainer, new pods start while the old ones are still saving. They must resume from that save."""

import pytest

from ..waiting import wait_for_line, wait_until
from . import programs


@pytest.fixture(scope="module")
def jobs(start, trainer, volume):
    folder, claim = volume

    def slow(name, **options):
        gate, storage = (str(folder / f"{name}-gate"),), str(folder / f"{name}-checkpoints")
        return start(
            programs.one_slow_step, gate, "kubeflow", volume=[claim], storage=storage, grace=200, **options
        )

    return {"suspended": slow("suspended"), "deleted": slow("deleted", nodes=2, retries=1)}


def finish_the_step_once_a_new_pod_is_ready(job, gate):
    def ready():
        waiting = any("earlier pods to save" in (event.get("reason") or "") for event in job.events())
        return waiting or list(job.logs(0)).count("from step 0") > 1

    wait_until(ready)
    gate.touch()


def test_a_replacement_waits_for_the_save_of_the_pod_that_was_deleted(site, jobs, volume):
    job = jobs["deleted"]
    wait_for_line(job, "in the slow step", ranks=2)
    site.admin.delete(site.admin.path("pods", site.pod(job, 1)))
    finish_the_step_once_a_new_pod_is_ready(job, volume[0] / "deleted-gate")
    assert job.result() == 1
    assert "its pod was deleted" in job.state().failures[0].headline


def test_a_resumed_job_waits_for_the_save_of_the_suspended_pods(site, jobs, volume):
    job = jobs["suspended"]
    wait_for_line(job, "in the slow step")
    site.suspend(job, True)
    wait_until(lambda: job.state().failures)
    site.suspend(job, False)
    finish_the_step_once_a_new_pod_is_ready(job, volume[0] / "suspended-gate")
    assert job.result() == 1
    assert (job.state().attempt, job.state().failures[0].cause) == (2, "suspended")
