"""Notebooks in the manner of each library's tutorials, with the magic line and at most one call added."""

import re
from pathlib import Path

import numpy as np
import pytest

TUTORIALS = sorted(Path(__file__).parent.glob("with_*.py"))
OUTCOME = "(float(accuracy), [__import__('numpy').ravel(each).tolist() for each in weights])"


def run(kernel, *cells):
    kernel.run("%reset -f")
    for cell in cells:
        kernel.run(cell)
    return kernel.value(OUTCOME)


@pytest.mark.parametrize("tutorial", TUTORIALS, ids=lambda path: path.stem)
def test_two_ranks_train_the_weights_of_one_process_and_the_next_cell_has_them(kernel, tutorial):
    _, prepare, train, evaluate = re.split(r"^# %%.*\n", tutorial.read_text(), flags=re.MULTILINE)
    assert len(re.findall(r"\bjt\.", prepare + train + evaluate)) <= 1
    plain = train.replace("jt.shard(", "(").replace("jt.shard_model(build)", "build()")
    _, expected = run(kernel, prepare, plain, evaluate)

    accuracy, weights = run(kernel, prepare, f"%%jaxtrain --nodes 2 --pull\n{train}", evaluate)

    # Ranks that trained apart, or all computed the whole step, would have drawn a warning.
    assert kernel.value("_job.state().warnings") == []
    assert accuracy > 0.85
    for found, wanted in zip(weights, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)
