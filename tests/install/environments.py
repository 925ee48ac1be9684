"""New virtual environments, and commands run in them."""

import os
import subprocess
import sys
from pathlib import Path

UV = Path(sys.executable).with_name("uv")


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def create(version, folder):
    """An empty environment of that Python version. Returns its `bin` folder."""
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    python = sys.executable if version == ours else os.environ["JAXTRAIN_TEST_OTHER_PYTHON"]
    run(UV, "venv", "--python", python, folder / "venv", cwd=folder)
    programs = folder / "venv" / "bin"
    assert run(programs / "python", "--version", cwd=folder).startswith(f"Python {version}.")
    return programs


def install(programs, *requirements, cwd):
    run(UV, "pip", "install", "--python", programs / "python", *requirements, cwd=cwd)
