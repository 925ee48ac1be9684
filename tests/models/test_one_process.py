"""Bad input to the calls for large models, and weights in a bucket."""

import importlib
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from safetensors.numpy import load_file, save_file

import jaxtrain_nb as jt
from jaxtrain_nb.shipping import library_settings
from jaxtrain_nb.training import places
from jaxtrain_nb.training.models import loading, saving
from jaxtrain_nb.training.models.layouts import Layouts
from jaxtrain_nb.training.models.weight_files import INDEX

WEIGHTS = {
    "up.weight": np.arange(24, dtype=np.float32).reshape(4, 6) * 1e4,
    "steps": np.arange(3, dtype=np.int32),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(WEIGHTS, "model.safetensors")
    whole = (tmp_path / "model.safetensors").read_bytes()
    (tmp_path / "cut.safetensors").write_bytes(whole[:-4])
    (tmp_path / "pointer.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "empty").mkdir()
    for name, homes in {
        "lacking": {"down": "model.safetensors"},
        "lost": {"down": "gone.safetensors"},
    }.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"weight_map": homes}))
    return tmp_path


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jt.load_weights("cut.safetensors"), "cut.safetensors is cut short"),
        (lambda: jt.load_weights("pointer.safetensors"), "is no safetensors file"),
        (lambda: jt.load_weights("lacking.json"), "down is in model.safetensors, which has no such tensor"),
        (lambda: jt.load_weights("lost.json"), "gone.safetensors does not exist"),
        (lambda: jt.load_weights("empty"), "has neither model.safetensors nor"),
        (lambda: jt.load_weights(".", dtype="int8"), "must be a floating-point type"),
        (lambda: jt.load_weights(".", dtype="float16"), "up.weight holds numbers that are too large"),
        (lambda: jt.shard_model(lambda w: w["up.wieght"], jt.load_weights(".")), "nearest are up.weight"),
        (lambda: jt.shard_model(WEIGHTS, WEIGHTS), "pass a tuple"),
        (lambda: jt.shard_model(object()), "found no arrays in this object"),
        (lambda: jt.shard_model(WEIGHTS, rules={"*weight": P()}), "not a regular expression"),
        (lambda: jt.shard_model(WEIGHTS, rules={"up": "data"}), "needs a PartitionSpec"),
        (lambda: jt.shard_model(WEIGHTS, rules={"up": P("heads")}), "names 'heads', but the mesh has"),
        (lambda: jt.shard_model(WEIGHTS, rules={"down": P()}), "'down' of jt.shard_model fits no array"),
        (lambda: jt.save_weights({"key": jax.random.key(0)}, "out"), "key is a key<fry>, which safetensors"),
        (lambda: jt.save_weights({"a.b": jnp.ones(1), "a": {"b": jnp.ones(1)}}, "out"), "Two tensors"),
        (lambda: jt.save_weights({}, "out"), "no tensors"),
        (lambda: jt.gather(jnp.ones(3), np.ones(4, bool)), "has 3 rows, but the mask has 4"),
        (lambda: jt.gather(jnp.ones(3), np.ones(3)), "one bool for each row"),
        (lambda: jax.jit(jt.gather)(jnp.ones(3)), "inside jit"),
    ],
)
def test_bad_input_is_explained(folder, call, message):
    with pytest.raises((TypeError, ValueError, KeyError, OSError, UserWarning), match=message):
        call()


def test_sizes_that_do_not_divide_are_named():
    layouts = Layouts(jt.mesh(), {"up": P("data")}, "jt.shard_model")
    layouts.mesh = jax.sharding.AbstractMesh((7,), ("data",))
    with pytest.raises(ValueError, match=r"splits up, of shape .* but 8 is not a multiple of 7"):
        layouts.of("up", (8, 8))
    assert [layouts.of("up", (7,)).spec, layouts.of("table", (1024, 1024)).spec] == [P("data"), P()]
    with pytest.warns(UserWarning, match=r"leaves 1 large array.* The largest is table"):
        layouts.warn_of_surprises()


def test_a_save_that_fails_leaves_the_earlier_weights(folder, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    before = sorted(folder.iterdir())
    with monkeypatch.context() as patch, pytest.raises(OSError, match="could not write"):
        patch.setattr(saving.os, "fsync", fail)
        jt.save_weights({"other": jnp.ones(2)}, folder)
    assert sorted(folder.iterdir()) == before
    assert load_file("model.safetensors").keys() == WEIGHTS.keys()


def test_a_bucket_is_written_in_small_files_and_read_by_ranges(folder, monkeypatch):
    class OnDisk(places.Bucket):
        """TensorStore's driver for files, in place of its driver for S3."""

        def spec(self, name):
            return {"driver": "file", "path": f"{folder}/{name}"}

    for module in loading, saving:
        monkeypatch.setattr(module, "place_of", OnDisk)
    monkeypatch.setattr(saving, "_BUCKET_FILE_BYTES", 100)
    jt.save_weights(WEIGHTS, "s3://runs/tuned")
    assert (folder / INDEX).exists()
    assert not (folder / "model.safetensors").exists()
    for name, loaded in jt.load_weights("s3://runs/tuned").items():
        np.testing.assert_array_equal(loaded, WEIGHTS[name], strict=True)
    with pytest.raises(ValueError, match="is cut short"):
        jt.load_weights("s3://runs/cut.safetensors")


def test_building_a_keras_model_does_not_count_as_seeding(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    keras = importlib.import_module("keras")
    before = library_settings.read()
    jt.shard_model(lambda: keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]))
    assert library_settings.read() == before
