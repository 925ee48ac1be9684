"""Notebooks in the manner of each library's tutorial, with the magic line and one call added."""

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
    assert train.count("jt.shard(") == 1
    _, expected = run(kernel, prepare, train.replace("jt.shard(", "("), evaluate)

    accuracy, weights = run(kernel, prepare, f"%%jaxtrain --nodes 2 --pull\n{train}", evaluate)

    assert kernel.value("_job.state().warnings") == []
    assert accuracy > 0.85
    for found, wanted in zip(weights, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)
