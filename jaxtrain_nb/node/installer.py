"""`--pip`: a virtual environment on top of the worker's Python, built once for each set of requirements.

Packages that are already there count as installed, nothing outside the environment changes, and
neither root nor a writable home is needed.
"""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from ..protocol.errors import SetupError
from ..protocol.files import locked
from ..protocol.masking import without_credentials
from ..protocol.records import Phase, Record
from .versions import PLUGINS, accelerator_plugin, installed_version

_DONE = ".jaxtrain-installed"


def environment_with(requirements: list[str], cache: Path, emit: Callable[[Record], None]) -> str:
    """The path of a Python that has the requirements."""
    if Path(sys.prefix, _DONE).exists():
        return sys.executable
    return further_environment(requirements, cache, emit)


def further_environment(requirements: list[str], cache: Path, emit: Callable[[Record], None]) -> str:
    """The same on top of this Python, even if that is such an environment itself."""
    folder = _folder(requirements, cache)
    if not (folder / _DONE).exists():
        emit(Phase("installing"))
        _build(requirements, folder, say=lambda line: print(line, end=""))
    return str(folder / "bin" / "python")


def provide(package: str, cache: Path) -> None:
    """Let this process import a package: from an environment that has it already, or else from a new one."""
    built = (done.parent for done in sorted(cache.glob(f"pip/{'?' * 16}/{_DONE}")))
    folder = next((each for each in built if (_packages(each) / package).is_dir()), None)
    if not folder:
        _build([package], folder := _folder([package], cache), say=lambda line: None)
    add_to_path(_packages(folder))


def packages_with(requirements: list[str], cache: Path, emit: Callable[[Record], None]) -> Path:
    """The folder into which pip has put the requirements that this Python lacks."""
    return _packages(Path(further_environment(requirements, cache, emit)).parents[1])


def add_to_path(folder: Path) -> None:
    """Ahead of this Python's own packages, of which it may have to replace some."""
    own = next((n for n, path in enumerate(sys.path) if path.endswith("-packages")), len(sys.path))
    if str(folder) not in sys.path:
        sys.path.insert(own, str(folder))
    importlib.invalidate_caches()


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
    key = repr((sys.executable, sys.version, requirements, stamps, accelerator_plugin()))
    return cache / "pip" / hashlib.sha256(key.encode()).hexdigest()[:16]


def _stamp(path: Path) -> tuple[str, float] | None:
    """Tells one state of a local wheel or project folder from another."""
    if not os.path.exists(path):
        return None
    sources = [file for file in path.rglob("*.py") if "build" not in file.relative_to(path).parts]
    return str(path.resolve()), max(file.stat().st_mtime for file in sources or [path])


def _packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", vars={"base": str(folder)}))


def _build(requirements: list[str], folder: Path, say: Callable[[str], None]) -> None:
    """`folder` becomes a link to a finished environment. Each builder has its own, and the first one wins.

    The lock only saves work. On some cluster disks it does not reach other nodes, or cannot be taken.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with suppress(OSError):  # On a disk with no locks, builders only repeat each other's work.
            stack.enter_context(locked(folder.with_suffix(".lock")))
        if (folder / _DONE).exists():
            return
        own = folder.with_name(f"{folder.name}-{os.urandom(4).hex()}")
        try:
            _install(requirements, own, say)
            (own / _DONE).touch()
            _publish(own, folder)
        finally:
            if folder.resolve() != own.resolve():
                shutil.rmtree(own, ignore_errors=True)


def _publish(own: Path, folder: Path) -> None:
    if os.path.lexists(folder) and not (folder / _DONE).exists():  # A purge of old files has spoilt it.
        with suppress(FileNotFoundError):  # Another node has seen that too.
            shutil.rmtree(folder.rename(own.with_name(f"{own.name}-spoilt")), ignore_errors=True)
    with suppress(FileExistsError):  # Another builder was quicker.
        folder.symlink_to(own.name)


def _install(requirements: list[str], folder: Path, say: Callable[[str], None]) -> None:
    venv.create(folder, symlinks=True, with_pip=importlib.util.find_spec("pip") is None)
    inherited = [path for path in sys.path if path.endswith("-packages")]
    (_packages(folder) / "inherited.pth").write_text(
        "".join(f"import site; site.addsitedir({p!a})\n" for p in inherited)
    )
    _pip(requirements, folder, say)
    # A requirement such as a newer Flax may have brought another JAX, and left the plugin behind.
    new = {
        info.name.partition("-")[0]: info.stem.partition("-")[2] for info in _packages(folder).glob("*-info")
    }
    has_own = any(name.replace("-", "_") in new for name in PLUGINS)
    if "jaxlib" in new and not has_own and (plugin := accelerator_plugin()):
        _pip([f"jax[{plugin.extra}]=={new.get('jax') or installed_version('jax')}"], folder, say)


def _pip(requirements: list[str], folder: Path, say: Callable[[str], None]) -> None:
    flags = ["--disable-pip-version-check", "--no-input", "--no-cache-dir", "--no-user", "--progress-bar=off"]
    # A URL may hold a token, and other users of the node can read a command line.
    urls = [each for each in requirements if "://" in each]
    others = [each for each in requirements if each not in urls]
    pip_install = [str(folder / "bin" / "python"), "-u", "-m", "pip", "install", *flags]
    last: deque[str] = deque(maxlen=15)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=folder, suffix=".txt") as private:
        print(*urls, sep="\n", file=private, flush=True)
        command = [*pip_install, *(["--requirement", private.name] if urls else []), "--", *others]
        pip = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        with pip:
            for line in pip.stdout or ():
                last.append(without_credentials(line))
                if not line.startswith("Requirement already satisfied"):
                    say(last[-1])
    if pip.returncode:
        names = without_credentials(" ".join(requirements))
        raise SetupError(f"could not install {names}. pip said:\n{''.join(last).rstrip()}")
