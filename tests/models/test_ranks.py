"""Split models, their files and tutorials' habits, in one job of two ranks with two devices each."""

import functools
import json

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxtrain_nb as jt

from . import programs

on_one_device = functools.cache(programs.train_on_one_device)
DRAW = np.random.default_rng(0)
TENSORS = {
    **{f"matrix.{n}": DRAW.normal(size=(256, 64)).astype(np.float32) for n in range(4)},
    "odd rows": DRAW.normal(size=(33, 64)).astype(jnp.bfloat16),
    "bias": DRAW.normal(size=7).astype(np.float16),
    "count": np.array(3, np.int32),
    "nothing": np.zeros((0, 4), np.float32),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    (folder / "given").mkdir()
    save_file(TENSORS, folder / "given" / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def job(folder):
    job = jt.submit(programs.tour, (str(folder),), nodes=2, devices=2, timeout="4m").wait()
    yield job
    job.delete()


@pytest.fixture(scope="module")
def ranks(job):
    return [job.result(rank) for rank in range(2)]


def test_none_of_it_draws_a_warning(job):
    assert job.state().warnings == []


@pytest.mark.parametrize("case", programs.CASES, ids=" ".join)
def test_an_unchanged_step_compiles_once_and_trains_the_weights_of_one_device(ranks, case):
    for rank in ranks:
        found = rank["trained"][case]
        for array, expected in zip(found["weights"], on_one_device(case[0]), strict=True):
            np.testing.assert_allclose(array, expected, atol=1e-5)
        assert found["share"] < 0.3
        assert (found["compiles"], found["moved"]) == (1, 0)
        if "two axes" in case:
            assert found["specs"] == {(), ("data", "model"), ("model", "data")}


def test_nnx_objects_stay_themselves_and_are_restored_split(ranks):
    assert [name for name, holds in ranks[1]["objects"].items() if not holds] == []


def test_each_rank_reads_its_slices_and_all_have_the_tensors(ranks):
    total = sum(each.nbytes for each in TENSORS.values())
    for found in (rank["files"] for rank in ranks):
        assert found["read"] < 0.55 * total
        assert found["share"] < 0.3
        assert found["spec"] == (None, "data")
        for name, tensor in TENSORS.items():
            np.testing.assert_array_equal(found["loaded"][name], tensor, strict=True)
            widened = tensor if name == "count" else tensor.astype(np.float32)
            np.testing.assert_array_equal(found["columns"][name], widened, strict=True)


def test_saved_files_replace_the_earlier_ones_and_safetensors_reads_them(ranks, folder):
    homes = json.loads((folder / "saved" / "model.safetensors.index.json").read_text())["weight_map"]
    assert {path.name for path in (folder / "saved").iterdir()} == {
        *homes.values(),
        "model.safetensors.index.json",
    }
    assert len(set(homes.values())) > 1
    for name, tensor in TENSORS.items():
        np.testing.assert_array_equal(load_file(folder / "saved" / homes[name])[name], tensor, strict=True)
    assert all("could not write" in rank["files"]["refusal"] for rank in ranks)


def test_a_short_batch_gives_the_result_of_one_process(ranks):
    assert [rank["habits"]["short batch"] for rank in ranks] == [3, 3]


def test_a_batch_that_is_made_in_the_step_is_split(ranks):
    found = ranks[1]["habits"]
    assert found["made in jit"] == {"noise": (2, 2), "fixed": (2,)}
    assert found["noise"] < 1e-6
    assert found["explicit in jit"] == ("batch",)


def test_a_streams_filler_rows_are_real(ranks):
    for cut in 0, 10:
        assert ranks[0]["habits"]["mean", cut] == pytest.approx(np.log(np.arange(1, 14)).mean())


def test_predictions_are_gathered_in_order_without_filler(ranks):
    for rank in ranks:
        assert rank["habits"]["predictions"].tolist() == list(range(2, 28, 2))
