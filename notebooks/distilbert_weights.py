"""DistilBERT's weights, from Hugging Face's files to the gallery's model."""

import json
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict
from safetensors.numpy import load_file

from downloads import DataError, hub_file

_LAYER_PARTS = {
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "attention_out": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "mlp_in": "ffn.lin1",
    "mlp_out": "ffn.lin2",
    "mlp_norm": "output_layer_norm",
}
_SIZES = {
    "vocabulary": "vocab_size",
    "context": "max_position_embeddings",
    "layers": "n_layers",
    "heads": "n_heads",
    "width": "dim",
    "hidden": "hidden_dim",
}


def load(model: str, seed: int = 0) -> tuple[dict[str, int], dict[str, Any]]:
    """The sizes and the nested weights. A model with no head for answers gets a random one."""
    config = json.loads(hub_file(model, "config.json").read_text())
    if config.get("model_type") != "distilbert" or config.get("activation") != "gelu":
        raise DataError(f"{model} is no DistilBERT. Choose one such as distilbert/distilbert-base-uncased.")
    file = load_file(hub_file(model, "model.safetensors"))
    tensors = {name.removeprefix("distilbert."): np.asarray(each, np.float32) for name, each in file.items()}
    head = np.random.default_rng(seed).normal(0, 0.02, (2, config["dim"])).astype(np.float32)
    weights = {
        "tokens/embedding": tensors["embeddings.word_embeddings.weight"],
        "positions/embedding": tensors["embeddings.position_embeddings.weight"],
        "norm/scale": tensors["embeddings.LayerNorm.weight"],
        "norm/bias": tensors["embeddings.LayerNorm.bias"],
        # PyTorch stores a dense layer as outputs x inputs, and Flax the other way round.
        "head/kernel": tensors.get("qa_outputs.weight", head).T.copy(),
        "head/bias": tensors.get("qa_outputs.bias", np.zeros(2, np.float32)),
    }
    for ours, theirs in _LAYER_PARTS.items():
        for leaf, kind in (("scale" if ours.endswith("norm") else "kernel", "weight"), ("bias", "bias")):
            layers = [tensors[f"transformer.layer.{n}.{theirs}.{kind}"].T for n in range(config["n_layers"])]
            weights[f"layers/{ours}/{leaf}"] = np.ascontiguousarray(np.stack(layers))
    return {ours: config[theirs] for ours, theirs in _SIZES.items()}, unflatten_dict(weights, sep="/")
