"""gpt2.ipynb: a short run on two processes, and a second that resumes it on one."""

import math

import numpy as np
import pytest

from .running import run_notebook

pytestmark = pytest.mark.timeout(1500)

EXPERIMENTS = """
large = PRESETS["gpt2"]
large = Shape(corpora.BytePairs.size, large.context, large.layers, large.heads, large.width)
large_outline = nnx.eval_shape(lambda: GPT(large, "float32", nnx.Rngs(0)))
large_count = sum(leaf.size for leaf in jax.tree.leaves(large_outline))

rows = np.array(token_file.windows(recipe.context, 1)[0][:800:100])
trained = nnx.merge(nnx.graphdef(outline), weights)
edited = rows.copy()
edited[:, 10] += 1
logits = np.array([jax.jit(GPT.__call__)(trained, each[:, :-1]) for each in (rows, edited)])

moves = []
for parts in (1, 4):
    recipe = replace(recipe, accumulate=parts)
    state = trained, nnx.Optimizer(trained, optax.sgd(1), wrt=nnx.Param)
    # A new function each time, so that it is traced with the new recipe.
    (moved, _), _ = jax.jit(lambda state: train_step.__wrapped__(state, rows))(state)
    moves.append(np.concatenate([np.ravel(a - b) for a, b in zip(*map(jax.tree.leaves, (moved, trained)))]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gpt2")


@pytest.fixture(scope="module")
def first(folder):
    read = ["validation_losses", "metrics", "sample_text", "tokenizer.size", "large_count", "logits", "moves"]
    parameters = {
        "changes": {"steps": 60, "save_every": 25},
        "sample_tokens": 50,
        "storage": folder / "a run",
    }
    return run_notebook("gpt2", folder, read=read, then=EXPERIMENTS, **parameters)


def test_it_learns_and_writes(first):
    losses = first["validation_losses"]
    assert losses[0] == pytest.approx(math.log(first["tokenizer.size"]), abs=0.3)
    assert losses[60] < 2.9
    assert first["metrics"]["tokens_per_second"].count() == 6
    assert first["sample_text"].startswith("The ")
    assert len(first["sample_text"]) == 54
    assert len(set(first["sample_text"])) > 8


def test_the_largest_preset_is_gpt2(first):
    assert first["large_count"] == 124_439_808


def test_a_token_affects_only_what_follows(first):
    plain, edited = first["logits"]
    np.testing.assert_array_equal(plain[:, :10], edited[:, :10])
    assert np.abs(plain[:, 11] - edited[:, 11]).max() > 1e-3


def test_accumulated_gradients_are_those_of_the_whole_batch(first):
    whole, accumulated = first["moves"]
    assert np.abs(whole).max() > 0.01
    np.testing.assert_allclose(accumulated, whole, atol=1e-5)


def test_a_later_job_resumes_at_another_size_and_precision(first, folder):
    changes = {"steps": 100, "accumulate": 2, "dtype": "bfloat16"}
    parameters = {"nodes": 1, "changes": changes, "sample_tokens": 1, "storage": folder / "a run"}
    losses = run_notebook("gpt2", folder, read=["validation_losses"], **parameters)["validation_losses"]

    assert list(losses.index) == [60, 100]
    assert losses[60] == pytest.approx(first["validation_losses"][60], abs=0.02)
    assert losses[100] < losses[60]
