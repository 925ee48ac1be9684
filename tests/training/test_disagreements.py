"""`jt.batches` and `jt.shard` on two ranks whose data differs: the numbers are right, or it is said."""

import itertools
import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.training import context
from jaxtrain_nb.training.inputs import crosschecks


class Pair(NamedTuple):
    x: object
    y: object


@jax.tree_util.register_dataclass
@dataclass
class Example:
    x: object
    unit: str = field(default="m", metadata={"static": True})


class Made:
    """A data set whose rows a function makes."""

    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 8

    def __getitem__(self, number):
        return self.make(number)


@jax.jit
def first_sum(batch):
    return jax.tree.leaves(batch)[0].sum()


def total(batches):
    return sum(float(first_sum(batch)) for batch in batches)


def count(batches):
    return sum(1 for _ in batches)


def cases(rank):
    """By name: a call, and what it returns or else what it says."""
    import datasets
    from datasets.distributed import split_dataset_by_node

    own = np.random.default_rng(rank)
    prices = [{"price": price} for price in (1, 2, 0.5, 1.5)]
    streamed = datasets.Dataset.from_dict({"id": range(100)}).to_iterable_dataset(4)
    table = np.random.default_rng(0).normal(size=(1000, 8)).astype(np.float32)
    one_off, large = table.copy(), np.zeros((5000, 1000), np.float32)
    one_off[777, 3] += rank
    large[4321, 5] = rank

    def read(data, size=4, then=total, **options):
        return lambda: then(jt.batches(data, size, **options))

    def shard(*batches):
        return lambda: total(jt.shard(batch) for batch in batches)

    def kinds(batches):
        return [
            (type(batch).__name__, str(jax.tree.leaves(batch)[0].dtype), int(mask.sum()))
            for batch, mask in batches
        ]

    def broken():
        yield from range(rank, 8, 2)
        if rank:
            raise OSError("the disk is gone")
        yield from range(10, 20)

    def early(batches):
        return count(itertools.islice(batches, 1 + 20 * rank))

    padded = {"then": kinds, "remainder": "pad"}
    return {
        "own part": (read(np.arange(8)[rank::2]), "error: different data: data is not the same"),
        "own shuffle": (read({"x": own.permutation(table)}), "error: data['x'] is not the same"),
        "one value": (read(one_off), "error: different data"),
        "one value in 20 MB": (read(large, 500, count), "warning: some rows of data are not"),
        "rounding": (read(np.nextafter(table, 9) if rank else table, 500, count), 2),
        "precision": (read(table.astype(float) if rank else table, 500, count), 2),
        "dtypes": (
            read(np.ones(8, [int, float][rank])),
            "error: rank 0: data int32[]; rank 1: data float32[]",
        ),
        "fields": (read({"xy"[rank]: np.ones(8)}), "error: different fields"),
        "meshes": (
            read(table, mesh=jax.sharding.Mesh(jax.devices()[:: 1 - 2 * rank], "data")),
            "error: mesh",
        ),
        "own records": (read(Made(lambda n: {"id": 2 * n + rank})), "error: row['id'] is not the same"),
        "augmented": (read(Made(lambda n: (n, n + own.random()))), 28),
        "seeded by rank": (read(Made(lambda n: (n, n + rank))), "warning: depend on the number of ranks"),
        "record dtypes": (read(prices), 5),
        "record shapes": (read([{"x": [1] * n} for n in (1, 1, 2, 2)]), "error: rank 0: (1,); rank 1: (2,)"),
        "record fields": (read([{key: 1} for key in "aabb"]), "error: different fields"),
        "stream dtypes": (read(iter(prices[2 * rank : 2 * rank + 2])), 5),
        "stream shapes": (read(iter([np.ones(5 + rank)] * 2)), "error: rank 0: (5,); rank 1: (6,)"),
        "wide ids": (read(np.array([1, 2, 3, 5_000_000_000])), "error: holds 5000000000"),
        "wide streamed ids": (read(iter([rank, 5_000_000_000 * rank])), "error: holds 5000000000"),
        "whole stream": (read(streamed, then=next), "error: same rows on ranks 0, 1"),
        "short stream": (read(iter(range(4))), "error: same rows on ranks 0, 1"),
        "split stream": (read(split_dataset_by_node(streamed, rank, 2)), 4950),
        "reshuffled stream": (read(iter(own.permutation(40))), "warning: many of the same rows"),
        "constant stream": (read(itertools.repeat(1, 100)), 200),
        "labels": (read(iter([0, 1, *own.integers(0, 3, 98)]), then=count), 50),
        "failing stream": (read(broken()), "error: the disk is gone"),
        "early end": (read(itertools.count(rank, 2), then=early), "error: Rank 0 has no more" if rank else 1),
        "empty tuples": (read(iter([Pair(0.5, 1)] * rank), **padded), [("Pair", "float32", 1)]),
        "empty classes": (read(iter([Example(1)] * rank), **padded), [("Example", "int32", 1)]),
        "shard": (shard(np.arange(8), {"a": [1, 2.5]}, Pair(jax.numpy.ones((4, 2)), 7)), 39.5),
        "shard twice": (lambda: total([jt.shard(jt.shard(np.arange(8)))]), 28),
        "shard last": (shard(np.arange(8), np.arange(3)), 31),
        "shard shapes": (
            shard(np.ones(4), np.ones(6 + 2 * rank)),
            "error: rank 0: batch float32[6]; rank 1:",
        ),
        "shard wide": (shard(np.array([1, 5_000_000_000])), "error: holds 5000000000"),
        "shard later": (shard(*[np.arange(8)] * 5, np.arange(8) + rank), "warning: different batches"),
    }


