"""Checkpoints in one process. `test_ranks.py` and `test_restarts.py` have them in jobs."""

import asyncio
import itertools
import json
import os
import queue
import random
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.train_state import TrainState

import jaxtrain_nb as jt
from jaxtrain_nb.training import context, credentials, places, reporting, stall_excuses
from jaxtrain_nb.training.folders import Folder

from .in_process import enter_job

pytestmark = pytest.mark.usefixtures("fresh_kernel")


def assorted(n):
    return {
        "jax": jnp.full((2, 3), n, jnp.bfloat16),
        "numpy": (np.full(2, 2**40 + n), np.float64(n / 3), np.full((2, 1), n % 2 == 0), np.zeros((0, 3))),
        "keys": [jax.random.key(n), jax.random.split(jax.random.key(n, impl="rbg"), 3)],
        "raw key": jax.random.PRNGKey(n),
        "weak": jnp.asarray(n + 0.5),
        "python": {1: 10**30 + n, 2: n / 7, 3: n == 1, 4: f"é\n{n}", 5: bytes([n, 255]), 6: None},
        "a/b.c": jax.nn.relu,
    }


def signature(tree):
    def of(leaf):
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return str(leaf.dtype), jax.random.key_data(leaf).tolist()
        return type(leaf), getattr(leaf, "weak_type", None), repr(leaf)

    return [of(leaf) for leaf in jax.tree.leaves(tree)], jax.tree.structure(tree)


class Tied(nnx.Module):
    def __init__(self, seed, width=3):
        self.first = nnx.Linear(width, width, rngs=nnx.Rngs(seed))
        self.again = self.first
        self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(seed))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "my run é 100%25 #1"
    jt.save(7, assorted(1), storage=folder)
    return folder


def test_every_kind_of_leaf_comes_back_as_it_was(saved):
    step, state = jt.restore(assorted(2), storage=saved)
    assert step == 7
    assert signature(state) == signature(assorted(1))
    assert not state["jax"].committed


def test_the_notebook_loads_a_checkpoint_without_starting_a_backend(saved):
    code = (
        "import sys, jaxtrain_nb as jt; from jax._src import xla_bridge\n"
        "step, state = jt.load_checkpoint(sys.argv[1])\n"
        "print(step, state['jax'].dtype, state['keys'][0], state['numpy'][0][0] - 2**40,"
        " xla_bridge.backends_are_initialized())"
    )
    output = subprocess.run([sys.executable, "-c", code, saved], capture_output=True, text=True)
    assert output.stdout == "7 bfloat16 [0 1] 1 False\n", output.stderr


def test_nnx_objects_are_restored_in_place_and_match_their_state(tmp_path):
    def build(seed):
        model = Tied(seed)
        return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)

    model, optimizer = build(0)
    optimizer.update(model, nnx.state(model, nnx.Param))
    jt.save(1, {"both": (model, optimizer)}, storage=tmp_path)
    expected = signature((nnx.state(model), nnx.state(optimizer)))

    new = build(1)
    _, state = jt.restore({"both": new}, storage=tmp_path)
    assert state["both"][0] is new[0]
    assert new[0].again is new[0].first
    assert signature(tuple(map(nnx.state, new))) == expected

    _, state = jt.restore({"both": tuple(map(nnx.state, build(2)))}, storage=tmp_path)
    assert signature(state["both"]) == expected

    abstract = nnx.eval_shape(lambda: build(3))
    jt.restore({"both": abstract}, storage=tmp_path)
    assert signature(tuple(map(nnx.state, abstract))) == expected

    _, state = jt.load_checkpoint(tmp_path, {"both": build(4)})
    (kernel,) = jax.tree.leaves(state["both"][0].first.kernel)
    assert type(kernel) is np.ndarray
    np.testing.assert_array_equal(kernel, model.first.kernel[...])


def test_a_counter_that_became_an_array_still_fits():
    fresh = TrainState.create(apply_fn=None, params={"w": jnp.ones(2)}, tx=optax.sgd(1.0))
    jt.save(1, (jax.jit(lambda state: state.apply_gradients(grads=state.params))(fresh), 0.25))
    _, (state, best) = jt.restore((fresh, 0))
    assert (state.step, state.params["w"].tolist(), best) == (1, [0, 0], 0.25)


