"""What `jt.report` and `jt.batches` cost inside a job."""

import time
from collections.abc import Iterator

import jaxtrain_nb as jt

from .measuring import ROUNDS, Row


def _report_microseconds() -> list[float]:
    import jax

    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, y: jax.numpy.tanh(y @ x), x).sum())
    samples, square = [], jax.numpy.ones((512, 512))
    for _ in range(ROUNDS):
        loss = slow(square)
        began = time.perf_counter()
        for step in range(1000):
            jt.report(step, loss=loss, rate=0.1)
        samples.append((time.perf_counter() - began) * 1000)
        assert not loss.is_ready(), "jt.report waited for the device"
        loss.block_until_ready()
    return samples


def _batches_per_second() -> dict[str, list[float]]:
    import jax
    import numpy as np
    from jax.experimental import multihost_utils

    data = np.random.default_rng(0).random((51_200, 784), np.float32)
    sharding = jax.NamedSharding(jt.mesh(), jax.P("data"))
    first = jax.process_index() * 256

    def plain() -> Iterator[jax.Array]:
        for epoch in range(10):
            order = np.random.default_rng(epoch).permutation(len(data))
            for start in range(first, len(data), 512):
                yield jax.make_array_from_process_local_data(sharding, data[order[start : start + 256]])

    rates: dict[str, list[float]] = {"plain": [], "ours": []}
    for _ in range(ROUNDS):
        for name, batches in (("plain", plain()), ("ours", jt.batches(data, 512, epochs=10, shuffle=True))):
            multihost_utils.sync_global_devices(name)
            began = time.perf_counter()
            count = sum(batch.block_until_ready().shape == (512, 784) for batch in batches)
            rates[name].append(count / (time.perf_counter() - began))
    return rates


def measure() -> Iterator[Row]:
    yield Row(
        "jt.report, while the device is busy", jt.submit(_report_microseconds).result(), "us", at_most=20
    )
    rates = jt.submit(_batches_per_second, nodes=2).result()
    yield Row("jt.batches, 256 x 784 a process", rates["ours"], "/s", rates["plain"], "NumPy", at_least=0.9)
