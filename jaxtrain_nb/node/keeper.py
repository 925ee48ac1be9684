"""The parent of one rank's supervisor, wherever no cluster looks after it as it does after a pod."""

import mmap
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..protocol import blobs
from ..protocol.events import Event
from ..protocol.records import Blob, Ended, Record, Status
from ..protocol.settings import Placement, Settings, may_retry
from . import process_tree
from .forking import fork, wait_for_supervisor
from .leader import LOST
from .record_file import RECORDS, RecordFile
from .supervisor import Supervisor
from .writer import RecordWriter

# Places in the memory that a keeper shares with its supervisor.
_SIGNALLED, _ENDED = range(2)


class Keeper:
    """Runs a rank to its last record.

    It ends what a killed supervisor leaves behind, and starts another while `--retries` last. The
    records go to `RECORDS` in the rank's working folder. A host overrides what it does differently.

    Attributes:
        signals: Those of `stop_signals` that have come. The supervisor gets each as a SIGTERM, and then
            only a success or a cancel is recorded as the rank's end: the caller knows what follows.
        attempt: The latest that this rank has on record; 0 if none.
        is_lost: Whether the rank has ended because its supervisor was killed, with no retry left.
    """

    def __init__(self, settings: Settings, placement: Placement, stop_signals: tuple[int, ...] = ()) -> None:
        self.settings = settings
        self.placement = placement
        self.signals: set[int] = set()
        self.attempt = 0
        self.is_lost = False
        self._flags = mmap.mmap(-1, 2)
        self._supervisor: int | None = None
        self._stop_signals = stop_signals
        for number in stop_signals:
            signal.signal(number, self._on_signal)

    @property
    def ended(self) -> bool:
        return bool(self._flags[_ENDED])

    def run(
        self,
        listener: socket.socket | None,
        on_fork: Callable[[], None] = lambda: None,
        started: float | None = None,
    ) -> None:
        """Return when the rank has ended, or has been signalled. The arguments are the supervisor's."""
        process_tree.adopt_orphans()
        while not self.signals and not self.ended:
            self._supervisor = fork(partial(self._supervise, listener, on_fork, started))
            has_cleaned_up = wait_for_supervisor(self._supervisor)
            self._supervisor = None
            if not has_cleaned_up:
                process_tree.kill_orphans()
            if not self.signals and not self.ended:
                self._note_loss()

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

    def _supervise(
        self, listener: socket.socket | None, on_fork: Callable[[], None], started: float | None
    ) -> None:
        for number in self._stop_signals:
            signal.signal(number, signal.SIG_DFL)
        file = self._open()
        writer = self._writer(file, self.placement.attempt, file.resume())

        def let_go() -> None:
            on_fork()
            file.close()

        end = Supervisor(self.settings, self.placement, writer, listener, let_go).run(started)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if end:
            for blob in end.blobs:
                writer.emit(self._published(blob))
            if end.status is not Status.FAILED or not self._flags[_SIGNALLED]:
                writer.emit(Ended(end.status, end.reason))
                self._flags[_ENDED] = True
        file.finish()