def test_a_misfit_names_each_leaf_and_changes_nothing(tmp_path):
    jt.save(1, {"model": Tied(0), "half": jnp.ones(2, jnp.float16), "old": 1}, storage=tmp_path)
    model = Tied(1, width=4)
    before = signature(nnx.state(model))
    with pytest.raises(ValueError, match="does not fit") as caught:
        jt.restore({"model": model, "half": jnp.ones(2), "new": "a"}, storage=tmp_path)
    for line in [
        "['kernel']: float32 of shape (3, 3) in the checkpoint, float32 of shape (4, 4) in the state",
        "state['half']: float16 of shape (2,) in the checkpoint, float32 of shape (2,) in the state",
        "state['new']: missing from the checkpoint",
        "state['old']: a Python int in the checkpoint, missing from the state",
    ]:
        assert line in str(caught.value)
    assert signature(nnx.state(model)) == before


def test_the_state_may_be_donated_or_changed_right_after_a_save(tmp_path):
    job, records = enter_job(tmp_path)
    advance = jax.jit(lambda weights: weights + 1, donate_argnums=0)
    weights, counts = jnp.zeros(1 << 21), np.zeros(1 << 18)
    for step in range(1, 8):
        weights = advance(weights)
        counts += 1
        jt.save(step, (weights, counts), every=2, keep=2)
    for finish in job.on_return:
        finish()
    assert Folder(tmp_path).steps() == [6, 7]
    for step in (6, 7):
        assert all((leaf == step).all() for leaf in jt.load_checkpoint(tmp_path, step=step)[1])
    assert [data["step"] for kind, data in records if kind == "checkpoint"] == [2, 4, 6, 7]
    assert [data for kind, data in records if kind == "busy"][-1] == {"reason": None}


