"""smollm2.ipynb on the released model, which comes from Hugging Face."""

import nbformat
import numpy as np
import pytest
from safetensors import safe_open

from jaxtrain_nb.cli.examples import copy_gallery
from scripts.check_transformers import TEXT

from .running import execute

pytestmark = pytest.mark.timeout(1500)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# From transformers 5.27.1 in float32: after the last token of TEXT, the logits of every 8192nd token.
TRANSFORMERS_LOGITS = [7.1555, -1.49506, -1.35611, 6.62345, 3.06727, 2.13804]
RELEASED_LOGITS = (
    "%%jaxtrain --session smollm --out released\njt.gather(nnx.jit(Llama.__call__)(model, known))"
)


def shapes_in(path):
    with safe_open(path, "np") as file:
        names = file.keys()
        return {name: file.get_slice(name).get_shape() for name in names}


def test_smollm2(gallery, tmp_path):
    try:
        original = gallery.downloads.hub_file(MODEL, "model.safetensors")
    except gallery.downloads.DataError as error:
        pytest.skip(str(error))
    copy_gallery(tmp_path)
    notebook = nbformat.read(tmp_path / "smollm2.ipynb", as_version=4)
    (loaded,) = (at for at, cell in enumerate(notebook.cells) if "load" in cell.metadata.get("tags", ()))
    checks = (f"known = np.array([tokenizer.encode({TEXT!r}).ids])", RELEASED_LOGITS)
    notebook.cells[loaded + 2 : loaded + 2] = map(nbformat.v4.new_code_cell, checks)
    nbformat.write(notebook, tmp_path / "smollm2.ipynb")

    logits = "released.result()[0, -1, ::8192]"
    read = ["loss_before", "loss_after", "sample_before", "sample_after", "held", logits]
    run = execute("smollm2", tmp_path, read=read, steps=2, batch_size=2, context=16, sample_tokens=2)

    np.testing.assert_allclose(run[logits], TRANSFORMERS_LOGITS, atol=1e-3)
    assert run["loss_after"] < run["loss_before"]
    assert min(len(run["sample_before"]), len(run["sample_after"])) > len("A class definition")
    whole = 4 * sum(np.prod(shape) for shape in shapes_in(original).values())
    np.testing.assert_allclose(run["held"], [whole / 2] * 2, rtol=0.01)
    assert "Warning" not in run.printed
    assert "jaxtrain:" not in run.printed

    exported = tmp_path / "outputs" / "smollm2-finetuned" / "model.safetensors"
    assert shapes_in(exported) == shapes_in(original)
    exported.unlink()  # Pytest keeps its last few folders, and this file is half a gigabyte.
