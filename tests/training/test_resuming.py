"""A resumed run is the undisturbed one: in one process, and on ranks that hold different values."""

import functools
import json
import math
import random
import shutil
import time
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import jaxtrain_nb as jt
from jaxtrain_nb.compat import generators_private
from jaxtrain_nb.training import claims, randomness
from jaxtrain_nb.training.folders import Folder
from jaxtrain_nb.training.places import Bucket

from . import programs
from .in_process import enter_job, finish_job, leave_job, said

pytestmark = pytest.mark.usefixtures("fresh_kernel")


def generators(seed):
    kinds = (np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64)
    modern = [np.random.Generator(kind(seed)) for kind in kinds]
    return [*modern, np.random.RandomState(seed), random.Random(seed)]


def draws(own):
    """One normal value leaves a second one waiting, in the older generators."""
    *modern, legacy, python = own
    found = [np.random.randn(), random.gauss(0, 1), legacy.randn(), python.gauss(0, 1)]
    return found + [(each.integers(9, dtype="uint32"), each.spawn(1)[0].random()) for each in modern]


@pytest.mark.parametrize("every", [1, 10])
def test_generators_go_on_from_the_call_that_saved(tmp_path, every):
    enter_job(tmp_path)
    own = generators(0)
    draws(own)
    jt.save(1, own, every=every)
    expected = [draws(own) for _ in range(3)]
    finish_job()

    enter_job(tmp_path)
    own = generators(1)
    assert jt.restore(own) == (1, own)
    assert [draws(own) for _ in range(3)] == expected


def test_the_quick_copies_of_the_global_generators_are_in_use_and_exact():
    assert None not in (generators_private._gauss_offset(), generators_private._words_offset())
    for count in (1, 2, 700):
        np.random.randn(count)
        copy, wanted = generators_private.copy_numpys(), np.random.get_state(legacy=False)
        np.random.randn()
        assert randomness.as_json(copy()) == randomness.as_json(wanted)
        copy, wanted = generators_private.copy_pythons(), random.getstate()
        random.gauss(0, 1)
        assert copy() == wanted


def test_a_generator_that_is_drawn_from_and_not_saved_is_named_on_resuming(tmp_path):
    def train(steps):
        once, kept = np.random.default_rng(0), np.random.default_rng(1)
        loader = types.SimpleNamespace(rng=np.random.default_rng(2), data=once.random(3))
        start, _ = jt.restore(kept)
        for step in range(start + 1, steps + 1):
            loader.rng.random(), kept.random()
            jt.save(step, kept)

    _, first = enter_job(tmp_path)
    train(2)
    _, second = enter_job(tmp_path)
    train(2)
    assert said(first) == ""
    assert "draws random numbers from `loader.rng`, which its checkpoints do not hold" in said(second)


class Noisy:
    def __len__(self):
        return 8

    def __getitem__(self, row):
        return row + np.random.rand()


class Shuffled:
    def __iter__(self):
        return iter(np.random.permutation(8))


@pytest.mark.parametrize("data", [Noisy(), Shuffled()], ids=["rows", "stream"])
@pytest.mark.parametrize("cut", [3, 4, 6])
def test_batches_that_draw_from_a_global_generator_resume_exactly(tmp_path, data, cut):
    def train(storage, steps):
        enter_job(storage)
        np.random.seed(0)
        start, seen = jt.restore(np.zeros((12, 2)))
        for step, batch in zip(range(start, steps), jt.batches(data, 2, epochs=3, start_step=start)):  # noqa: B905
            seen[step] = batch
            time.sleep(0.005)  # A thread could read ahead meanwhile.
            jt.save(step + 1, seen, every=100)
        finish_job()
        return seen.tolist()

    train(tmp_path / "cut", cut)
    assert train(tmp_path / "cut", 12) == train(tmp_path / "whole", 12)


class Scaler:
    def __init__(self):
        self.scale = 2.0

    def __call__(self, x):
        return self.scale * x


def closing_over(weights):
    return lambda x: x @ weights


@pytest.mark.parametrize(
    "leaf",
    [
        Scaler(),
        Scaler().__call__,
        closing_over(np.ones(2)),
        jax.jit(closing_over(np.ones(2))),
        functools.partial(np.dot, np.ones(2)),
        functools.partial(Scaler(), 1),
    ],
    ids=["object", "method", "closure", "jitted", "partial", "partial object"],
)
def test_something_callable_that_has_values_is_refused_at_the_first_call(tmp_path, leaf):
    enter_job(tmp_path)
    with pytest.raises(TypeError, match=r"state\['model'\] is a .* that can be called and has values"):
        jt.save(1, {"model": leaf}, every=100)


