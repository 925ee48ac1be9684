"""Real jobs that are killed or told to stop, and carry on."""

import os
import signal
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.training import context, integrity, stall_excuses

from . import faults, programs, resumed_runs


@pytest.fixture(scope="module")
def expected():
    return faults.undisturbed()


@pytest.mark.parametrize("seed", [0, 1])
def test_a_killed_run_ends_with_the_same_bits(expected, seed):
    faults.run_round(seed, expected)


def test_a_run_with_every_kind_of_randomness_is_killed_again_and_again(tmp_path):
    trackers = [f"tensorboard:{tmp_path}"]
    kills = resumed_runs.run_job(0, 3, resumed_runs.undisturbed(trackers), trackers)
    assert len(kills) == 3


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


def test_a_rank_that_freezes_in_a_save_is_a_stall_and_the_retry_loses_no_metric(submit):
    def train():
        attempt, rank = context.current().attempt, jax.process_index()
        jt.report(parameters=3)
        start, state = jt.restore(jt.shard(np.zeros(2)))
        for step in range(start + 1, 11):
            state = state + 1
            jt.report(loss=1 / step)
            stall_excuses.QUIET_SECONDS = 0.5 if (attempt, step) == (1, 6) else 60
            if (attempt, step, rank) == (1, 6, 1):
                (damaged, *_) = Path(context.current().storage).glob("jt-step-*4/ocdbt.process_1/d/*")
                damaged.write_bytes(damaged.read_bytes()[::-1])
                integrity.digests = lambda *_: time.sleep(600)
            jt.save(step, state, every=2, wait=True)
        return start, float(state.sum())

    job = submit(train, nodes=2, retries=1, stall_timeout="5s", timeout="4m")
    assert job.result() == (2, 20)
    assert "past --stall-timeout" in job.state().failures[0].headline
    (warning,) = job.state().warnings
    assert "Step 2 is used instead" in warning
    for rank in range(2):
        points = [(row["step"], row["loss"]) for row in job.metrics(rank) if "loss" in row]
        assert points == [(step, 1 / step) for step in range(1, 11)]
    assert job.state().series("loss")[0].overall().count == 10
