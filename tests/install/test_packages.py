"""The package as users get it, with the newest dependencies that each Python allows."""

import urllib.request
from pathlib import Path

import pytest

from tests.gallery.running import ROOT, execute
from tests.jupyter import running_server

from .environments import UV, create, install, run

pytestmark = pytest.mark.timeout(1500)

# Building the widget reads its script from the installation, as a dashboard in a browser does.
WIDGET = "from jaxtrain_nb.notebook.widget import ViewWidget\nwidget = ViewWidget({}, print)"
EXPORT = """
import os
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
run_id = job.export("mlflow")
import mlflow
exported = mlflow.MlflowClient().get_metric_history(run_id, "loss")
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Two ways to the last commit: its wheel, built by way of a source archive, and its git URL."""
    folder = tmp_path_factory.mktemp("build")
    run("git", "clone", ROOT, "clone", cwd=folder)
    run(UV, "build", "--out-dir", folder, "clone", cwd=folder)
    (wheel,) = folder.glob("*.whl")
    return {"wheel": wheel.as_uri(), "git": f"git+{(folder / 'clone').as_uri()}", "clone": folder / "clone"}


def contents(folder, *patterns):
    return {path.name: path.read_bytes() for pattern in patterns for path in folder.glob(pattern)}


@pytest.mark.parametrize(
    ("source", "version", "trains"),
    [
        ("wheel", "3.12", True),
        ("wheel", "3.11", False),
        ("git", "3.11", True),
        ("git", "3.12", False),
    ],
)
def test_the_gallery_works_outside_the_checkout(sources, tmp_path, source, version, trains):
    programs = create(version, tmp_path)
    install(programs, f"jaxtrain-nb{'[gallery,mlflow]' if trains else ''} @ {sources[source]}", cwd=tmp_path)
    run(programs / "jaxtrain", "examples", "gallery", cwd=tmp_path)

    gallery = contents(sources["clone"] / "notebooks", "*.ipynb", "*.py")
    del gallery["conftest.py"]
    assert contents(tmp_path / "gallery", "*") == gallery
    assets = contents(sources["clone"], "jaxtrain_nb/notebook/static/*")
    assert assets
    assert contents(tmp_path, "venv/lib/*/site-packages/jaxtrain_nb/notebook/static/*") == assets
    extension = contents(sources["clone"] / "frontend/labextension", "*.json", "static/*")
    assert any(name.startswith("remoteEntry") for name in extension)
    assert (
        contents(tmp_path / "venv/share/jupyter/labextensions/jaxtrain-nb", "*.json", "static/*") == extension
    )
    if not trains:
        return

    with running_server(tmp_path, [programs / "jupyter-lab"], PYTHONPATH="") as server:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for path, wanted in (("jaxtrain/jobs", b'"cursor"'), ("lab", b'"name": "jaxtrain-nb"')):
            with opener.open(f"{server['url']}{path}?token={server['token']}") as response:
                assert wanted in response.read()

    read = ["accuracy", "jt.__file__", "len(widget._esm)", "len(exported)"]
    python = programs / "python"
    mnist = execute(
        "mnist", tmp_path / "gallery", python=python, then=WIDGET + EXPORT, read=read, epochs=2, sweep=[]
    )
    assert mnist["accuracy"] > 0.9
    assert mnist["len(exported)"] > 1
    assert Path(mnist["jt.__file__"]).is_relative_to(tmp_path / "venv")
    assert mnist["len(widget._esm)"] == len(assets["widget.js"].decode())
    assert any("Succeeded" in html for html in mnist.shown("text/html"))

    # The cache reaches into JAX, and this may be a newer one than the other suites have.
    install(programs, "pytest", "pytest-timeout", "hypothesis", "psutil", cwd=tmp_path)
    run(
        python,
        "-m",
        "pytest",
        "tests/backends/test_warm_start.py",
        "tests/compat/test_compat.py",
        "-k",
        "cache or pytree",
        cwd=sources["clone"],
    )
