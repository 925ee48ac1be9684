"""`--pip`: a virtual environment on top of the worker's Python, built once for each set of requirements.

Packages that are already there count as installed, nothing outside the environment changes, and
neither root nor a writable home is needed.
"""

import hashlib
import importlib.util
import os
import subprocess
import sys
import sysconfig
import venv
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ...protocol.files import locked
from ...protocol.masking import without_credentials
from ...protocol.records import Phase, Record
from .tracebacks import SetupError

_DONE = ".jaxtrain-installed"


def environment_with(requirements: list[str], cache: Path, emit: Callable[[Record], None]) -> str:
    """The path of a Python that has the requirements."""
    if Path(sys.prefix, _DONE).exists():
        return sys.executable
    folder = _folder(requirements, cache)
    folder.parent.mkdir(parents=True, exist_ok=True)
    if not (folder / _DONE).exists():
        emit(Phase("installing"))
        with locked(folder.with_suffix(".lock")):
            if not (folder / _DONE).exists():
                _install(requirements, folder)
                (folder / _DONE).touch()
    return str(folder / "bin" / "python")


def built_environment(requirements: list[str], cache: Path) -> str:
    """The same if it is there already, and else empty."""
    if Path(sys.prefix, _DONE).exists():
        return sys.executable
    folder = _folder(requirements, cache)
    return str(folder / "bin" / "python") if (folder / _DONE).exists() else ""


def become(python: str, arguments: list[str]) -> NoReturn:
    if python != sys.executable:
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", "")])
    os.execv(python, [python, *arguments])


def _folder(requirements: list[str], cache: Path) -> Path:
    stamps = [_stamp(Path(each)) for each in requirements]
    key = repr((sys.executable, sys.version, requirements, stamps))
    return cache / "pip" / hashlib.sha256(key.encode()).hexdigest()[:16]


def _stamp(path: Path) -> tuple[str, float] | None:
    """Tells one state of a local wheel or project folder from another."""
    if not os.path.exists(path):
        return None
    sources = [file for file in path.rglob("*.py") if "build" not in file.relative_to(path).parts]
    return str(path.resolve()), max(file.stat().st_mtime for file in sources or [path])


def _install(requirements: list[str], folder: Path) -> None:
    venv.create(folder, clear=True, symlinks=True, with_pip=importlib.util.find_spec("pip") is None)
    inherited = [path for path in sys.path if path.endswith("-packages")]
    packages = Path(sysconfig.get_path("purelib", "venv", vars={"base": str(folder)}))
    (packages / "inherited.pth").write_text(
        "".join(f"import site; site.addsitedir({p!a})\n" for p in inherited)
    )
    flags = ["--disable-pip-version-check", "--no-input", "--no-cache-dir", "--no-user", "--progress-bar=off"]
    command = [str(folder / "bin" / "python"), "-u", "-m", "pip", "install", *flags, "--", *requirements]
    last: deque[str] = deque(maxlen=15)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace") as pip:
        for line in pip.stdout or ():
            last.append(without_credentials(line))
            if not line.startswith("Requirement already satisfied"):
                print(last[-1], end="")
    if pip.returncode:
        names = without_credentials(" ".join(requirements))
        raise SetupError(f"could not install {names}. pip said:\n{''.join(last).rstrip()}")
