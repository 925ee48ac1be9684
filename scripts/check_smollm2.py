"""Compare the logits of the gallery's SmolLM2, split over two ranks, with those of `transformers`.

    python -m scripts.check_smollm2 TORCH_PYTHON HuggingFaceTB/SmolLM2-135M-Instruct outputs/smollm2-finetuned

TORCH_PYTHON is an interpreter that has torch and transformers. Each model is a name on Hugging Face
or a folder, such as one that smollm2.ipynb saved.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
import numpy as np

from tests.kernel import Kernel

from .check_transformers import NOTEBOOKS, REFERENCE, TEXT, TOLERANCE

ON_RANKS = """%%jaxtrain --nodes 2
model = jt.shard_model(partial(Llama, config), jt.load_weights(name, dtype="float32"))
jt.gather(nnx.jit(Llama.__call__)(model, reference["tokens"]))
"""


def largest_difference(kernel: Kernel, model: str, torch_python: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "reference.npz"))
        in_float32 = REFERENCE.replace(
            "output_loading_info=True", "output_loading_info=True, dtype='float32'"
        )
        subprocess.run([torch_python, "-c", in_float32, model, TEXT, path], check=True)
        kernel.run(f"name, reference = {model!r}, dict(np.load({path!r}))")
    kernel.run("config = json.loads(hub_file(name, 'config.json').read_text())")
    kernel.run(ON_RANKS)
    difference = float(kernel.value("float(np.abs(_job.result() - reference['logits']).max())"))
    print(f"{model}: the logits differ by at most {difference:.1e}")
    return difference


def main(torch_python: str, *models: str) -> None:
    with Kernel(NOTEBOOKS, JAXTRAIN_VIEW="text") as kernel:
        kernel.run("%load_ext jaxtrain_nb")
        for cell in nbformat.read(NOTEBOOKS / "smollm2.ipynb", as_version=4).cells:
            if {"imports", "llama-model"} & set(cell.metadata.get("tags", ())):
                kernel.run(cell.source)
        sources = [str(Path(model).resolve()) if Path(model).exists() else model for model in models]
        differences = [largest_difference(kernel, source, torch_python) for source in sources]
    if not np.max(differences) <= TOLERANCE:
        sys.exit(f"That is more than {TOLERANCE}.")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
