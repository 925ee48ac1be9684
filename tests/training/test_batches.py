"""`jt.batches` in one process. `test_ranks.py` has it on several."""

import itertools
import json
import threading
from collections import OrderedDict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxtrain_nb as jt
from jaxtrain_nb.training import batching
from jaxtrain_nb.training.inputs import structures
from jaxtrain_nb.training.inputs.placement import BatchLayout
from jaxtrain_nb.training.inputs.sources import Columns

from .programs import Rows, Shard

X = np.arange(30, dtype=np.float32).reshape(10, 3)
Y = np.arange(10)


class Pair(NamedTuple):
    x: object
    y: object


def listed(batches):
    return [jax.tree.map(lambda leaf: leaf.tolist(), batch) for batch in batches]


def readers():
    return {thread for thread in threading.enumerate() if thread.name == "jaxtrain-prefetch"}


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    rows=st.integers(1, 80),
    share=st.integers(1, 5),
    processes=st.integers(1, 6),
    epochs=st.integers(1, 3),
    start=st.integers(0, 30),
    seed=st.none() | st.integers(0, 5),
    remainder=st.sampled_from(["drop", "pad"]),
)
def test_shares_join_into_one_order(rows, share, processes, epochs, start, seed, remainder):
    size = share * processes
    rows = rows if remainder == "pad" else max(rows, size)

    def read(positions, start_step):
        plan = batching._Schedule(rows, size, epochs, seed, start_step, remainder)
        shares = batching._shares(Columns(np.arange(rows)), plan, positions)
        return [(ids if mask is None else np.where(mask, ids, -1)).tolist() for ids, mask in shares]

    alone = read(np.arange(size), 0)
    parts = [read(positions, start) for positions in np.arange(size).reshape(processes, share)]
    assert [list(itertools.chain(*step)) for step in zip(*parts, strict=True)] == alone[start:]
    for epoch in np.reshape(alone, (epochs, -1)):
        real = epoch[epoch >= 0].tolist()
        assert len(real) == len(set(real)) == (rows if remainder == "pad" else rows - rows % size)
        assert seed is not None or real == list(range(len(real)))


def test_each_epoch_and_each_seed_has_its_own_order():
    orders = [
        tuple(order)
        for seed in (0, 1)
        for order in listed(jt.batches(np.arange(32), 32, epochs=2, shuffle=True, seed=seed))
    ]
    assert len(set(orders)) == 4


def test_length_counts_from_the_start_step_and_is_absent_without_an_end():
    assert len(jt.batches(Y, 4, epochs=3, start_step=1)) == 5
    assert len(jt.batches(Y, 4, epochs=3, remainder="pad")) == 9
    assert list(jt.batches(Y, 4, start_step=7)) == []
    endless = jt.batches(Y, 4, epochs=None, start_step=10**12 + 1)
    assert not hasattr(endless, "__len__")
    assert listed(itertools.islice(endless, 2)) == [[4, 5, 6, 7], [0, 1, 2, 3]]


@pytest.mark.parametrize("kind", ["jax", "lists", "memmap", "npz", "pandas", "records", "grain", "datasets"])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_kind_of_source_gives_the_same_batches(kind, shuffle, tmp_path, request):
    records = [{"x": x, "y": y} for x, y in zip(X.tolist(), Y.tolist(), strict=True)]
    if kind == "jax":
        data = {"x": jnp.asarray(X), "y": jnp.asarray(Y)}
    elif kind == "lists":
        data = {"x": X.tolist(), "y": Y.tolist()}
    elif kind == "memmap":
        np.save(tmp_path / "x.npy", X)
        data = {"x": np.load(tmp_path / "x.npy", mmap_mode="r"), "y": Y}
    elif kind == "npz":
        np.savez(tmp_path / "data.npz", x=X, y=Y)
        data = np.load(tmp_path / "data.npz")
        request.addfinalizer(data.close)
    elif kind == "pandas":
        data = pandas.DataFrame({"x": list(X), "y": Y}, index=Y[::-1])
    elif kind == "records":
        data = records
    elif kind == "grain":
        data = pytest.importorskip("grain").MapDataset.source(records)
    else:
        data = pytest.importorskip("datasets").Dataset.from_list(records)
    options = {"epochs": 2, "shuffle": shuffle, "remainder": "pad"}
    assert listed(jt.batches(data, 4, **options)) == listed(jt.batches({"x": X, "y": Y}, 4, **options))


