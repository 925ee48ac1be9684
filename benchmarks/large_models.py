"""A model over four ranks: what each holds, its peak memory, and the speed of the same work by hand.

The weights are random, since neither speed nor memory depends on their values.
"""

import re
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental.multihost_utils import sync_global_devices
from safetensors import safe_open
from safetensors.numpy import save_file

import jaxtrain_nb as jt

from .measuring import ROUNDS, Row

RANKS = 4
OPTIMIZER = optax.adam(1e-3)


def write_model(path: str, width: int, layers: int) -> None:
    draw = np.random.default_rng(0)
    tensors = {"embedding": draw.random((8 * width, width), np.float32)}
    for n in range(layers):
        tensors[f"{n}.up"] = draw.random((width, 2 * width), np.float32) / width
        tensors[f"{n}.down"] = draw.random((2 * width, width), np.float32) / width
        tensors[f"{n}.scale"] = np.ones(width, np.float32)
    save_file(tensors, path)


def step(state: Any, tokens: Any) -> Any:
    def loss(weights: Any) -> Any:
        x = weights["embedding"][tokens]
        for n in range(len(weights) // 3):
            x += jnp.tanh(x @ weights[f"{n}.up"]) @ weights[f"{n}.down"] * weights[f"{n}.scale"]
        return (x * x).mean()

    weights, moments = state
    updates, moments = OPTIMIZER.update(jax.grad(loss)(weights), moments)
    return optax.apply_updates(weights, updates), moments


def build(weights: Any) -> Any:
    return weights, OPTIMIZER.init(weights)


def by_rows(mesh: Any, array: Any) -> Any:
    return jax.NamedSharding(mesh, jax.P("data") if len(array.shape) == 2 else jax.P())


def load_by_hand(path: str, mesh: Any) -> Any:
    """Each rank's rows through `safetensors` and `device_put`."""
    weights = {}
    with safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118 (it is no dict)
            tensor = file.get_slice(name)
            shape = tuple(tensor.get_shape())
            sharding = by_rows(mesh, jax.ShapeDtypeStruct(shape, np.float32))
            places = sharding.addressable_devices_indices_map(shape)
            parts = [jax.device_put(tensor[index], device) for device, index in places.items()]
            weights[name] = jax.make_array_from_single_device_arrays(shape, sharding, parts)
    return weights


def seconds(action: Callable[[], Any]) -> float:
    sync_global_devices("start")
    began = time.perf_counter()
    jax.block_until_ready(action())
    sync_global_devices("end")
    return time.perf_counter() - began


def speeds(path: str, steps: int, rounds: int) -> dict[str, list[float]]:
    mesh = jt.mesh()
    tokens = jt.shard(np.arange(16 * 16).reshape(16, 16))
    weights = load_by_hand(path, mesh)
    shardings = jax.tree.map(partial(by_rows, mesh), jax.eval_shape(build, weights))
    states = {
        "by hand": jax.jit(build, out_shardings=shardings)(weights),
        "ours": jt.shard_model(build, jt.load_weights(path)),
    }
    jitted = {
        "by hand": jax.jit(step, donate_argnums=0, out_shardings=shardings),
        "ours": jax.jit(step, donate_argnums=0),
    }
    loaders = {"by hand": partial(load_by_hand, path, mesh), "ours": partial(jt.load_weights, path)}

    def train(way: str) -> Any:
        for _ in range(steps):
            states[way] = jitted[way](states[way], tokens)
        return states[way]

    found: dict[str, list[float]] = {f"{what} {way}": [] for what in ("step", "load") for way in states}
    for _ in range(1 + rounds):
        for way in states:
            found[f"step {way}"].append(seconds(partial(train, way)) / steps)
            found[f"load {way}"].append(seconds(loaders[way]))
    return {name: samples[1:] for name, samples in found.items()}


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def growth(action: Callable[[], Any]) -> tuple[Any, int]:
    """The action's result, and by how many bytes this process's memory peaked above where it began."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident("VmRSS")
    result = jax.block_until_ready(action())
    return result, resident("VmHWM") - before


def held(tree: Any) -> int:
    return sum(leaf.addressable_data(0).nbytes for leaf in jax.tree.leaves(tree))


def memory(path: str, warm_up: str) -> dict[str, float]:
    jt.save_weights(jt.shard_model(build, jt.load_weights(warm_up))[0], f"{warm_up}.saved")
    weights, loading = growth(partial(jt.load_weights, path))
    state, building = growth(partial(jt.shard_model, build, weights))
    _, saving = growth(partial(jt.save_weights, weights, f"{path}.saved"))
    sizes = [each.nbytes for each in weights.values()]
    whole = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
    return {
        "share": held(state) / whole,
        "loading": loading / (held(weights) + max(sizes)),
        "building": building / whole,
        "saving": saving / sum(sizes),
    }


def measure(width: int = 1024, layers: int = 6, steps: int = 2, rounds: int = ROUNDS) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        tiny, usual, large = (f"{folder}/{name}.safetensors" for name in ("tiny", "usual", "large"))
        write_model(tiny, 32, 1)
        write_model(usual, width, layers)
        write_model(large, width, 10 * (layers + 2) - 2)  # The embedding weighs as much as two layers.
        for path in usual, large:
            job = jt.submit(memory, (path, tiny), nodes=RANKS, backend="local")
            worst = {name: [max(job.result(rank)[name] for rank in range(RANKS))] for name in job.result()}
            size = f"{Path(path).stat().st_size / 1e6:.0f} MB"
            yield Row(f"{size}: a rank's share", worst["share"], "of model and optimiser", at_most=0.3)
            yield Row(f"{size}: peak in loading", worst["loading"], "of share + largest tensor", at_most=1)
            yield Row(f"{size}: peak in building", worst["building"], "of model and optimiser")
            yield Row(f"{size}: peak in saving", worst["saving"], "of the model")
        found = jt.submit(speeds, (usual, steps, rounds), nodes=RANKS, backend="local").result()
    yield Row("A step of FSDP", found["step ours"], "s", found["step by hand"], "by hand", at_most=1.05)
    yield Row("Loading", found["load ours"], "s", found["load by hand"], "by hand", at_most=1)