def run_cases():
    from jax.experimental import multihost_utils

    job, found = context.current(), {}
    for name, (call, expected) in cases(jax.process_index()).items():
        job.warned.clear()
        try:
            outcome = call()
        except (ValueError, RuntimeError, OSError) as error:
            outcome = f"error: {error}"
        for _ in range(2):
            crosschecks.among([0, 1])._compare()
            multihost_utils.sync_global_devices(name)
        found[name] = (expected, outcome, list(job.warned))
    while any(thread.name == "jaxtrain-prefetch" for thread in threading.enumerate()):
        time.sleep(0.01)  # None may be left waiting for the other rank.
    return found


def test_every_disagreement_is_resolved_or_named_and_nothing_else_is(submit):
    job = submit(run_cases, nodes=2, timeout="4m")
    faults = {}
    for name, *on_ranks in zip(job.result(0), job.result(0).values(), job.result(1).values(), strict=True):
        warned = " ".join(message for _, _, messages in on_ranks for message in messages)
        for expected, outcome, _ in on_ranks:
            kind, _, words = str(expected).partition(": ")
            if kind == "error":
                is_right = str(outcome).startswith("error") and words in outcome
            elif kind == "warning":
                is_right = words in warned and not isinstance(outcome, str)
            else:
                is_right = outcome == expected and not warned
            if not is_right:
                faults[name] = (outcome, warned)
    assert faults == {}
    assert any("jt.shard different batches" in message for message in job.state().warnings)


def test_a_late_difference_is_found_unasked_even_if_one_rank_alone_meets_a_new_shape(submit):
    def train():
        rank = jax.process_index()
        for step in range(50):
            total([jt.shard(np.arange(8) + rank * (step == 40))])
        total([jt.shard(np.arange(8 + 2 * rank))])

    job = submit(train, nodes=2, timeout="4m")
    with pytest.raises(jt.JobFailed, match=r"rank 0: batch int32\[8\]; rank 1: batch int32\[10\]"):
        job.result()
    assert any("jt.shard different batches" in message for message in job.state().warnings)