def test_leftovers_are_ignored_then_removed_and_other_files_stay(tmp_path):
    jt.save(1, 1.5, storage=tmp_path)
    for name in ("jt-step-00000002", "jt-step-00000003.orbax-checkpoint-tmp", "4", "step-5"):
        shutil.copytree(tmp_path / "jt-step-00000001", tmp_path / name)
    (tmp_path / "jt-step-00000002" / "jaxtrain.json").unlink()
    assert jt.restore(0.0, storage=tmp_path) == (1, 1.5)
    jt.save(2, 2.5, keep=1, storage=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["4", "jt-step-00000002", "step-5"]
    assert jt.load_checkpoint(tmp_path) == (2, 2.5)


def test_steps_that_are_already_there_are_never_overwritten(tmp_path):
    _, records = enter_job(tmp_path)
    jt.save(5, "first")
    jt.save(5, "first")
    assert "warning" not in dict(records)

    _, records = enter_job(tmp_path)
    jt.save(5, "a run that did not restore")
    assert "already holds step 5" in dict(records)["warning"]["message"]
    with pytest.raises(ValueError, match="already holds step 5, so step 2 was not saved"):
        jt.save(2, "an earlier step")

    enter_job(tmp_path, attempt=2)
    jt.save(2, "a retry that did not restore")
    assert jt.restore("") == (5, "first")


def test_a_state_that_could_not_be_resumed_is_pointed_out_when_it_is_saved():
    jt.restore({"w": np.ones(2)})
    with pytest.warns(UserWarning, match=r"could not resume.*\n.*state\['w'\]"):
        jt.save(1, {"w": np.ones(3)})


def test_calling_a_function_again_in_the_notebook_starts_afresh_unless_it_names_storage(tmp_path):
    async def train(**where):  # A kernel runs its cells inside an event loop.
        start, _ = jt.restore(jnp.zeros(2), **where)
        jt.save(start + 1, jnp.ones(2), **where)
        return start

    assert [asyncio.run(train()) for _ in range(2)] == [0, 0]
    assert [asyncio.run(train(storage=tmp_path)) for _ in range(2)] == [0, 1]
    shutil.rmtree(tmp_path)
    assert [asyncio.run(train(storage=tmp_path)) for _ in range(2)] == [0, 1]


def test_a_preempted_rank_saves_at_its_next_call(tmp_path):
    job, _ = enter_job(tmp_path)
    jt.save(1, 1, every=100)
    (stop,) = job.on_preemption
    stop()
    with pytest.raises(context.Preempted):
        jt.save(2, 2, every=100)
    assert jt.load_checkpoint(tmp_path) == (2, 2)


def test_a_job_without_storage_fails_at_the_first_call():
    enter_job(None)
    with pytest.raises(RuntimeError, match="Add --storage"):
        jt.restore(0)
    with pytest.raises(RuntimeError, match="Add --storage"):
        jt.save(1, 0, every=1000)


def test_a_write_that_fails_in_the_background_fails_the_job(tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    job, _ = enter_job(tmp_path)
    jt.save(1, 1, wait=True)
    monkeypatch.setattr(Folder, "commit", full)
    jt.save(2, 2, keep=1)
    with pytest.raises(OSError, match=r"step 2 could not be written.*No space left"):
        job.on_return[0]()
    assert jt.restore(0) == (1, 1)


def test_damage_and_newer_formats_are_named(saved, tmp_path):
    step = shutil.copytree(saved, tmp_path / "copy") / "jt-step-00000007"
    (step / "manifest.ocdbt").write_text("")
    with pytest.raises(OSError, match="jt-step-00000007 could not be read"):
        jt.load_checkpoint(step.parent)
    (step / "jaxtrain.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(ValueError, match="has format 3"):
        jt.load_checkpoint(step.parent)


@pytest.mark.parametrize("name", ["mlp-[64, 64]", "a*/**/b?", "{a,b}|c"])
def test_a_path_is_no_pattern(tmp_path, name):
    jt.save(1, np.arange(3), storage=tmp_path / name)
    assert jt.load_checkpoint(tmp_path / name)[1].tolist() == [0, 1, 2]


def flip(path, bit):
    content = bytearray(path.read_bytes())
    content[bit // 8] ^= 1 << bit % 8
    path.write_bytes(content)


def test_any_flipped_bit_or_missing_file_is_noticed(saved, tmp_path):
    step = shutil.copytree(saved, tmp_path / "copy") / "jt-step-00000007"
    draw = random.Random(0)
    for path in [path for path in sorted(step.rglob("*")) if path.is_file() and path.stat().st_size]:
        is_manifest = path.name == "jaxtrain.json"
        for bit in draw.sample(range(8 * path.stat().st_size), 200 if is_manifest else 2):
            flip(path, bit)
            with pytest.raises((OSError, ValueError), match=r"is damaged|has format"):
                jt.load_checkpoint(step.parent)
            flip(path, bit)
        if not is_manifest:
            path.rename(tmp_path / "aside")
            with pytest.raises(OSError, match="is missing"):
                jt.restore(assorted(2), storage=step.parent)
            (tmp_path / "aside").rename(path)
    assert jt.load_checkpoint(step.parent)[0] == 7


def test_a_run_goes_on_from_the_last_sound_step_and_saves_over_the_damage(tmp_path):
    for step in (1, 2, 3):
        jt.save(step, np.full(4, step), storage=tmp_path)
    flip(tmp_path / "jt-step-00000003" / "jaxtrain.json", 400)
    flip(next(tmp_path.glob("jt-step-00000002/ocdbt.process_0/d/*")), 9)
    with pytest.warns(UserWarning, match="00000003 .*damaged.*00000002 .*damaged.* Step 1 is used instead"):
        assert jt.load_checkpoint(tmp_path)[1].tolist() == [1] * 4
    with pytest.raises(OSError, match="is damaged"):
        jt.load_checkpoint(tmp_path, step=2)

    _, records = enter_job(tmp_path)
    step, state = jt.restore(np.zeros(4, int))
    assert (step, state.tolist()) == (1, [1] * 4)
    assert "Step 1 is used instead" in dict(records)["warning"]["message"]
    jt.save(2, state + 10, wait=True)
    assert jt.load_checkpoint(tmp_path)[1].tolist() == [11] * 4


@pytest.mark.parametrize(("order", "steps"), [("rs", range(4)), ("sr", range(4)), ("rrrs", range(12))])
def test_the_default_step_of_a_report_goes_on_from_the_checkpoint(tmp_path, order, steps):
    written = []
    for attempt, end in (1, 2), (2, 4):
        job, _ = enter_job(tmp_path, attempt)
        reporting.activate(reporting.Reporter(lambda record: written.extend(row[0] for row in record.rows)))
        for step in range(jt.restore(0)[0] + 1, end + 1):
            for call in order:
                jt.report(n=1) if call == "r" else jt.save(step, 0, every=2)
        for finish in job.on_return:
            finish()
    assert written == list(steps)


def test_a_pause_is_excused_only_while_the_work_gets_on(monkeypatch):
    monkeypatch.setattr(stall_excuses, "QUIET_SECONDS", 0.05)
    said, written, frozen = queue.SimpleQueue(), itertools.repeat(0), threading.Event()
    job = context.JobContext(0, 1, 1, None, print, said.put)

    def expect(reason):
        assert any(said.get(timeout=60) == reason for _ in range(1000))

    with stall_excuses.excused(job, "saving", 0, lambda: next(written)):
        expect("saving")
        expect(None)
        written = itertools.count(1)
        expect("saving")
        written = iter(frozen.wait, True)  # The file system itself no longer answers.
        expect(None)
    frozen.set()


def test_bad_input_is_explained(saved, tmp_path):
    (tmp_path / "file").touch()
    for call, message in [
        (lambda: jt.save({"w": 1}, 3), "step must be a whole number, but it is a dict"),
        (lambda: jt.save(1, 1, every=0), "every must be at least 1"),
        (lambda: jt.save(1, 1, every="10"), 'or a duration such as "10m"'),
        (lambda: jt.save(1, 1, every="0s"), 'or a duration such as "10m"'),
        (lambda: jt.save(1, 1, score=np.ones(2)), r"one number, but it has shape \(2,\)"),
        (lambda: jt.save(1, 1, score="low"), "one number, but it is a str"),
        (lambda: jt.save(1, 1, mode="lowest"), 'mode must be "min" or "max"'),
        (lambda: jt.restore(1, step="last"), 'a whole number or "best"'),
        (lambda: jt.load_checkpoint(saved, step="best"), "has a score, so none is the best"),
        (lambda: jt.load_checkpoint(saved, partial=True), "Give jt.load_checkpoint that state"),
        (lambda: jt.load_checkpoint(saved, rank=1), "saved by 1 rank, so it has no rank 1"),
        (lambda: jt.save(1, 1, keep=0), "keep must be at least 1"),
        (lambda: jt.save(1, {"seen": {1}}), r"state\['seen'\] is a set"),
        (lambda: jt.restore([np.array(["a"])]), r"state\[0\] is an array of <U1"),
        (lambda: jax.jit(lambda x: jt.save(1, x))(1.0), "outside jit"),
        (lambda: jt.restore(1, storage=tmp_path / "file" / "run"), "cannot be written"),
        (lambda: jt.load_checkpoint(tmp_path / "nothing"), "There is no checkpoint in"),
        (lambda: jt.load_checkpoint(saved, step=3), r"It has steps \[7\]"),
        (lambda: jt.restore(1, storage="ftp://nowhere/run"), "Give gs://BUCKET/FOLDER, s3://"),
        (lambda: jt.load_checkpoint(3), "takes a Job or a path"),
    ]:
        with pytest.raises((TypeError, ValueError, OSError), match=message):
            call()


def test_a_name_that_nfs_hides_until_its_folder_is_listed_is_found(tmp_path, monkeypatch):
    (tmp_path / "step").mkdir()
    listed, listdir, exists = [], os.listdir, Path.exists
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
    monkeypatch.setattr(Path, "exists", lambda path: exists(path) and path.parent in listed)
    assert places.Disk(str(tmp_path)).exists("step")


def test_credentials_that_tensorstore_cannot_use_are_named(tmp_path, monkeypatch):
    (tmp_path / "google.json").write_text('{"type": "external_account"}')
    (tmp_path / "aws").write_text("[profile work]\nsso_session = company\n")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "google.json"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    with pytest.raises(OSError, match="of the type external_account"):
        credentials.check_google()
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert "aws configure export-credentials" in credentials.advice("s3")
    monkeypatch.setenv("AWS_PROFILE", "home")
    assert "restart the kernel" in credentials.advice("s3")


def test_a_region_outside_the_commercial_cloud_has_its_own_server(monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_REGION", "us-gov-west-1")
    assert places.Bucket("s3://a/b").spec("")["endpoint"] == "https://s3.us-gov-west-1.amazonaws.com"
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert "endpoint" not in places.Bucket("s3://a/b").spec("")
