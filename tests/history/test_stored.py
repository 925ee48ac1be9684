"""What releases stored. `scripts/store_example.py` made `stored/`; never make a folder again, add one."""

import dataclasses
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxtrain_nb as jt

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def format_1(empty_home):
    shutil.copytree(STORED / "format-1", empty_home, dirs_exist_ok=True)
    return empty_home


@pytest.fixture
def values(format_1):
    return jt.attach("values").result()


def test_a_job_and_its_checkpoint_open_whole(format_1):
    job = jt.attach("stored")
    assert (job.status, "step 1" in job.logs(1)) == ("succeeded", True)
    assert [(row["step"], row["loss"]) for row in job.metrics(0)] == [(0, 1), (1, 0.5)]
    assert [event["step"] for event in job.events() if event["kind"] == "checkpoint"][:1] == [2]
    result = job.result()
    assert (result["weights"].tolist(), result["note"]) == ([0, 1, 2, 3], "é")
    step, state = jt.load_checkpoint(format_1 / "checkpoints")
    assert (step, state["weights"].tolist()) == (2, [0, 1, 2, 3])


@pytest.mark.parametrize("name", ["format-1/checkpoints", "checkpoint-1", "checkpoint-2"])
def test_a_checkpoint_of_each_release_is_resumed_and_saved_over(name, tmp_path):
    folder = shutil.copytree(STORED / name, tmp_path / "copy")
    fresh = {"weights": np.zeros(4, np.float32)}
    step, state = jt.restore(fresh, storage=folder, partial=True)
    assert (step, state["weights"].tolist()) == (2, [0, 1, 2, 3])
    if name != "checkpoint-2":
        assert jt.restore(fresh, storage=folder)[0] == 2
    jt.save(3, state, score=0, keep=1, storage=folder)
    assert jt.load_checkpoint(folder, step="best")[0] == 3


def test_a_checkpoint_has_each_ranks_own_values():
    for rank in range(2):
        own = {"offset": 0, "rng": np.random.default_rng()}
        _, state = jt.load_checkpoint(STORED / "checkpoint-2", own, "best", partial=True, rank=rank)
        assert (state["offset"], state["rng"].random()) == (rank, np.random.default_rng(rank).random())


def test_classes_in_a_result(values):
    assert (values["enum"].name, values["pair"].right, values["point"].y) == ("RED", 2, 2)
    assert dataclasses.asdict(values["config"]) == {"width": 3, "tags": []}
    assert (values["square"].doubled, values["square"].name, values["made"].answer) == (8, "<", 42)
    assert jax.tree.map(lambda leaf: leaf + 1, values["box"]).content.tolist() == [1, 2]


def test_functions_in_a_result(values):
    assert [values["closure"](), values["partial"](), values["method"]()] == [12, 15, 4]
    assert [values["lambda"](9), values["cached"](4), values["jitted"](2, 3)] == [3, 24, 6]
    assert [values["dispatch"](1), values["dispatch"]("1")] == ["int", "other"]


def test_models_and_arrays_in_a_result(values):
    assert values["model"](np.ones(2)).tolist() == [12]
    np.testing.assert_allclose(values["optax"][0].mu["w"], 0.1, rtol=1e-6)
    assert jax.random.bits(values["key"]) == jax.random.bits(jax.random.key(7))
    assert values["legacy key"].tolist() == [0, 7]
    np.testing.assert_array_equal(values["sharded"], np.arange(12).reshape(4, 3))
    np.testing.assert_array_equal(values["large"], np.arange(20_000))
    assert (values["bfloat16"].dtype.name, values["ref"].tolist()) == ("bfloat16", [1, 1])
    assert (dict(values["mesh"].shape), values["device"].process_index) == ({"data": 2}, 1)


def test_references_in_a_result(values):
    assert (values["module"], values["pattern"].pattern) == (re, "a+")
    assert (dict(values["view"]), list(values["keys"])) == ({"a": 1}, ["a"])
    *public, error, status, display = values["ours"]
    assert public == [jt, jt.report, jt.batches, jt.save]
    assert (type(error), status, display.__name__) == (jt.JobFailed, jt.Status.FAILED, "display")
