"""What `jaxtrain doctor --probe` runs on each rank. It returns plain values, which any Python can read."""

import os
import socket
import statistics
import tempfile
import time
from contextlib import suppress
from typing import Any

from .blob_storage import BlobStorage
from .versions import PLUGINS, installed_versions

LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint")
LARGE_BYTES = 32 << 20
NOTEBOOK = "notebook"
# A network file system can take a moment to show one node what another wrote.
_VISIBILITY_SECONDS = 5.0


def measure(storage: str | None, name: str) -> dict[str, Any]:
    """`name` is the probe's own folder in the storage."""
    import jax

    with tempfile.TemporaryDirectory() as cache:
        return {
            "host": socket.gethostname(),
            "versions": installed_versions([*LIBRARIES, *PLUGINS]),
            "devices": [device.device_kind for device in jax.local_devices()],
            "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
            "small": _seconds_to_sum(4, rounds=21),
            "large": _seconds_to_sum(LARGE_BYTES, rounds=3),
            **(_try_storage(BlobStorage(storage, name, cache)) if storage else {}),
        }


def _seconds_to_sum(size: int, rounds: int) -> float:
    """The median time of an all-reduce to which each device brings that many bytes."""
    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    mesh, count = Mesh(np.array(jax.devices()), ("all",)), jax.device_count()
    row = np.ones((1, size // 4), np.float32)
    rows = jax.make_array_from_callback(
        (count, row.size), NamedSharding(mesh, PartitionSpec("all")), lambda _: row
    )
    add = jax.jit(lambda x: x.sum(0), out_shardings=NamedSharding(mesh, PartitionSpec()))
    if (total := np.asarray(add(rows).addressable_data(0))[0]) != count:
        raise RuntimeError(f"The sum of a one from each of {count} devices came to {total}.")
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        add(rows).block_until_ready()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def _try_storage(storage: BlobStorage) -> dict[str, Any]:
    """Every rank leaves a file, and looks for those of the others and of the notebook."""
    import jax

    from ..training.agreement import gather

    problem = None
    try:
        storage.put(str(jax.process_index()), [b"here"])
    except OSError as error:
        problem = str(error)
    problems = gather("the probe", problem)
    deadline = time.monotonic() + _VISIBILITY_SECONDS
    writers = [] if problem else [rank for rank, theirs in enumerate(problems) if not theirs]
    while (
        unseen := [rank for rank in writers if not _has(storage, str(rank))]
    ) and time.monotonic() < deadline:
        time.sleep(0.2)
    found = {"unwritable": problem, "unseen": unseen, "notebook": not problem and _has(storage, NOTEBOOK)}
    gather("the probe", None)
    if not problem:
        with suppress(OSError):  # Another rank has removed it.
            storage.remove()
    return found


def _has(storage: BlobStorage, name: str) -> bool:
    with suppress(OSError):  # A file that cannot be read counts as missing.
        return bool(b"".join(storage.get(name)))
    return False
