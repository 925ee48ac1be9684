"""GPT-2 weights, between Hugging Face's files and the gallery's model."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import safe_open
from safetensors.numpy import save_file

from downloads import DataError, hub_file

# Both sides store a dense layer as inputs x outputs, so nothing is transposed.
_BLOCK_LAYERS = {
    "attention_norm": "ln_1",
    "attention_in": "attn.c_attn",
    "attention_out": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp_in": "mlp.c_fc",
    "mlp_out": "mlp.c_proj",
}
_NAMES = {
    "tokens/embedding": "wte.weight",
    "positions/embedding": "wpe.weight",
    "norm/scale": "ln_f.weight",
    "norm/bias": "ln_f.bias",
    **{f"blocks/{ours}/bias": f"h.{{}}.{theirs}.bias" for ours, theirs in _BLOCK_LAYERS.items()},
    **{
        f"blocks/{ours}/{'scale' if ours.endswith('norm') else 'kernel'}": f"h.{{}}.{theirs}.weight"
        for ours, theirs in _BLOCK_LAYERS.items()
    },
}
_SIZES = {
    "vocabulary": "vocab_size",
    "context": "n_positions",
    "layers": "n_layer",
    "heads": "n_head",
    "width": "n_embd",
}
# Settings that a GPT-2 file can change, and that the gallery's model cannot.
_FIXED = {
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def load(model: str) -> tuple[dict[str, int], dict[str, Any]]:
    """The sizes and the nested weights of a GPT-2 on Hugging Face, or in a folder."""
    config = json.loads(hub_file(model, "config.json").read_text())
    odd = [name for name, value in _FIXED.items() if config.get(name, value) != value]
    if config.get("model_type") != "gpt2" or odd:
        raise DataError(
            f"{model} differs from GPT-2 in its {', '.join(odd) or 'model_type'}. "
            "Choose a model such as openai-community/gpt2 or distilbert/distilgpt2."
        )
    with safe_open(hub_file(model, "model.safetensors"), "np") as file:
        prefix = "transformer." if "transformer.wte.weight" in file.keys() else ""  # noqa: SIM118

        def read(name: str) -> np.ndarray:
            if "{}" in name:
                return np.stack([read(name.format(layer)) for layer in range(config["n_layer"])])
            return np.asarray(file.get_tensor(prefix + name), np.float32)

        weights = {ours: read(theirs) for ours, theirs in _NAMES.items()}
    return {ours: config[theirs] for ours, theirs in _SIZES.items()}, unflatten_dict(weights, sep="/")


def export(weights: dict[str, Any], model: str, folder: Path) -> None:
    """Write a folder for `transformers`: these weights, with the configuration and tokenizer of `model`."""
    tensors = {}
    for ours, array in flatten_dict(weights, sep="/").items():
        name = f"transformer.{_NAMES[ours]}"
        layers = enumerate(array) if "{}" in name else [(None, array)]
        tensors |= {name.format(layer): np.ascontiguousarray(part) for layer, part in layers}
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "tokenizer.json"):
        source = hub_file(model, name)
        if source.resolve() != (folder / name).resolve():
            shutil.copyfile(source, folder / name)
    partial = folder / "model.safetensors.partial"
    save_file(tensors, partial, metadata={"format": "pt"})
    partial.replace(folder / "model.safetensors")