def test_plain_functions_stay_the_states_own(tmp_path):
    state = [jax.nn.relu, jnp.tanh, jnp.add, np.add, len, int, lambda x: x, linen.Dense(2).apply]
    state += [
        functools.partial(jax.nn.gelu, approximate=False),
        optax.adamw(optax.cosine_decay_schedule(1, 9)),
    ]
    jt.save(1, state, storage=tmp_path)
    assert jt.restore(state, storage=tmp_path) == (1, state)


def test_a_ref_is_restored_in_place(tmp_path):
    jt.save(1, {"count": jax.new_ref(jnp.arange(3.0))}, storage=tmp_path)
    ref = jax.new_ref(jnp.zeros(3))
    assert jt.restore({"count": ref}, storage=tmp_path)[1]["count"] is ref
    assert ref[...].tolist() == [0, 1, 2]


def test_a_keras_model_resumes_with_its_optimiser_and_its_dropout(submit, tmp_path):
    whole, resumed, refusal = submit(
        programs.with_keras, str(tmp_path), nodes=1, env={"KERAS_BACKEND": "jax"}
    ).result()
    assert resumed == whole
    assert "state[0] is a Keras model that is not built" in refusal


def test_the_last_call_is_saved_as_things_stood_at_it(tmp_path):
    _, records = enter_job(tmp_path)
    model = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    state = {"model": model, "counts": np.zeros(2), "plain": {}}
    for step in range(26):
        state["plain"]["step"] = step
        jt.save(step, state, every=10)
        model.bias[...] += 1
        state["counts"] += 1
    state["plain"]["step"] = "later"
    finish_job()
    step, saved = jt.load_checkpoint(tmp_path)
    assert (step, *saved["model"]["bias"], *saved["counts"], saved["plain"]["step"]) == (25,) * 5
    assert (model.bias[0], said(records)) == (26, "")


def test_a_last_call_that_cannot_be_had_as_it_was_is_pointed_out(tmp_path):
    _, records = enter_job(tmp_path / "donated")
    jt.save(1, {"w": (weights := jnp.ones(2))}, every=10)
    weights.delete()
    finish_job()
    assert "The last step, 1, was not saved: state['w'] was donated" in said(records)
    assert Folder(tmp_path / "donated").steps() == []

    _, records = enter_job(tmp_path / "large")
    jt.save(1, {"w": np.zeros(1 << 18)}, every=10)
    finish_job()
    assert "has state['w'] as it was when the run ended" in said(records)


def test_a_job_that_fails_saves_no_last_call(tmp_path):
    enter_job(tmp_path)
    jt.save(1, 0, every=10)
    leave_job()
    assert Folder(tmp_path).steps() == []


@pytest.mark.parametrize(("mode", "best"), [("min", 3), ("max", 2)])
def test_the_best_checkpoint_outlives_newer_ones_and_other_jobs(tmp_path, mode, best):
    for step, score in enumerate([math.nan, 9.0, jnp.float32(1), 1.0, 9.0, math.nan, None], 1):
        enter_job(tmp_path)
        jt.restore(0)
        jt.save(step, step, keep=1, score=score, mode=mode)
    assert jt.restore(0, step="best") == jt.load_checkpoint(tmp_path, step="best") == (best, best)
    assert Folder(tmp_path).steps() == [best, 7]
    jt.save(7, 7, score={"min": 0, "max": 10}[mode], mode=mode)  # Measured after the step was saved.
    assert jt.load_checkpoint(tmp_path, step="best")[0] == 7


def test_a_partial_restore_reads_and_checks_only_its_own_leaves(tmp_path):
    draw = np.random.default_rng(0)
    state = {"weights": draw.random(4000), "adam": draw.random(4000)}
    jt.save(1, state, storage=tmp_path)
    pieces = [data for _, data in Folder(tmp_path).stored_pieces(1, ["0_state_adam"])]
    piece = max(pieces, key=len)[1000:1100]
    (file,) = [each for each in tmp_path.glob("*/ocdbt.process_0/d/*") if piece in each.read_bytes()]
    file.write_bytes(file.read_bytes().replace(piece, piece[::-1]))

    before = random.getstate(), random.random()
    for read in (jt.load_checkpoint, lambda folder, *args, **more: jt.restore(*args, storage=folder, **more)):
        found = read(tmp_path, {"weights": np.zeros(4000)}, partial=True)[1]
        assert found["weights"].tolist() == state["weights"].tolist()
        with pytest.raises(OSError, match=r"its state\['adam'\] has changed"):
            read(tmp_path, {"adam": np.zeros(4000)}, partial=True)
        with pytest.raises(ValueError, match=r"state\['typo'\]: missing from the checkpoint"):
            read(tmp_path, {"typo": 0}, partial=True)
    assert random.getstate() != before[0]


