"""The parent of one rank's supervisor, on every kind of host."""

import mmap
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from ..protocol import blobs
from ..protocol.events import Event
from ..protocol.records import Blob, Ended, Record, Status
from ..protocol.settings import Placement, Settings, may_retry
from . import process_tree
from .forking import ForkServer, fork
from .leader import LOST
from .record_file import RECORDS, RecordFile
from .supervisor import Conclusion, Supervisor
from .worker_process import WorkerProcess
from .writer import RecordWriter

# Places in the memory that a keeper shares with its supervisor.
_SIGNALLED, _ENDED = range(2)


class Keeper:
    """Starts a rank's supervisor, passes signals on to it, and ends what a killed one leaves behind.

    The records go to `RECORDS` in the rank's working folder, and a host overrides what it does
    differently. One that carries them another way has its own `_begin` and `_conclude`. One whose
    cluster replaces a lost rank calls `run_once`, and not `run`.

    Attributes:
        signals: Those of `stop_signals` that have come. The supervisor gets each as a SIGTERM, and then
            only a success or a cancel is recorded as the rank's end: the caller knows what follows.
        attempt: The latest that this rank has on record; 0 if none.
        is_lost: Whether the rank has ended because its supervisor was killed, with no retry left.
    """

    def __init__(self, placement: Placement, stop_signals: tuple[int, ...] = ()) -> None:
        self.placement = placement
        self.signals: set[int] = set()
        self.attempt = 0
        self.is_lost = False
        self._flags = mmap.mmap(-1, 2)
        self._supervisor: int | None = None
        self._started: float | None = None
        self._start_worker: Callable[..., WorkerProcess] = WorkerProcess
        self._file: RecordFile | None = None
        self._stop_signals = stop_signals
        for number in stop_signals:
            signal.signal(number, self._on_signal)

    @cached_property
    def settings(self) -> Settings:
        return Settings.read(Path(self.placement.bundle))

    @property
    def ended(self) -> bool:
        return bool(self._flags[_ENDED])

    def run(
        self,
        listener: socket.socket | None,
        on_fork: Callable[[], None] = lambda: None,
        started: float | None = None,
    ) -> None:
        """Return when the rank has ended, or has been signalled. The arguments are the supervisor's.

        A killed supervisor is replaced while `--retries` last.
        """
        self._started = started
        while not self.signals and not self.ended:
            self.run_once(listener, on_fork)
            if not self.signals and not self.ended:
                self._note_loss()

    def run_once(self, listener: socket.socket | None, on_fork: Callable[[], None] = lambda: None) -> bool:
        """Run one supervisor. Returns whether it got to its end."""
        process_tree.adopt_orphans()
        self._supervisor = fork(partial(self._supervise, listener, on_fork))
        while True:  # Other children are reaped meanwhile.
            pid, status = os.waitpid(-1, os.WUNTRACED)
            if pid == self._supervisor and os.WIFSTOPPED(status):
                os.kill(pid, signal.SIGCONT)  # It keeps the job's time, and takes its requests.
            elif pid == self._supervisor:
                break
        self._supervisor = None
        if status != 0:
            process_tree.kill_orphans()
        return status == 0

    def preload(self, may_fork: bool = True) -> None:
        """Import what the job needs, where no warm parent has done so."""
        self.settings, forkable = ForkServer(may_fork).prepare(self.placement)
        self.placement = replace(self.placement, forkable=forkable)

    def say(self, *records: Record) -> Event[Record] | None:
        """Add to the rank's records, while no supervisor runs. Returns the one before them."""
        file = self._open()
        if last := file.resume():
            self.attempt = max(self.attempt, last.attempt)
        writer = self._writer(file, max(self.attempt, self.placement.attempt), last)
        for record in records:
            writer.emit(record)
            self._flags[_ENDED] |= isinstance(record, Ended)
        file.finish()
        file.close()
        return last

    def _open(self) -> RecordFile:
        return RecordFile(self.placement.output(RECORDS), self.placement.output(".reserve"))

    def _writer(self, file: RecordFile, attempt: int, last: Event[Record] | None) -> RecordWriter:
        """A writer that goes on after `last`. Each is a new source, so it need not know where that was."""
        return RecordWriter(file, self.placement.rank, attempt)

    def _published(self, blob: Blob) -> Blob:
        """The blob as the notebook is to hear of it: with a digest, since it has to be fetched."""
        return blobs.describe(blobs.read_file(self.placement.output(blob.name)), blob.name)

    def _note_loss(self) -> None:
        last = self.say()
        if last and isinstance(last.data, Ended):  # It was killed just after its last record.
            self._flags[_ENDED] = True
            return
        self.say(LOST)
        attempt = max(self.attempt, self.placement.attempt)
        if may_retry(attempt, self.settings.retries):
            self.placement = replace(self.placement, attempt=attempt + 1)
        else:
            self.is_lost = True
            self.say(Ended(Status.FAILED))

    def _on_signal(self, number: int, _: object) -> None:
        self.signals.add(number)
        self._flags[_SIGNALLED] = True
        if self._supervisor:
            with suppress(ProcessLookupError):  # It has just ended.
                os.kill(self._supervisor, signal.SIGTERM)

    # In the supervisor's process

    def _supervise(self, listener: socket.socket | None, on_fork: Callable[[], None]) -> None:
        for number in self._stop_signals:
            signal.signal(number, signal.SIG_DFL)
        writer = self._begin()

        def let_go() -> None:
            on_fork()
            if self._file:
                self._file.close()

        supervisor = Supervisor(self.settings, self.placement, writer, listener, let_go, self._start_worker)
        end = supervisor.run(self._started)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._conclude(end, writer)
        if self._file:
            self._file.finish()

    def _begin(self) -> RecordWriter:
        """Open the way for the supervisor's records."""
        self._file = self._open()
        return self._writer(self._file, self.placement.attempt, self._file.resume())

    def _conclude(self, end: Conclusion | None, writer: RecordWriter) -> None:
        """Publish the rank's blobs, and write its last record. With no `end`, the job goes on elsewhere."""
        if not end:
            return
        for blob in end.blobs:
            writer.emit(self._published(blob))
        if end.status is not Status.FAILED or not self._flags[_SIGNALLED]:
            writer.emit(Ended(end.status, end.reason))
            self._flags[_ENDED] = True
