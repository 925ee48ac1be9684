"""Starts a process of this package that outlives the kernel."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from ..history.journal import private_folder
from ..options.config import home

# It forks to leave the kernel's tree of processes, all of which VS Code ends at a restart.
_START = """\
import importlib, os, sys
if os.fork() == 0:
    sys.path += sys.argv.pop(1).split(os.pathsep)
    importlib.import_module(sys.argv.pop(1)).main()
"""


def start(module: str, arguments: list[str], secret: bytes = b"", log: Path | None = None) -> None:
    """Call that module's `main`. Its standard input has `secret`, which no other user can read there."""
    path = [str(Path(__file__).parents[2]), *(each for each in sys.path if each.endswith("-packages"))]
    with open(log or private_folder("cache") / "background.log", "ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, os.pathsep.join(path), module, *arguments],
            env={**os.environ, "JAXTRAIN_HOME": str(home().absolute())},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Out of reach of the kernel's interrupts.
        )
    assert process.stdin
    with process.stdin as pipe:
        pipe.write(secret)
    threading.Thread(target=process.wait, name="jaxtrain-reaper", daemon=True).start()
