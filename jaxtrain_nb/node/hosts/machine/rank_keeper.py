"""The keeper of a rank on an SSH host or a Slurm node."""

import importlib.util
import os
import signal
import socket
import sys
from collections.abc import Callable
from dataclasses import replace

from ....protocol.records import Ended, Failure, Status
from ....protocol.settings import Placement
from ...keeper import Keeper
from ...record_file import RECORDS, RecordFile

# How long a rank waits for the others, which may have far more to install.
PATIENCE = 600.0
_PATIENCE_WITH_PIP = 3600.0


class _SharedFile(RecordFile):
    def flush(self) -> None:
        super().flush()
        os.close(os.dup(self._file.fileno()))  # NFS sends what was written when a descriptor is closed.


class RankKeeper(Keeper):
    """A keeper that is the job's first process on its machine, and so imports JAX itself."""

    def __init__(self, placement: Placement, stop_signals: tuple[int, ...] = (signal.SIGTERM,)) -> None:
        super().__init__(placement, stop_signals)
        patience = _PATIENCE_WITH_PIP if self.settings.pip else PATIENCE
        self.placement = replace(placement, replaceable=bool(self.settings.retries), patience=patience)
        self.say()  # That finds the attempt of an earlier allocation.

    def give_up(self, message: str) -> None:
        self.say(Failure("setup", message, fatal=True), Ended(Status.FAILED))

    def run(
        self,
        listener: socket.socket | None,
        on_fork: Callable[[], None] = lambda: None,
        started: float | None = None,
    ) -> None:
        if not self.settings.pip and not importlib.util.find_spec("jax"):
            self.give_up(
                f"found no JAX in {sys.executable} on {socket.gethostname()}. Choose another Python with "
                "--python or --setup, or add `--pip jax`"
            )
            return
        self.preload()
        super().run(listener, on_fork, started)

    def _open(self) -> RecordFile:
        return _SharedFile(self.placement.output(RECORDS), self.placement.output(".reserve"))
