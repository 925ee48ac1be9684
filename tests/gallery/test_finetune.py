"""gpt2_finetune.ipynb on DistilGPT2, which comes from Hugging Face."""

import json

import numpy as np
import pytest
from safetensors import safe_open

from scripts.check_transformers import TEXT

from .running import run_notebook

pytestmark = pytest.mark.timeout(1500)

MODEL = "distilbert/distilgpt2"
# What scripts/check_transformers.py prints for it, from transformers 5.27.1.
TRANSFORMERS_LOSS = 5.30384

CHECKS = f"""
released_loss = float(jax.jit(row_losses)(model_of(released), np.array([tokenizer.encode({TEXT!r})]))[0])
_, reloaded = gpt2_weights.load(str(exported))
same_after_reload = jax.tree.all(jax.tree.map(np.array_equal, reloaded, tuned))
unchanged = sum(jax.tree.leaves(jax.tree.map(np.array_equal, released, tuned)))
"""


def shapes_in(path):
    with safe_open(path, "np") as file:
        names = file.keys()
        return {name: file.get_slice(name).get_shape() for name in names if not name.endswith(".attn.bias")}


def test_finetuning(gallery, tmp_path):
    try:
        original = gallery.downloads.hub_file(MODEL, "model.safetensors")
        gallery.corpora.BytePairs()
    except gallery.downloads.DataError as error:
        pytest.skip(str(error))
    read = ["before", "after", "shares", "samples", "released_loss", "same_after_reload", "unchanged"]
    small = {"steps": 2, "batch_size": 2, "context": 32, "validation_rows": 4, "sample_tokens": 4}
    run = run_notebook("gpt2_finetune", tmp_path, read=read, then=CHECKS, pretrained=MODEL, **small)

    assert run["released_loss"] == pytest.approx(TRANSFORMERS_LOSS, abs=1e-4)
    assert run["after"] < 0.95 * run["before"]
    np.testing.assert_allclose(list(run["shares"].values()), [0.5, 0.5], atol=1e-6)
    assert run["unchanged"] == 0
    assert [len(text) > len("A class definition") for text in run["samples"].values()] == [True, True]

    exported = tmp_path / "outputs" / "gpt2-finetuned" / "model.safetensors"
    assert shapes_in(exported) == shapes_in(original)
    assert run["same_after_reload"]
    exported.unlink()  # Pytest keeps its last few folders, and this file is a third of a gigabyte.


def test_a_model_that_is_not_quite_gpt2_is_refused(gallery, tmp_path):
    import gpt2_weights

    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2", "activation_function": "relu"}))
    with pytest.raises(gallery.downloads.DataError, match="differs from GPT-2 in its activation_function"):
        gpt2_weights.load(str(tmp_path))
