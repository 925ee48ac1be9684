"""Real jobs that are killed or told to stop, and carry on."""

import os
import signal

import numpy as np
import pytest

import jaxtrain_nb as jt

from . import faults, programs


@pytest.fixture(scope="module")
def expected():
    return faults.undisturbed()


@pytest.mark.parametrize("seed", [0, 1])
def test_a_killed_run_ends_with_the_same_bits(expected, seed):
    faults.run_round(seed, expected)


def test_sigterm_saves_at_one_step_and_named_storage_outlives_the_job(submit, tmp_path):
    never = 10**9
    job = submit(programs.train, never, never, 0.01, nodes=2, storage=str(tmp_path), retries=1, grace="4m")
    for attempt, rank in (1, 1), (2, 0):
        faults.wait_until(lambda: has_reported(job, attempt), job)  # noqa: B023
        os.kill(job.state().ranks[rank].pid, signal.SIGTERM)
    with pytest.raises((jt.JobFailed, jt.JobCancelled), match="SIGTERM"):
        job.result()
    steps = [[row["step"] for row in job.metrics(rank)] for rank in range(2)]
    events = [(event["action"], event["step"]) for event in job.events() if event["kind"] == "checkpoint"]
    job.delete()

    step, state = jt.load_checkpoint(tmp_path)
    assert steps == [list(range(1, step + 1))] * 2
    first, last = sorted(at for action, at in events if action == "saved")
    assert (last, {at for action, at in events if action == "restored"}) == (step, {first})
    weights = np.concatenate([layer.ravel() for layer in state["weights"]])
    np.testing.assert_allclose(weights, programs.train(step)["weights"], rtol=1e-2, atol=1e-3)


def has_reported(job, attempt):
    """Whether this attempt has got past the step that it resumed from."""
    state = job.state()
    resumed = [e["step"] for e in job.events() if e["kind"] == "checkpoint" and e["action"] == "restored"]
    return state.attempt == attempt and len(resumed) >= attempt - 1 and (state.step or 0) > max([5, *resumed])
