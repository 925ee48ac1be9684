import re
from pathlib import Path

import pytest

from jaxtrain_nb.training import checkpoints, meshes


@pytest.mark.parametrize("page", ["data.md", "checkpoints.md"])
def test_the_examples_run(page, monkeypatch):
    monkeypatch.setattr(meshes, "_last", None)
    monkeypatch.setattr(checkpoints, "_current", None)
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    for example in examples:
        exec(compile(example, page, "exec"), {})
