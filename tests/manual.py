"""Runs the examples of a page of the manual."""

import re
from pathlib import Path

from .kernel import Kernel

ROOT = Path(__file__).parents[1]
# Their examples need a cluster, so their own suites run them.
CLUSTER_PAGES = ("kubernetes.md", "administrators.md", "ray.md", "ssh.md", "slurm.md")


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```$", Path(page).read_text(), re.MULTILINE | re.DOTALL)


def run_page(page, folder, before="", **environment):
    """Run each Python block as a cell of one new notebook, after `before`. Returns what they printed.

    The page's TOML blocks, if it has any, are the notebook's jaxtrain.toml.
    """
    cells = blocks(page)
    assert cells, f"{page} has no examples"
    if settings := blocks(page, "toml"):
        Path(folder, "jaxtrain.toml").write_text("\n".join(settings))
    with Kernel(folder, **{"JAXTRAIN_VIEW": "text", **environment}) as kernel:
        kernel.run(f"%load_ext jaxtrain_nb\nimport jaxtrain_nb as jt\n{before}")
        return "".join(kernel.run(cell).text for cell in cells)
