"""What `jt.save` costs the loop: a call that is not due, and a save beside Orbax's own asynchronous one."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import jaxtrain_nb as jt
from jaxtrain_nb.protocol.wording import table

from .measuring import ROUNDS, Row

_CALLS = 2000


def _idle_calls(rounds: int) -> dict[str, list[float]]:
    """Microseconds for a call, with each kind of state."""
    import jax.numpy as jnp
    import optax
    from flax import nnx
    from flax.training.train_state import TrainState

    def layers(count: int) -> dict[str, Any]:
        return {f"layer{n}": {"kernel": jnp.ones(2), "bias": jnp.ones(2)} for n in range(count)}

    model = nnx.Sequential(*(nnx.Linear(2, 2, rngs=nnx.Rngs(0)) for _ in range(16)))
    cases: dict[str, tuple[Any, int | str]] = {
        "dicts of 10 arrays": (layers(5), 10**9),
        "dicts of 100 arrays": (layers(50), 10**9),
        'dicts of 100 arrays, every="10m"': (layers(50), "10m"),
        "dicts of 1,000 arrays": (layers(500), 10**9),
        "NNX with Adam, 98 arrays": ((model, nnx.Optimizer(model, optax.adam(1), wrt=nnx.Param)), 10**9),
        "a TrainState of 1,000 arrays": (
            TrainState.create(apply_fn=None, params=layers(500), tx=optax.sgd(1)),
            10**9,
        ),
    }
    found: dict[str, list[float]] = {name: [] for name in cases}
    for name, (state, every) in cases.items():
        jt.save(1, state, every=every)
        for _ in range(rounds):
            began = time.perf_counter()
            for step in range(1, _CALLS + 1):
                jt.save(step, state, every=every)
            found[name].append((time.perf_counter() - began) / _CALLS * 1e6)
    jt.save(_CALLS, 0)  # Otherwise the job's end would save the last of those states.
    return found


def _stalls(folder: str, arrays: int, size: int, rounds: int) -> dict[str, list[float]]:
    """Seconds until the save has returned and the next step, which is donated the state, has ended."""
    import jax
    import numpy as np
    import orbax.checkpoint as ocp
    from jax.experimental import multihost_utils

    values = np.random.default_rng(0).random(size // arrays // 32 * 8, "float32")
    state = {f"array{n}": jt.shard(values) for n in range(arrays)}
    advance = jax.jit(lambda state: jax.tree.map(lambda array: array + 1, state), donate_argnums=0)
    orbax = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_zarr3=True))
    savers: dict[str, Callable[[int, Any], Any]] = {
        "ours": jt.save,
        "orbax": lambda step, state: orbax.save(f"{folder}/{step}", args=ocp.args.PyTreeSave(state)),
    }
    found: dict[str, list[float]] = {name: [] for name in savers}
    for step in range(rounds + 1):
        for name, save in savers.items():
            multihost_utils.sync_global_devices("round")
            began = time.perf_counter()
            save(step, state)
            state = jax.block_until_ready(advance(state))
            found[name].append(time.perf_counter() - began)
            orbax.wait_until_finished()
            jt.save(step, state, wait=True)  # The same step again only waits.
    return {name: seconds[1:] for name, seconds in found.items()}


def _result(function: Callable[..., Any], *args: Any, nodes: int) -> Any:
    job = jt.submit(function, args, nodes=nodes)
    try:
        return job.result()
    finally:
        job.delete()


def measure(rounds: int = ROUNDS, sizes: tuple[int, ...] = (20, 200)) -> Iterator[Row]:
    for name, samples in _result(_idle_calls, rounds, nodes=2).items():
        yield Row(f"jt.save that is not due, {name}", samples, "µs", at_most=20)
    for nodes in (1, 2):
        for megabytes in sizes:
            with tempfile.TemporaryDirectory() as folder:
                found = _result(_stalls, folder, 50, megabytes << 20, rounds, nodes=nodes)
            name = f"Stall of a save, {megabytes} MB in 50 arrays, --nodes {nodes}"
            yield Row(name, found["ours"], "s", found["orbax"], "Orbax", at_most=1)


if __name__ == "__main__":  # A trial at a tiny size.
    sys.stdout.write(table([row.cells() for row in measure(3, (2,))]) + "\n")
