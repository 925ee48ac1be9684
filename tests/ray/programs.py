"""What the suite's jobs run. Each does several things, since a Ray job is slow to start."""

import ctypes
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import jaxtrain_nb as jt

ROWS = 44
LINES = 100_000


def numbers():
    import ray
    from squares import squared

    return ray.data.range(ROWS, override_num_blocks=4).map_batches(squared)


def nothing():
    pass


def broken_dataset():
    raise KeyError("no such table")


def like_rays_guide(large):
    import jax
    import ray.train
    from jax.experimental.multihost_utils import process_allgather

    context = ray.train.get_context()
    rank, checkpoint = context.get_world_rank(), ray.train.get_checkpoint()
    if checkpoint is None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "note").write_text("from the first attempt")
            saved = ray.train.Checkpoint.from_directory(folder) if rank == 0 else None
            ray.train.report({"step": 0, "loss": jax.numpy.float32(4), "name": "text"}, checkpoint=saved)
        if rank == 1:
            raise RuntimeError("just after a checkpoint")
        time.sleep(600)
    with checkpoint.as_directory() as folder:
        note = Path(folder, "note").read_text()
    ray.train.report({"step": 1, "loss": 2.0 + rank, "time": 7})

    def whole(array):
        return process_allgather(array, tiled=True).tolist()

    shard = ray.train.get_dataset_shard("train")
    seen = {
        "plain": [batch["id"].tolist() for batch in shard.iter_batches(batch_size=4)],
        "jax": [whole(batch["id"]) for batch in shard.iter_jax_batches(batch_size=4, drop_last=True)],
        "dropped": [whole(batch["id"]) for batch in jt.batches(shard, 8, epochs=2, shuffle=True)],
        "padded": [(whole(b["square"]), whole(mask)) for b, mask in jt.batches(shard, 8, remainder="pad")],
    }
    for number in range(LINES):
        print(f"line {number}")
    return {
        **seen,
        "note": note,
        "ranks": (rank, context.get_world_size(), jax.process_index(), jax.device_count()),
        "variable": os.environ["ODD"],
        "included": Path("words.txt").read_text(),
        "large": int(large.sum(dtype=np.int64)),
        "sharded": next(jt.batches(np.arange(4000), 4000)),
    }


def a_new_fault_each_time(folder):
    attempt = len(os.listdir(folder)) + 1
    Path(folder, str(attempt)).touch()
    print(f"last words {attempt}", end="")
    if attempt == 1:
        ctypes.string_at(0)
    if attempt == 2:
        ctypes.PyDLL(None).sigwait(bytes(128), ctypes.byref(ctypes.c_int()))  # For ever, with the GIL.
    return np.zeros(10_000)


# A plugin of JAX. As on a TPU slice, a process gets another index than the number that it was given.
REVERSING = """
from jax._src.distributed import global_state

def initialize():
    global_state.process_id = global_state.num_processes - 1 - global_state.process_id
"""


def only_the_first_returns():
    import jax

    index, node = jax.process_index(), int(os.environ["JAX_PROCESS_ID"])
    print(f"process {index} on node {node}")
    jt.report(0, index=index)
    return "the weights" if index == 0 else None
