"""Starts supervisors as forks of a process that has imported the heavy libraries.

That process starts no JAX backend and runs no user code, so every job begins from fresh state.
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
from dataclasses import replace
from pathlib import Path

from ..compat import jax_private
from ..protocol.settings import Placement, Settings
from . import installer, loaded_files
from .rank.preload import preload

_log = logging.getLogger(__name__)


class ForkServer:
    """Prepares this process, which is the local warm parent or a rank's keeper, to be forked."""

    def __init__(self, may_fork: bool = True) -> None:
        is_wanted = os.environ.get("JAXTRAIN_WARM_START", "1") != "0"
        self._can_fork = may_fork and is_wanted and sys.platform == "linux"
        # OpenBLAS's idle threads stop at a fork by themselves, but Python 3.12 counts them.
        warnings.filterwarnings(
            "ignore", "This process .* is multi-threaded", DeprecationWarning, "jaxtrain_nb"
        )

    def prepare(self, placement: Placement) -> tuple[Settings, bool]:
        """Get ready to fork supervisors. Returns the job's settings, and whether workers may be forks."""
        bundle = Path(placement.bundle)
        settings = Settings.read(bundle)
        # The Python that has the job's --pip packages, if there is one yet.
        python = installer.built_environment(settings.pip, Path(placement.cache)) if settings.pip else None
        forkable = (
            python in (None, sys.executable)
            and self.warm_up(settings.imports)
            and not loaded_files.are_shadowed_by(bundle)
        )
        if settings.is_warm:
            loaded_files.remember()
        return replace(settings, pip=[]) if forkable else settings, forkable

    def warm_up(self, imports: Iterable[str] = ()) -> bool:
        """Import what a job needs. Returns whether its workers may be forks of this process."""
        if not self._can_fork:
            return False
        gc.disable()
        try:
            preload(imports)
            self._can_fork = threading.active_count() == 1 and not jax_private.may_have_started_a_backend()
        except Exception as error:  # A fresh worker meets the same error, and reports it.
            _log.info("Workers start cold: %s", error)
            return False
        finally:
            gc.freeze()
            gc.enable()
        return self._can_fork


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
