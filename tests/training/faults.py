"""One round of the fault test, for the suite and for `scripts/fault_rounds.py`."""

import os
import random
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import jaxtrain_nb as jt

from . import programs

NODES, STEPS, EVERY, PAUSE, BALLAST = 2, 40, 8, 0.03, 100_000


@dataclass(frozen=True)
class Round:
    rank: int
    cut_a_save: bool
    resumed_from: int


def wait_until(condition, job, seconds=180):
    deadline = time.monotonic() + seconds
    for count in range(10**9):
        if condition():
            return
        assert count % 100 or not job.status.finished, f"The job ended early: {job.events()}"
        assert time.monotonic() < deadline, "The job did not get there in time."
        time.sleep(0.002)


def steps_in(storage):
    """The steps whose checkpoints have been begun, and those of them that are whole."""
    folders = {int(path.name[8:16]): path for path in Path(storage).glob("jt-step-*")}
    return set(folders), {step for step, path in folders.items() if (path / "jaxtrain.json").exists()}


def undisturbed(**options):
    """The result of a run that neither saves nor is killed."""
    job = jt.submit(programs.train, (STEPS, None, 0, BALLAST), backend="local", nodes=NODES, **options)
    try:
        return [job.result(rank) for rank in range(NODES)], losses(job)
    finally:
        job.delete()


def losses(job):
    return [[(row["step"], row["loss"]) for row in job.metrics(rank)] for rank in range(NODES)]


def run_round(seed, expected, **options):
    """Kill one rank and check the outcome. Odd seeds aim at a save, even ones at any moment."""
    draw = random.Random(seed)
    rank = draw.randrange(NODES)
    arguments = (STEPS, EVERY, PAUSE, BALLAST)
    job = jt.submit(
        programs.train_until_killed, arguments, backend="local", nodes=NODES, retries=1, **options
    )
    try:
        wait_until(lambda: job.state().ranks[rank].pid, job)
        pid = job.state().ranks[rank].pid
        if seed % 2:
            step = EVERY * draw.randint(1, STEPS // EVERY)
            wait_until(lambda: max(steps_in(job.storage)[0], default=0) >= step, job)
            time.sleep(draw.uniform(0, 0.1))
        else:
            step = draw.randrange(STEPS)
            wait_until(lambda: (job.state().step or 0) >= step, job)
            time.sleep(draw.uniform(0, 0.3))
        os.kill(pid, signal.SIGKILL)
        begun, whole = steps_in(job.storage)

        results, curves = expected
        for number, wanted in enumerate(results):
            found = job.result(number)
            np.testing.assert_array_equal(found["weights"].view(np.uint32), wanted["weights"].view(np.uint32))
            assert found["ballast"] == wanted["ballast"]
            assert found["start"] >= max(whole, default=0), "A whole checkpoint went unused."
        assert job.state().attempt == 2
        assert losses(job) == curves
        assert sorted(os.listdir(job.storage))[-1] == f"jt-step-{STEPS:08d}"
        assert steps_in(job.storage)[0] == steps_in(job.storage)[1], "A leftover was not cleaned up."
        return Round(rank, max(begun, default=0) > found["start"], found["start"])
    finally:
        job.delete()