def test_the_tree_and_the_dtypes_are_kept():
    batch = next(jt.batches([X.astype(jnp.bfloat16), Y.astype(np.uint8)], 2))
    assert [leaf.dtype for leaf in batch] == [jnp.bfloat16, jnp.uint8]
    assert listed(jt.batches(Pair(Y, {"a": -Y, "b": None}), 8))[0] == Pair(
        Y[:8].tolist(), {"a": (-Y[:8]).tolist(), "b": None}
    )


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_batch_may_be_donated_and_kept(shuffle):
    data = np.arange(4096, dtype=np.float32).reshape(64, 64)
    negate = jax.jit(lambda batch: -batch, donate_argnums=0)
    kept = [negate(batch) for batch in jt.batches(data, 8, shuffle=shuffle)]
    assert sorted(-np.ravel(kept)) == list(range(4096)) == data.ravel().tolist()


def test_a_file_larger_than_memory_is_read_only_where_needed(tmp_path):
    huge = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(1 << 26, 1 << 12))  # 256 GiB of holes
    (tmp_path / "sparse").unlink()  # pytest keeps its folders, and a tool that copies them may fill holes.
    huge[-1] = 7
    (last,) = jt.batches(huge, 4, start_step=(1 << 24) - 1)
    assert last[:, 0].tolist() == [0, 0, 0, 7]


def test_resuming_reads_none_of_the_skipped_rows():
    rows = Rows(20)
    assert listed(jt.batches(rows, 4, start_step=3)) == [[12, 13, 14, 15], [16, 17, 18, 19]]
    assert rows.read == list(range(12, 20))


def test_reading_ahead_is_bounded_and_stops_with_the_iterator():
    before, rows = readers(), Rows(1000)
    batches = jt.batches(rows, 4, epochs=None)
    next(batches)
    (reader,) = readers() - before
    del batches
    reader.join(30)
    assert not reader.is_alive()
    assert len(rows.read) <= 12


@pytest.mark.parametrize("kind", ["array", "memmap", "records", "iterator"])
def test_the_next_batches_are_prepared_unasked_and_no_more(kind, tmp_path, monkeypatch):
    prepared, assemble = threading.Semaphore(0), BatchLayout.assemble
    monkeypatch.setattr(BatchLayout, "assemble", lambda *given: (assemble(*given), prepared.release())[0])
    data = np.arange(40.0).repeat(10_000).reshape(40, -1)
    np.save(tmp_path / "data.npy", data)
    sources = {
        "array": data,
        "memmap": np.load(tmp_path / "data.npy", mmap_mode="r"),
        "records": [[row] for row in data],
        "iterator": iter(data),
    }
    before, batches = readers(), jt.batches(sources[kind], 4)
    taken = [next(batches)]
    assert all(prepared.acquire(timeout=60) for _ in range(3))
    taken += itertools.islice(batches, 3)
    (reader,) = readers() - before
    batches.close()
    reader.join(60)
    assert sum(prepared.acquire(blocking=False) for _ in range(10)) <= 3
    assert np.ravel(jax.tree.leaves(taken))[::10_000].tolist() == list(range(16))


