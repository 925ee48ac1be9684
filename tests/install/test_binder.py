"""The steps that repo2docker takes for binder/, followed in a new environment. No image is built."""

import json
import os

import pytest

from tests.gallery.running import ROOT

from .environments import create, install, run

pytestmark = pytest.mark.timeout(1500)


def test_binder_opens_on_the_index_and_fits_in_its_memory(tmp_path):
    home = tmp_path / "home"
    run("git", "clone", ROOT, home, cwd=tmp_path)
    programs = create((home / "binder" / "runtime.txt").read_text().strip().removeprefix("python-"), tmp_path)
    install(programs, "-r", "binder/requirements.txt", cwd=home)
    binder = {"cwd": home, "HOME": str(home), "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    run("binder/postBuild", **binder)

    workspace = json.loads(run("jupyter", "lab", "workspaces", "export", **binder))
    opened = workspace["data"]["layout-restorer:data"]["main"]["current"]
    assert opened == "notebook:notebooks/index.ipynb"
    assert (home / workspace["data"][opened]["data"]["path"]).is_file()

    _, gigabytes, _ = run("python", "scripts/peak_memory.py", "quickstart", **binder).split()
    assert 0.3 < float(gigabytes) < 2
