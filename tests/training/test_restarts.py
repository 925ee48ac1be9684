"""Real jobs that are killed or told to stop, and carry on."""

import os
import signal

import numpy as np
import pytest

import jaxtrain_nb as jt

from . import faults, programs


@pytest.fixture(scope="module")
def expected(submit):
    return faults.undisturbed()


@pytest.mark.parametrize("seed", [0, 1])
def test_a_killed_run_ends_with_the_same_bits(expected, seed):
    faults.run_round(seed, expected)


def test_sigterm_saves_at_one_step_and_named_storage_outlives_the_job(submit, tmp_path):
    never = 10**9
    job = submit(programs.train, never, never, 0.01, nodes=2, storage=str(tmp_path))
    faults.wait_until(lambda: (job.state().step or 0) >= 5, job)
    os.kill(job.state().ranks[1].pid, signal.SIGTERM)
    with pytest.raises((jt.JobFailed, jt.JobCancelled), match="SIGTERM"):
        job.result()
    last_steps = [job.metrics(rank)[-1]["step"] for rank in range(2)]
    job.delete()

    step, state = jt.load_checkpoint(tmp_path)
    assert last_steps == [step, step]
    weights = np.concatenate([layer.ravel() for layer in state["weights"]])
    np.testing.assert_allclose(weights, programs.train(step)["weights"], rtol=1e-3, atol=1e-4)