def test_a_function_that_is_called_again_is_a_new_run_and_a_retry_finds_each(tmp_path):
    def train(rate, steps):
        start, total = jt.restore(0)
        for step in range(start + 1, steps + 1):
            total += rate
            jt.save(step, total, every=2)
        return start, total

    enter_job(tmp_path, id="same", has_named_storage=False)
    assert [train(1, 3), train(10, 3)] == [(0, 3), (0, 30)]
    enter_job(tmp_path, attempt=2, id="same", has_named_storage=False)
    assert [train(1, 3), train(10, 3)] == [(3, 3), (2, 30)]
    assert jt.restore(0) == (2, 20)  # Another call, as for a rollback, stays in the run.
    finish_job()
    assert jt.load_checkpoint(tmp_path) == (3, 30)


def test_a_retry_of_a_fresh_job_keeps_its_own_checkpoints(tmp_path):
    jt.save(9, "old", storage=tmp_path)
    for attempt, found in (1, (0, "")), (2, (1, "new")):
        enter_job(tmp_path, attempt, id="again", fresh=True)
        assert jt.restore("") == found
        jt.save(1, "new")
    assert jt.load_checkpoint(tmp_path / "jt-before-again") == (9, "old")


def test_a_silent_claim_is_taken_over_and_a_job_that_has_lost_its_own_saves_no_more(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "BEAT_SECONDS", 0.05)
    theirs = {"format": 1, "job": "theirs", "description": "theirs", "processes": "elsewhere", "pid": 1}
    (tmp_path / ".jt-claim").write_text(json.dumps(theirs))
    enter_job(tmp_path)
    monkeypatch.setattr(claims.Claim, "_keep", lambda _: None)  # As if this job were frozen.
    jt.save(1, 1, wait=True)
    (tmp_path / ".jt-claim").write_text(json.dumps(theirs))
    with pytest.raises(OSError, match="Job theirs is still using"):
        jt.save(2, 2)
    assert Folder(tmp_path).steps() == [1]


def test_the_code_for_buckets_moves_aside_and_reads_a_part(tmp_path, monkeypatch):
    """TensorStore's driver for files stands in for the one for S3."""
    monkeypatch.setattr(
        Bucket, "spec", lambda self, name: {"driver": "file", "path": f"{tmp_path}/{str(self)[5:]}/{name}"}
    )
    for job in ("old", "new"):
        enter_job("s3://bucket/run", id=job, fresh=True)
        assert jt.restore({"name": "", "w": np.zeros(2)})[0] == 0
        jt.save(1, {"name": job, "w": np.ones(2)})
        finish_job()
    assert jt.load_checkpoint("s3://bucket/run")[1]["name"] == "new"
    _, state = jt.load_checkpoint("s3://bucket/run/jt-before-new", {"w": np.zeros(2)}, partial=True)
    assert state["w"].tolist() == [1, 1]


@pytest.fixture(scope="module")
def two_ranks(submit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    job = submit(programs.own_values, str(folder), nodes=2)
    return [job.result(rank) for rank in range(2)], folder


def test_each_rank_gets_its_own_values_back(two_ranks):
    found, folder = two_ranks
    assert [rank["restored"] for rank in found] == [rank["saved"] for rank in found]
    assert [name for name, value in found[0]["saved"].items() if found[1]["saved"][name] == value] == ["same"]
    assert [jt.load_checkpoint(folder / "own", rank=n)[1]["offset"] for n in range(2)] == [0, 7]


def test_another_number_of_ranks_is_told_which_leaves_it_cannot_have(two_ranks, tmp_path):
    folder = shutil.copytree(two_ranks[1] / "own", tmp_path / "own")
    with pytest.raises(ValueError, match=r"each had its own state\['offset'\]\. .*Use --nodes 2"):
        jt.restore({"offset": 0, "same": np.zeros(2)}, storage=folder, partial=True)
    assert jt.restore({"same": np.zeros(2)}, storage=folder, partial=True)[1]["same"].tolist() == [1, 1]
    with pytest.warns(UserWarning, match="each with its own state of numpy.random. Those cannot be restored"):
        jt.restore(0, storage=two_ranks[1] / "timed")


def test_ranks_at_different_paces_agree_on_the_steps_that_the_clock_chooses(two_ranks):
    found, folder = two_ranks
    steps = Folder(folder / "timed").steps()
    assert found[0]["timed steps"] == found[1]["timed steps"] == steps[-1]
    assert 3 <= len(steps) < steps[-1]
    assert [jt.load_checkpoint(folder / "timed", step=step)[1] for step in steps] == steps
