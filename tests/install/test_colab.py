"""Beside the old IPython, ipywidgets and ipykernel that Colab pins. Colab itself is not run."""

import pytest

from tests.gallery.running import ROOT

from .environments import create, install, run

pytestmark = pytest.mark.timeout(1500)

PINNED = [
    "ipython==7.34.0",
    "ipywidgets==7.7.1",
    "ipykernel==6.17.1",
    "traitlets==5.7.1",
    "jupyter-client==7.4.9",
]


def test_installing_replaces_none_of_them_and_a_kernel_runs_jobs_with_them(tmp_path):
    programs = create("3.12", tmp_path)
    install(programs, *PINNED, "setuptools", cwd=tmp_path)
    install(programs, ROOT, "pytest", "pytest-timeout", "hypothesis", cwd=tmp_path)
    versions = "from importlib.metadata import version; import sys; print(*map(version, sys.argv[1:]))"
    names, wanted = zip(*(pin.split("==") for pin in PINNED), strict=True)
    assert tuple(run(programs / "python", "-c", versions, *names, cwd=tmp_path).split()) == wanted
    run(programs / "python", "-m", "pytest", "-q", "-W", "default", "tests/install/in_colab.py", cwd=ROOT)
