"""A job says when its ranks do not work together, and says nothing when they do."""

import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxtrain_nb as jt
from jaxtrain_nb.compat import jax_private
from jaxtrain_nb.node.rank.checks import communication, replicas

from ..waiting import wait_until

APART, DIFFER = "never exchanged anything", "takes to be replicated differ between ranks 0 and 1"


def warnings_of(function, *args, **options):
    job = jt.submit(function, args, **{"nodes": 2, "timeout": "2m", **options}).wait()
    return [event["message"] for event in job.events() if event["kind"] == "warning"]


def descend(w, x, rate=0.1):
    return w - rate * jax.grad(lambda w: ((x @ w - 1) ** 2).mean())(w)


def rows(seed=0):
    return np.random.default_rng(seed).normal(size=(8, 3)).astype(np.float32)


def placed(value, *spec):
    sharding = NamedSharding(jt.mesh(), P(*spec))
    return jax.make_array_from_callback(value.shape, sharding, value.__getitem__)


def plain_loop():
    step, w = jax.jit(lambda w: w * 0.5 + w.var()), jnp.zeros(3)
    for _ in range(3):
        w = step(w)
    multihost_utils.sync_global_devices("a barrier is no exchange")


def pmap_loop(combine):
    def step(w, x):
        return jax.lax.pmean(descend(w, x), "ranks") if combine else descend(w, x)

    step, w = jax.pmap(step, "ranks"), np.zeros((1, 3), np.float32)
    for _ in range(3):
        w = step(w, rows(jax.process_index())[None])


def same_work_twice():
    step, w = jax.jit(descend), jax.device_put(np.zeros(3, np.float32), NamedSharding(jt.mesh(), P()))
    for _ in range(3):
        w = step(w, rows())


def scanned_loop():
    jax.lax.scan(lambda w, x: (descend(w, x), None), jnp.zeros(3), np.stack([rows()] * 4))


def eager_loop():
    w = jnp.zeros(3)
    for _ in range(3):
        w = descend(w, rows())


def loop_compiled_ahead():
    w = jnp.zeros(3)
    step = jax.jit(descend).lower(w, rows()).compile()
    for _ in range(3):
        w = step(w, rows())


@pytest.mark.parametrize(
    "program",
    [plain_loop, lambda: pmap_loop(False), same_work_twice, scanned_loop, eager_loop, loop_compiled_ahead],
)
def test_ranks_that_work_apart_are_told_once(program):
    (warning,) = warnings_of(program)
    assert APART in warning
    assert "`jt.shard(batch)`" in warning
    assert "--independent" in warning


def test_programs_from_the_cache_are_judged_alike_and_independent_ranks_are_left_alone():
    for _ in range(2):
        assert warnings_of(pmap_loop, True) == []
    assert len(warnings_of(pmap_loop, False)) == 1
    assert warnings_of(pmap_loop, False, independent=True) == []


def only_prints():
    print(jax.devices(), jnp.ones(3).sum(), jax.random.normal(jax.random.key(0)))


def one_rank_works():
    if jax.process_index() == 0:
        plain = jax.jit(descend)
        plain(plain(jnp.zeros(3), rows()), rows())


def checks_a_shape():
    def loss(w):
        for _ in range(40):
            w = jnp.tanh(w) * 2
        return jax.lax.scan(lambda total, x: (total + x, None), 0.0, w)[0]

    print(jax.grad(loss)(jnp.ones(3)).shape, jax.jit(descend)(jnp.zeros(3), rows()).shape)


def slices_its_batches(way, fixed):
    """Training on a data set that was split as a whole."""
    data, w = jt.shard(np.tile(rows(), (4, 1))), jnp.zeros(3)
    split = jt.shard if fixed else lambda batch: batch

    def step(w, data, picked):
        return descend(w, split(data[picked]))

    def epoch(w, data):
        return jax.lax.scan(lambda w, batch: (descend(w, split(batch)), None), w, data.reshape(4, 8, 3))[0]

    if way == "scan":
        return jax.jit(epoch)(w, data)
    jitted = jax.jit(step)
    for start in range(4):
        w = jitted(w, data, np.arange(start, start + 8))
    return w


@pytest.mark.parametrize(("way", "name"), [("index", "step"), ("scan", "epoch")])
def test_a_step_that_every_rank_computes_in_full_is_named_and_the_fix_works(way, name):
    (warning,) = warnings_of(slices_its_batches, way, False)
    assert f"Every rank computes all of `{name}`" in warning
    assert "`batch = jt.shard(data[rows])`" in warning
    assert warnings_of(slices_its_batches, way, True) == []


def gathers_at_the_end():
    plain_loop()
    multihost_utils.process_allgather(np.uint32(1), tiled=True)  # The barrier's own program.


