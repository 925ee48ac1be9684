"""A sweep of short trials, in turns with the same calls in a warm process pool, and on Ray Tune.

Ray's own start is not timed, and nor is the first start of our warm parent or of the pool.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jaxtrain_nb as jt

from .measuring import Row, timed

TRIALS, SECONDS, ROUNDS, PARALLEL = 24, 2.0, 3, 2


def trial(rate: float, steps: int) -> float:
    """A fixed amount of training, so that any CPU time that a tool takes shows."""
    import jax
    import numpy as np

    x = np.random.default_rng(0).normal(size=(256, 128)).astype(np.float32)

    @jax.jit
    def step(w: jax.Array) -> tuple[jax.Array, jax.Array]:
        loss, gradient = jax.value_and_grad(lambda w: ((jax.numpy.tanh(x @ w) - x) ** 2).mean())(w)
        return w - rate * gradient, loss

    w = np.zeros((128, 128), np.float32)
    for _ in range(steps):
        w, loss = step(w)
    return float(loss)


def _ours(rates: list[float], steps: int) -> list[float]:
    sweep = jt.sweep(trial, {"rate": rates}, PARALLEL, kwargs={"steps": steps})
    return [job.result() for job in sweep.wait().jobs]


def _pool(pool: ProcessPoolExecutor, rates: list[float], steps: int) -> list[float]:
    return list(pool.map(partial(trial, steps=steps), rates))


def _tune(rates: list[float], steps: int) -> list[float]:
    from ray import tune

    results = tune.Tuner(
        lambda config: {"loss": trial(config["rate"], steps)},
        param_space={"rate": tune.grid_search(rates)},
        tune_config=tune.TuneConfig(max_concurrent_trials=PARALLEL),
        run_config=tune.RunConfig(storage_path=tempfile.mkdtemp(dir=os.environ["RAY_TMPDIR"]), verbose=0),
    ).fit()
    return [each.metrics["loss"] for each in sorted(results, key=lambda each: each.config["rate"])]


def _samples(trials: int, seconds: float, rounds: int) -> dict[str, list[float]]:
    import ray

    ray.init(address="auto")
    seen: dict[str, list[float]] = defaultdict(list)
    with ProcessPoolExecutor(PARALLEL, multiprocessing.get_context("spawn")) as pool:
        tools = {"pool": partial(_pool, pool), "ours": _ours, "tune": _tune}
        for tool in tools.values():
            tool([0.5] * PARALLEL, 1)
        steps = 500
        for _ in range(2):
            steps = max(1, round(steps * seconds / timed(partial(_pool, pool, [0.5] * PARALLEL, steps))))
        for number in range(rounds):
            # The rate is compiled in, so new ones keep our compilation cache from helping.
            rates, losses = [1 + number + index / trials for index in range(trials)], {}
            for name, tool in tools.items():
                seen[name].append(timed(lambda: losses.update({name: tool(rates, steps)})))  # noqa: B023
                assert all(abs(a - b) < 1e-4 for a, b in zip(losses[name], losses["pool"], strict=True))
    return seen


def measure(trials: int = TRIALS, seconds: float = SECONDS, rounds: int = ROUNDS) -> Iterator[Row]:
    command = ["tests/ray/with-ray.sh", sys.executable, "-m", __name__, json.dumps([trials, seconds, rounds])]
    seen = json.loads(
        next(line for line in subprocess.check_output(command).splitlines() if line[:7] == b'{"pool"')
    )
    yield Row(f"{trials} trials, {PARALLEL} at a time, in a warm process pool", seen["pool"])
    yield Row("... with jt.sweep", seen["ours"], "s", seen["pool"], "the pool", at_most=1.2)
    yield Row("... with Ray Tune", seen["tune"], "s", seen["ours"], "jt.sweep", at_least=1)


if __name__ == "__main__":
    print(json.dumps(_samples(*json.loads(sys.argv[1]))))
