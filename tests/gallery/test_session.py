"""session.ipynb."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from .running import run_notebook

pytestmark = pytest.mark.timeout(1500)


def untrained_gpt2(folder, width=8):
    """Random weights in GPT-2's layout, with one narrow layer."""
    folder.mkdir()
    sizes = {"vocab_size": 50257, "n_positions": 32, "n_layer": 1, "n_head": 2, "n_embd": width}
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    rng = np.random.default_rng(0)
    tensors = {"wte.weight": rng.normal(0, 0.02, (50257, width)), "wpe.weight": np.zeros((32, width))}
    dense = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for name, (inputs, outputs) in dense.items():
        tensors[f"h.0.{name}.weight"] = rng.normal(0, 0.02, (inputs * width, outputs * width))
        tensors[f"h.0.{name}.bias"] = np.zeros(outputs * width)
    for name in ("ln_f", "h.0.ln_1", "h.0.ln_2"):
        tensors |= {f"{name}.weight": np.ones(width), f"{name}.bias": np.zeros(width)}
    save_file({name: each.astype(np.float32) for name, each in tensors.items()}, folder / "model.safetensors")
    return {"pretrained": folder, "learning_rate": 0.03}


@pytest.mark.parametrize("model", ["untrained", pytest.param("distilgpt2", marks=pytest.mark.nightly)])
def test_session(gallery, tmp_path, model):
    try:
        gallery.corpora.BytePairs()
    except gallery.downloads.DataError as error:
        pytest.skip(str(error))
    chosen = untrained_gpt2(tmp_path / "model") if model == "untrained" else {}
    read = ["before", "after", "reached", "sample", "held['bytes']['weights']", "'weights' in globals()"]
    run = run_notebook("session", tmp_path, read=read, steps=2, context=16, sample_tokens=3, **chosen)

    assert run["after"] < run["before"]
    assert run["reached"] == 6
    assert "Rank 1 raised KeyError: 'los'" in run.printed
    assert len(run["sample"]) > len("A class definition")
    first, second = run["held['bytes']['weights']"]
    assert first == second > 0
    assert not run["'weights' in globals()"]
