import os

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.local.backend import Exited

from .lab import running_lab

SETUP = "%load_ext jaxtrain_nb\nimport jaxtrain_nb as jt"


@pytest.fixture(scope="package")
def lab(tmp_path_factory, private_home):
    with running_lab(tmp_path_factory.mktemp("lab")) as running:
        yield running
    for job in jt.jobs():
        if not Exited.of(job.feed.journal):
            job.cancel()


@pytest.fixture(scope="package")
def shared_notebook(lab):
    notebook = lab.open("shared.ipynb")
    notebook.run(SETUP)
    return notebook


@pytest.fixture
def notebook(shared_notebook):
    """An empty notebook whose kernel has the extension loaded."""
    shared_notebook.clear()
    yield shared_notebook
    shared_notebook.hide_sidebar()
    assert shared_notebook.errors == []


@pytest.fixture
def unserved_notebook(lab):
    """On ipykernel 6, and in a kernel that takes its jobs to be out of the server's sight."""
    overlay = os.environ.get("JAXTRAIN_TEST_IPYKERNEL6")
    if not overlay:
        pytest.skip("tests/browser/run.sh installs ipykernel 6")
    lab.add_kernel("ipykernel6", PYTHONPATH=overlay, JAXTRAIN_SERVER_HOME="elsewhere")
    notebook = lab.open("older.ipynb", kernel="ipykernel6")
    assert notebook.run(f"{SETUP}\nimport ipykernel\nprint(ipykernel.version_info[0])") == "6"
    yield notebook
    assert notebook.errors == []
    notebook.close()
