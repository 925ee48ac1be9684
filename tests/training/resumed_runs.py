"""A run with every kind of randomness, killed at random moments, must equal the undisturbed run.

A round is one kill. Several rounds share a job, since a run must also survive being resumed many times.
`python -m tests.training.resumed_runs 200` runs many, in namespaces of its own.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter

import numpy as np

import jaxtrain_nb as jt

from ..experiments.reading import scalars
from .faults import steps_in, wait_until
from .random_run import NODES, STEPS, train

PAUSE, KILLS_IN_A_JOB = 0.03, 10


def outcome(job, trackers):
    weights = [job.result(rank) for rank in range(NODES)]
    step, saved = jt.load_checkpoint(job)
    return {
        "weights": weights,
        "last checkpoint": (step, [each.tobytes() for each in saved["shared"]["weights"]]),
        "metrics": [[{**row, "time": 0} for row in job.metrics(rank)] for rank in range(NODES)],
        "warnings": job.state().warnings,
        **{to.partition(":")[0]: exported(job, to) for to in trackers},
    }


def exported(job, to):
    place = job.export(to)
    if to.startswith("tensorboard"):
        return scalars(place)
    import mlflow

    client = mlflow.MlflowClient(to.removeprefix("mlflow:"))
    histories = {name: client.get_metric_history(place, name) for name in client.get_run(place).data.metrics}
    return {name: sorted((each.step, each.value) for each in points) for name, points in histories.items()}


def undisturbed(trackers):
    job = jt.submit(train, (0, 0), backend="local", nodes=NODES)
    try:
        found = outcome(job, trackers)
    finally:
        job.delete()
    assert found["last checkpoint"] == (STEPS, found["weights"][0])
    assert len(found["tensorboard"]["rank-1/drawn"]) == len(found["metrics"][1]) == STEPS
    return found


def run_job(seed, kills, expected, trackers):
    """Returns, for each kill, whether it cut a save short."""
    draw = random.Random(seed)
    job = jt.submit(train, (kills, PAUSE), backend="local", nodes=NODES, retries=kills, track=trackers)
    try:
        steps = sorted(draw.randint(0, STEPS) for _ in range(kills))
        cut = [kill(job, attempt, step, draw) for attempt, step in enumerate(steps, 1)]
        found = outcome(job, trackers)
        for name in expected:
            np.testing.assert_equal(
                found[name], expected[name], err_msg=f"{name}, seed {seed}: {found['warnings']}"
            )
        assert job.state().attempt == kills + 1
        return cut
    finally:
        job.delete()


def kill(job, attempt, step, draw):
    """Half of the kills aim at the first save from that step on."""
    rank, aims_at_a_save, delay = draw.randrange(NODES), draw.random() < 0.5, draw.random()

    def has_begun():
        ranks = job.state().ranks
        return all(each.attempt == attempt and each.pid for each in ranks)

    def is_there():
        begun, whole = steps_in(job.storage)
        if STEPS in whole:
            return True
        if aims_at_a_save:
            return max(begun - whole, default=-1) >= step and job.state().step is not None
        return (job.state().step or 0) >= step - 1

    wait_until(has_begun, job)
    wait_until(is_there, job)
    time.sleep(delay * (0.05 if aims_at_a_save else 0.2))
    os.kill(job.state().ranks[rank].pid, signal.SIGKILL)
    begun, whole = steps_in(job.storage)
    return max(begun, default=0) > max(whole, default=0)


def main(rounds):
    if os.getpid() != 1:
        namespaces = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"]
        command = [*namespaces, "--kill-child", sys.executable, "-m", __spec__.name, str(rounds)]
        with tempfile.TemporaryDirectory() as home:
            quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
            return subprocess.call(command, env={**os.environ, **quiet, "JAXTRAIN_HOME": home})
    home, counts = os.environ["JAXTRAIN_HOME"], Counter()
    trackers = [f"tensorboard:{home}/runs", f"mlflow:sqlite:///{home}/runs.db"]
    os.chdir(home)
    expected = undisturbed(trackers)
    for seed, done in enumerate(range(0, rounds, KILLS_IN_A_JOB)):
        counts.update(run_job(seed, min(KILLS_IN_A_JOB, rounds - done), expected, trackers))
        print(f"{counts.total()} rounds matched bit for bit; {counts[True]} cut a save short.", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
