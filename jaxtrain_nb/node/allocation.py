"""A process that outlives its jobs: the local warm parent, or a pod's first process.

It imports the heavy libraries once, and forks each job's supervisors. It starts no JAX backend and
runs no user code, so every job begins from fresh state.
"""

import gc
import logging
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..compat import jax_private
from ..protocol.settings import Placement, Settings
from . import installer
from .rank.preload import preload
from .rank.tracebacks import RUNTIME
from .versions import installed_versions

_log = logging.getLogger(__name__)


class Allocation:
    def __init__(self, may_fork: bool = True) -> None:
        is_wanted = os.environ.get("JAXTRAIN_WARM_START", "1") != "0"
        self._can_fork = may_fork and is_wanted and sys.platform == "linux"
        self._stamps: dict[str, int] = {}
        # OpenBLAS's idle threads stop at a fork by themselves, but Python 3.12 counts them.
        warnings.filterwarnings(
            "ignore", "This process .* is multi-threaded", DeprecationWarning, "jaxtrain_nb"
        )

    def prepare(self, placement: Placement) -> tuple[Settings, bool]:
        """Get ready to fork supervisors. Returns the job's settings, and whether workers may be forks."""
        bundle = Path(placement.bundle)
        settings = Settings.read(bundle)
        installed = self.python_for(settings, placement.cache) == sys.executable
        forkable = (
            installed and self.warm_up(settings.imports, settings.versions) and not _shadows_imports(bundle)
        )
        return replace(settings, pip=[]) if forkable else settings, forkable

    def warm_up(self, imports: Iterable[str] = (), versions: Iterable[str] = ()) -> bool:
        """Import what a job needs. Returns whether its workers may be forks of this process."""
        if not self._can_fork:
            return False
        gc.disable()
        try:
            preload(imports)
            installed_versions(versions)
            self._can_fork = threading.active_count() == 1 and not jax_private.may_have_started_a_backend()
        except Exception as error:  # A fresh worker meets the same error, and reports it.
            _log.info("Workers start cold: %s", error)
            return False
        finally:
            gc.freeze()
            gc.enable()
        return self._can_fork

    @staticmethod
    def python_for(settings: Settings, cache: str) -> str:
        """The Python that has a job's `--pip` packages, or "" while there is none."""
        return installer.built_environment(settings.pip, Path(cache)) if settings.pip else sys.executable

    def renew(self, entry: str, arguments: list[str], python: str = "") -> None:
        """Start again as that entry point, if the job needs another Python or a package has changed."""
        python = python or sys.executable
        if python != sys.executable or any(_stamp(file) != stamp for file, stamp in self._stamps.items()):
            installer.become(python, ["-u", RUNTIME, entry, *arguments])

    def remember_files(self) -> None:
        """For `renew`. Installing a package changes its folder on the path; editing one, a loaded file."""
        loaded = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
        for file in [*(folder for folder in sys.path if folder.endswith("-packages")), *loaded]:
            if isinstance(file, str) and file not in self._stamps:
                self._stamps[file] = _stamp(file)


def fork(work: Callable[[], object]) -> int:
    if pid := os.fork():
        return pid
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def wait_for_supervisor(supervisor: int) -> bool:
    """Wait for that child to end, and say whether it ended well. Other children are reaped meanwhile.

    If it is stopped, it is continued, since it keeps the job's time and takes its requests.
    """
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED)
        if pid == supervisor and os.WIFSTOPPED(status):
            os.kill(pid, signal.SIGCONT)
        elif pid == supervisor:
            return status == 0


def _stamp(path: str) -> int:
    with suppress(OSError):  # A missing file has a stamp of its own.
        return os.stat(path).st_mtime_ns
    return 0


def _shadows_imports(bundle: Path) -> bool:
    """Whether one of the user's modules has the name of one that is already imported here."""
    return any(entry.name.removesuffix(".py") in sys.modules for entry in bundle.glob("files/*"))
