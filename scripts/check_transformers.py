"""Compare the logits of the gallery's GPT-2 with those of `transformers`.

    python scripts/check_transformers.py TORCH_PYTHON openai-community/gpt2 outputs/gpt2-finetuned

TORCH_PYTHON is an interpreter that has torch and transformers. Each model is a name on Hugging Face
or a folder, such as one that gpt2_finetune.ipynb exported.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
import numpy as np

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
TOLERANCE = 1e-3
TEXT = (
    "Now is the winter of our discontent\nMade glorious summer by this sun of York;\n"
    "And all the clouds that lour'd upon our house\nIn the deep bosom of the ocean buried."
)
REFERENCE = """
import sys, numpy, torch, transformers
name, text, path = sys.argv[1:]
model, loading = transformers.AutoModelForCausalLM.from_pretrained(name, output_loading_info=True)
assert not loading["missing_keys"], loading
tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
with torch.no_grad():
    output = model(tokens, labels=tokens)
numpy.savez(path, tokens=tokens.numpy(), logits=output.logits.numpy())
print(f"transformers {transformers.__version__}, torch {torch.__version__}: loss {output.loss:.5f}")
"""


def notebook_model() -> dict[str, Any]:
    """What the fine-tuning notebook's imports and model define."""
    sys.path.insert(0, str(NOTEBOOKS))
    names: dict[str, Any] = {"__name__": __name__}
    for cell in nbformat.read(NOTEBOOKS / "gpt2_finetune.ipynb", as_version=4).cells:
        if {"imports", "gpt-model"} & set(cell.metadata.get("tags", ())):
            exec(cell.source, names)
    return names


def largest_difference(model: str, torch_python: str, names: dict[str, Any]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reference.npz")
        subprocess.run([torch_python, "-c", REFERENCE, model, TEXT, path], check=True)
        reference = dict(np.load(path))
    tokens = np.array([names["corpora"].BytePairs().encode(TEXT)])
    np.testing.assert_array_equal(tokens, reference["tokens"])

    nnx = names["nnx"]
    sizes, weights = names["gpt2_weights"].load(model)
    outline = nnx.eval_shape(lambda: names["GPT"](names["Shape"](**sizes), "float32", nnx.Rngs(0)))
    logits = nnx.jit(names["GPT"].__call__)(nnx.merge(nnx.graphdef(outline), weights), tokens)
    difference = float(np.abs(logits - reference["logits"]).max())
    print(f"{model}: the logits of {tokens.size} tokens differ by at most {difference:.1e}")
    return difference


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("torch_python", metavar="TORCH_PYTHON")
    parser.add_argument("models", nargs="+", metavar="MODEL")
    arguments = parser.parse_args()
    names = notebook_model()
    differences = [largest_difference(model, arguments.torch_python, names) for model in arguments.models]
    if not all(difference <= TOLERANCE for difference in differences):
        sys.exit(f"That is more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
