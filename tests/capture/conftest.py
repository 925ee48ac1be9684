"""An in-process notebook, and bare workers on this Python and the other one."""

import builtins
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import cloudpickle
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import jaxtrain_nb
from jaxtrain_nb.capture import capture_cell
from jaxtrain_nb.shipping.results import read_result


class WorkerError(Exception):
    def __init__(self, kind, message, traceback):
        super().__init__(traceback)
        self.kind, self.message, self.traceback = kind, message, traceback


class Worker:
    def __init__(self, python, folder):
        self.folder = folder
        for package in jaxtrain_nb, cloudpickle:
            (folder / package.__name__).symlink_to(Path(package.__file__).parent)
        self.process = subprocess.Popen(
            [python, "-P", Path(__file__).with_name("runner.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(folder), "JAX_PLATFORMS": "cpu"},
        )

    def execute(self, capture, extra=None):
        """Run a capture and return its result file."""
        bundle = Path(tempfile.mkdtemp(dir=self.folder))
        capture.write(bundle)
        print(json.dumps([str(bundle), extra]), file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "0\n", "the worker crashed"
        if (bundle / "error").exists():
            raise WorkerError(*json.loads((bundle / "error").read_text()))
        return bundle / "result"

    def run(self, capture, extra=None):
        path = self.execute(capture, extra)
        return read_result(0, 1, lambda rank: path)


def serve(python, tmp_path_factory):
    worker = Worker(python, tmp_path_factory.mktemp("worker"))
    with worker.process:
        yield worker


@pytest.fixture(scope="session")
def other_python():
    python = os.environ.get("JAXTRAIN_TEST_OTHER_PYTHON")
    if not python:
        pytest.skip("set JAXTRAIN_TEST_OTHER_PYTHON to what scripts/other-python.sh prints")
    return python


@pytest.fixture(scope="package")
def worker(tmp_path_factory):
    yield from serve(sys.executable, tmp_path_factory)


@pytest.fixture(scope="package")
def other_worker(other_python, tmp_path_factory):
    yield from serve(other_python, tmp_path_factory)


@pytest.fixture(params=["worker", "other_worker"])
def any_worker(request):
    return request.getfixturevalue(request.param)


class Notebook:
    def __init__(self):
        self.restart()

    def restart(self):
        InteractiveShell.clear_instance()
        self.shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        self.names = self.shell.user_ns

    def run(self, *cells):
        for cell in cells:
            self.shell.run_cell(textwrap.dedent(cell).removeprefix("\n"), store_history=True).raise_error()

    def capture(self, body, **options):
        return capture_cell(textwrap.dedent(body).removeprefix("\n"), self.shell, **options)


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """A shell whose working folder is `tmp_path`. What it changes in this process is put back."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    before = set(vars(builtins))
    yield Notebook()
    InteractiveShell.clear_instance()
    for name in set(vars(builtins)) - before:
        delattr(builtins, name)
    for name, module in list(sys.modules.items()):
        if (vars(module).get("__file__") or "").startswith(str(tmp_path)):
            del sys.modules[name]