def trains_with_asides():
    """All that ranks may do differently, in a job that is sound."""
    rank, x, w = jax.process_index(), placed(rows(), "data"), placed(np.zeros(3, np.float32))
    step = jax.jit(lambda w, x, key: descend(w, x) + 0 * jax.random.normal(key), donate_argnums=0)
    norm = jax.jit(lambda w: (w * w).sum())
    for number in range(12):
        w = step(w, x, jax.random.PRNGKey(rank))
        if rank == 0 or number == 11:
            size = norm(w)
    if rank == 0:
        size = size + 1
    return w, size, jnp.float32(rank)


@pytest.mark.parametrize(
    "program", [only_prints, checks_a_shape, one_rank_works, gathers_at_the_end, trains_with_asides]
)
def test_no_false_alarm(program):
    assert warnings_of(program) == []


def test_a_long_job_is_told_while_it_runs(tmp_path):
    def train(stop):
        from jaxtrain_nb.node.rank.checks import communication

        communication._SECONDS_ALONE = 0.4
        step, w = jax.jit(descend, donate_argnums=0), placed(np.zeros(3, np.float32))
        while not Path(stop).exists():
            w = step(w, rows(jax.process_index()))
            time.sleep(0.01)

    job = jt.submit(train, (str(tmp_path / "stop"),), nodes=2)
    wait_until(lambda: len(job.state().warnings) == 2)
    (tmp_path / "stop").touch()
    alone, differing = sorted(job.wait().state().warnings)
    assert APART in alone
    assert DIFFER in differing
    assert "an argument of `descend` (float32[8, 3])" in differing


def drifts_later():
    step, x, w = jax.jit(descend, donate_argnums=0), placed(rows(), "data"), placed(np.zeros(3, np.float32))
    for number in range(12):
        w = step(w, x, 0.1 if number < 5 else 0.1 + jax.process_index() / 100)


def returns_different_copies():
    return {"w": placed(np.full(3, jax.process_index(), np.float32)), "same": placed(np.ones(3, np.float32))}


@pytest.mark.parametrize(
    ("program", "culprit"),
    [
        (drifts_later, ": a result of `descend`, call 10 (float32[3])."),
        (returns_different_copies, ": `result['w']` (float32[3])."),
    ],
)
def test_copies_that_differ_are_named(program, culprit):
    (warning,) = warnings_of(program)
    assert DIFFER + culprit in warning


def test_a_check_that_breaks_costs_the_job_nothing():
    def train():
        from jaxtrain_nb.node.rank.checks import notes, replicas

        notes.RankNotes.post = replicas.Replicas.sample = lambda *_: 1 / 0
        return float(trains_with_asides()[0].sum())

    job = jt.submit(train, nodes=2)
    assert job.result(0) == job.result(1)


@given(st.integers(1, 20_000), st.integers(0, 99), st.sampled_from([np.float32, jnp.bfloat16, np.complex64]))
def test_a_digest_tells_rounding_from_a_fault(size, seed, dtype):
    values, others = np.random.default_rng(seed).uniform(1, 2, (2, size)).astype(dtype)
    rounded = (values * (1 + jnp.finfo(dtype).eps)).astype(dtype)

    def differ(changed, exact):
        return replicas.differ(*map(replicas.digest, (values, changed)), replicas.tolerance(dtype, exact))

    assert not differ(values.copy(), exact=True)
    assert differ(rounded, exact=True)
    assert not differ(rounded, exact=False)
    assert differ(values + others, exact=False)


def test_only_time_spent_training_counts_as_time_alone():
    class RankNotes(list):
        def post(self, topic, text):
            self.append(text)

        def read_all(self, topic):
            return {}

    check = communication.CommunicationCheck(posted := RankNotes(), pytest.fail)
    for check.reports, check.calls in [(False, 5), (True, 5)]:
        check.tick(3600)
    assert posted == []
    check.calls += 1
    check.tick(3600)
    assert posted == ["alone"]


def test_gloo_is_not_started_until_a_late_rank_has_come():
    """Its 30 seconds cannot be shortened, so this looks at whether they have begun."""

    def train():
        notes, began = jax_private.coordinator().key_value_dir_get_bytes, None
        if jax.process_index() == 1:
            while not notes("jaxtrain/checks/state"):
                time.sleep(0.01)
            began = notes("cpu:gloo")
        total = float(placed(np.ones(2, np.float32), "data").sum())
        return began, total, bool(notes("cpu:gloo"))

    assert jt.submit(train, nodes=2, timeout="2m").result(1) == ([], 2, True)


@pytest.mark.parametrize(
    ("pause", "expected"),
    [(120, "Rank 0 gave up waiting: rank 2 was more than 30 s late"), (0, "rank 2 had finished without")],
)
def test_when_gloo_gives_up_the_absent_rank_is_named(pause, expected):
    def train():
        multihost_utils.sync_global_devices("together")
        if jax.process_index() == 2:
            return time.sleep(pause)
        why = ["Timed out waiting 30000ms for recv operation to complete", "Connection closed by peer"]
        raise jax.errors.JaxRuntimeError(f"UNKNOWN: Gloo ReduceScatter failed: {why[jax.process_index()]}")

    with pytest.raises(jt.JobFailed) as failed:
        jt.submit(train, nodes=3).wait()
    assert expected in str(failed.value).splitlines()[0]
