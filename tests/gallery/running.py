"""Run a gallery notebook through papermill, as a user would, and read what it computed."""

import base64
import json
import os
import pickle
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import nbformat
import yaml

from jaxtrain_nb.cli.examples import copy_gallery

ROOT = Path(__file__).parents[2]
NOTEBOOKS = ROOT / "notebooks"
KEPT = ROOT / "build" / "notebooks"
# Every view of a job shows its warnings, so they are in the executed notebook.
_ALARMS = re.compile(r"never exchanged anything|takes to be replicated differ")


@dataclass(frozen=True)
class Run:
    path: Path  # the executed notebook
    values: dict

    def __getitem__(self, expression):
        return self.values[expression]

    @property
    def outputs(self):
        cells = nbformat.read(self.path, as_version=4).cells
        return [output for cell in cells for output in cell.get("outputs", [])]

    @property
    def printed(self):
        return "".join(output.get("text", "") for output in self.outputs)

    def shown(self, mime):
        return [output.data[mime] for output in self.outputs if mime in output.get("data", {})]


def run_notebook(name, folder, **arguments):
    """Copy the gallery into `folder`, and `execute` one of its notebooks there."""
    copy_gallery(folder)
    return execute(name, folder, **arguments)


def execute(name, folder, *, read=(), then="", env=None, python=sys.executable, timeout=1500, **parameters):
    """Execute a notebook of `folder` with these parameters.

    After its last cell the code `then` runs, and the expressions in `read` are evaluated, to be had
    as `run["accuracy"]`. The executed notebook is written to build/notebooks/ as it goes, so it is
    there after a failure.
    """
    folder = Path(folder)
    notebook = nbformat.read(folder / f"{name}.ipynb", as_version=4)
    (defaults,) = (cell.source for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    unknown = set(parameters) - set(re.findall(r"(?m)^(\w+) =", defaults))
    assert not unknown, f"{name} has no parameter {unknown}"

    values = folder / f"{name}.values"
    entries = ", ".join(f"{expression!r}: ({expression})" for expression in read)
    probe = f"import pathlib, pickle\npathlib.Path({str(values)!r}).write_bytes(pickle.dumps({{{entries}}}));"
    notebook.cells += [nbformat.v4.new_code_cell(source) for source in (then, probe) if source]
    probed = folder / f"{name}.probed.ipynb"
    nbformat.write(notebook, probed)

    test = os.environ.get("PYTEST_CURRENT_TEST", folder.name).split(" ")[0]
    executed = KEPT / (re.sub(r"\W+", "-", f"{name} {test}") + ".ipynb")
    KEPT.mkdir(parents=True, exist_ok=True)
    command = [python, "-m", "papermill", probed, executed, "--no-progress-bar"]
    command += ["--parameters_base64", _encoded(parameters)] if parameters else []
    environment = {
        **os.environ,
        "JUPYTER_PREFER_ENV_PATH": "1",
        "GALLERY_DATA": str(folder / "data"),
        **(env or {}),
    }
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, (
        f"{name} failed; see {executed}\n{done.stderr.rpartition('PapermillExecutionError')[2][-5000:]}"
    )
    alarms = _ALARMS.findall(executed.read_text(encoding="utf-8"))
    assert not alarms, f"{name} trains soundly, and drew a warning: {alarms[0]}; see {executed}"
    return Run(executed, pickle.loads(values.read_bytes()))


def _encoded(parameters):
    # Through YAML's own writer, since it would read JSON's 1e-05 as text.
    plain = json.loads(json.dumps(parameters, default=str))
    return base64.b64encode(yaml.safe_dump(plain).encode()).decode()
