"""The parent of one rank's supervisor, on a machine where nothing else would look after it."""

import importlib.util
import mmap
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ....protocol.records import Ended, Failure, Record, Status
from ....protocol.settings import Placement, Settings, may_retry
from ... import process_tree
from ...allocation import Allocation, fork, next_to_end
from ...leader import LOST
from ...record_file import RecordFile
from ...supervisor import Supervisor
from ...writer import RecordWriter
from ..plain import publish
from .layout import RECORDS

# How long a rank waits for the others, which may have far more to install.
PATIENCE = 600.0
_PATIENCE_WITH_PIP = 3600.0
# Places in the memory that a keeper shares with its supervisor.
_SIGNALLED, _ENDED = range(2)


class _SharedFile(RecordFile):
    def flush(self) -> None:
        super().flush()
        os.close(os.dup(self._file.fileno()))  # NFS sends what was written when a descriptor is closed.


class RankKeeper:
    """Ends what a killed supervisor leaves behind, and starts another while `--retries` last.

    Attributes:
        signals: Those of `stop_signals` that have come. The supervisor gets each as a SIGTERM, and then
            only a success or a cancel is recorded as the rank's end: the caller knows what follows.
        attempt: The latest that this rank has on record; 0 if none.
    """

    def __init__(self, placement: Placement, stop_signals: tuple[int, ...] = (signal.SIGTERM,)) -> None:
        self.settings = Settings.read(Path(placement.bundle))
        self.placement = replace(
            placement,
            replaceable=bool(self.settings.retries),
            patience=_PATIENCE_WITH_PIP if self.settings.pip else PATIENCE,
        )
        self.signals: set[int] = set()
        self.attempt = 0
        self._flags = mmap.mmap(-1, 2)
        self._supervisor: int | None = None
        self._stop_signals = stop_signals
        for number in stop_signals:
            signal.signal(number, self._on_signal)
        self.say()

    @property
    def ended(self) -> bool:
        return bool(self._flags[_ENDED])

    def say(self, *records: Record, attempt: int | None = None) -> None:
        """Add to the rank's records, while no supervisor runs."""
        file = self._open()
        if last := file.resume():
            self.attempt = max(self.attempt, last.attempt)
        writer = RecordWriter(file, self.placement.rank, attempt or max(self.attempt, self.placement.attempt))
        for record in records:
            writer.emit(record)
            self._flags[_ENDED] |= isinstance(record, Ended)
        file.finish()
        file.close()

    def give_up(self, message: str) -> None:
        self.say(Failure("setup", message, fatal=True), Ended(Status.FAILED))

    def run(
        self, listener: socket.socket | None, on_fork: Callable[[], None], started: float | None = None
    ) -> None:
        if not self.settings.pip and not importlib.util.find_spec("jax"):
            self.give_up(
                f"found no JAX in {sys.executable} on {socket.gethostname()}. Choose another Python with "
                "--python or --setup, or add `--pip jax`"
            )
            return
        process_tree.adopt_orphans()
        settings, forkable = Allocation().prepare(self.placement)
        while not self.signals and not self.ended:
            placement = replace(self.placement, forkable=forkable)
            self._supervisor = fork(partial(self._supervise, settings, placement, listener, on_fork, started))
            next_to_end([self._supervisor])
            self._supervisor = None
            process_tree.kill_orphans(spared=())
            if self.signals or self.ended:
                return
            self.say(LOST)
            attempt = max(self.attempt, placement.attempt)
            if may_retry(attempt, settings.retries):
                self.placement = replace(self.placement, attempt=attempt + 1)
            else:
                self.say(Ended(Status.FAILED))

    def _on_signal(self, number: int, _: object) -> None:
        self.signals.add(number)
        self._flags[_SIGNALLED] = True
        if self._supervisor:
            with suppress(ProcessLookupError):
                os.kill(self._supervisor, signal.SIGTERM)

    def _open(self) -> RecordFile:
        return _SharedFile(self.placement.output(RECORDS), self.placement.output(".reserve"))

    def _supervise(
        self,
        settings: Settings,
        placement: Placement,
        listener: socket.socket | None,
        on_fork: Callable[[], None],
        started: float | None,
    ) -> None:
        for number in self._stop_signals:
            signal.signal(number, signal.SIG_DFL)
        file = self._open()
        writer = RecordWriter(file, placement.rank)

        def let_go() -> None:
            on_fork()
            file.close()

        end = Supervisor(settings, placement, writer, listener, let_go).run(started)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if end:
            publish(end, placement, writer)
            if end.status is not Status.FAILED or not self._flags[_SIGNALLED]:
                writer.emit(Ended(end.status, end.reason))
                self._flags[_ENDED] = True
        file.finish()