def test_a_shard_begins_no_epoch_that_the_loop_has_not_reached():
    before, shard = readers(), Shard(range(8))
    batches = jt.batches(shard, 4, epochs=None)
    next(batches), next(batches)
    (reader,) = readers() - before
    reader.join(0.2)
    assert len(shard.requests) == 1
    assert next(batches)["id"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("make", [np.array, list, iter])
def test_64_bits_are_kept_where_the_calling_thread_has_them(make):
    with jax.enable_x64(True):
        assert listed(jt.batches(make([5_000_000_000, 1]), 2)) == [[5_000_000_000, 1]]


def test_floats_draw_a_warning_only_if_rounding_leaves_nothing_of_them():
    for values, message in [(1.7e9 + Y, "round to the same value"), (1e-60 * Y, "make zero")]:
        with pytest.warns(UserWarning, match=message):
            list(jt.batches(values, 10))
    prices = np.random.default_rng(0).integers(10**9, size=100_000).astype(float)
    for values in [prices, np.exp(-100.0 * Y), np.array([np.nan, np.inf]), np.zeros(2), Y.astype(">f8")]:
        np.testing.assert_array_equal(next(jt.batches(values, len(values))), values.astype(np.float32))


def test_an_error_in_the_source_arrives_after_the_batches_before_it():
    def rows():
        yield from range(5)
        raise OSError("the disk is gone")

    batches = jt.batches(rows(), 4)
    assert next(batches).tolist() == [0, 1, 2, 3]
    with pytest.raises(OSError, match="the disk is gone"):
        next(batches)


@pytest.mark.parametrize("batched", [False, True])
def test_a_generator_may_reuse_its_buffer(batched):
    def items():
        buffer = np.zeros(1, int)
        for buffer[0] in range(8):
            yield buffer

    assert np.ravel(listed(jt.batches(items(), 4, batched=batched))).tolist() == list(range(8))


def test_batches_of_any_size_are_regrouped():
    chunks = [{"y": Y[:3]}, {"y": Y[3:3]}, {"y": Y[3:]}]
    assert listed(jt.batches(chunks, 4, batched=True, epochs=2, start_step=2, remainder="pad"))[:2] == [
        ({"y": [8, 9, 9, 9]}, [True, True, False, False]),
        ({"y": [0, 1, 2, 3]}, [True] * 4),
    ]


def test_a_shard_is_asked_for_a_new_shuffle_each_epoch():
    shard = Shard(range(9))
    assert len(list(jt.batches(shard, 4, epochs=2, shuffle=True, seed=5))) == 4
    assert [options["local_shuffle_seed"] for options in shard.requests] == [5, 6]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": X, "y": Y[:9]}, {}, r"data\['x'\] has 10, data\['y'\] has 9"),
        ({"x": X, "n": 3}, {}, r"data\['n'\] is a single value"),
        ({"text": np.array(["a"] * 10)}, {}, r"data\['text'\] holds text"),
        ([{"text": "a"}] * 10, {}, r"row\['text'\] holds text"),
        ([{"x": [1]}, {"x": [1, 2]}] * 2, {}, r"row\['x'\] has shape \(1,\) in one row and \(2,\)"),
        ([{"x": 1}, {"y": 1}] * 2, {}, "needs the same fields"),
        (list(X), {}, "could be its rows or its columns"),
        ({}, {}, "holds no arrays"),
        (Y[:0], {}, "has no rows"),
        (Y[:3], {"epochs": None}, "3 rows, fewer than one batch of 4"),
        ("train.npy", {}, "Load it first"),
        (7, {}, "cannot read a int"),
        (Y, {"remainder": "keep"}, "'drop' or 'pad'"),
        (Y, {"batch_size": 0}, "batch_size must be at least 1"),
        (Y, {"batch_size": 4.0}, "batch_size must be a whole number, but it is 4.0"),
        (Y, {"start_step": -1}, "start_step must be at least 0"),
        (iter(Y), {"epochs": 2}, "can be read only once"),
        (iter(Y), {"shuffle": True}, "can only be iterated"),
        (iter(Y[:3]), {}, r"needs 4 rows, and they have \[3\]"),
        (Shard([]), {"epochs": None, "remainder": "pad"}, "no rows on any process"),
        (iter([X[:4]] * 4), {}, "Pass batched=True"),
        ({"id": Y + 5_000_000_000}, {}, r"data\['id'\] holds 5000000000.*JAX_ENABLE_X64"),
        (np.full(4, 2**32, np.uint64), {}, "holds 4294967296"),
        ([{"id": -(2**31) - 1}] * 4, {}, "holds -2147483649"),
        (iter([2**31] * 4), {"remainder": "pad"}, "holds 2147483648"),
        ([{"id": 2**63 + 1}, {"id": -1}] * 2, {}, "uint64 in some rows"),
        (Y * 1e300, {}, "would make infinite"),
        (Y * 1e300j, {}, "would make infinite"),
        (np.ma.masked_equal(Y, 3), {}, "has masked entries"),
        ([{"x": np.ma.masked_equal(Y, 3)}] * 4, {}, "has masked entries"),
        (iter([None] * 4), {}, "holds no numbers"),
    ],
)
def test_bad_input_is_explained(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(jt.batches(data, **{"batch_size": 4, **options}))


def test_a_structure_crosses_as_json_and_nothing_in_it_is_run(tmp_path):
    tree = {"a": [1, (2, None)], "b": Pair(3, OrderedDict({5: 1, 4: 2}))}
    sent = json.loads(json.dumps(structures.encode(jax.tree.structure(tree))))
    assert structures.decode(sent) == jax.tree.structure(tree)
    marker = tmp_path / "made"
    for node in ["builtins.dict", None, f"open({str(marker)!r}, 'w')", []], ["no.Such", None, "None", []]:
        with pytest.raises(ValueError, match="cannot make filler rows"):
            structures.decode(node)
    assert not marker.exists()
