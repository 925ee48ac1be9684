"""A supervisor's part in a session, whose worker runs cell after cell."""

import shutil
from collections.abc import Callable

from ...protocol import kept, records
from ...protocol.requests import RunCell
from ...protocol.settings import Placement, Settings
from ...protocol.typed import Tagged
from ...protocol.wording import name_variables
from .. import messages
from ..writer import RecordWriter
from . import cell_messages
from .rescue_file import RescueFile
from .router import Router, WorkerHandle

# A cell's own error comes as `Raised`. Any other failure ends the session.
_ABOUT_THE_SESSION = (records.Names, records.Failure, records.Resumed)
_DIFFERING = (
    "The ranks stopped at different places, and now differ in {names}. Assign what should be the same "
    "again before you use it."
)


class CellRouter(Router):
    """Passes the leader's orders about a cell to the worker, and the worker's answers back by `tell`."""

    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        writer: RecordWriter,
        tell: Callable[[messages.Message], None],
    ) -> None:
        super().__init__(settings, placement, writer)
        writer.is_own = lambda record: isinstance(record, _ABOUT_THE_SESSION)
        self._tell = tell
        self._rescued = RescueFile(placement)
        self._rescued.offer_memory()
        self._ready: records.Ready | None = None
        self._paused: records.Blob | None = None

    @property
    def left(self) -> list[records.Blob]:
        """The variables come first."""
        return [self._paused, *super().left] if self._paused else super().left

    def begin(self, cell: RunCell, worker: WorkerHandle) -> None:
        writer = self._open(cell, worker)
        if self._ready:
            writer.emit(self._ready)
        worker.send(cell)

    def obey(self, order: Tagged, worker: WorkerHandle) -> None:
        match order:
            case cell_messages.CellOver():
                self._end(order, worker)
            case cell_messages.Retire():
                self.is_replacing_worker = True
                self._tell(cell_messages.Settled(order.cell))
            case cell_messages.Renew():
                self.is_replacing_worker, self._ready = False, None
                if order.fresh:
                    self._rescued.clear()
                    shutil.rmtree(self._placement.output(kept.REPLACED), ignore_errors=True)
            case cell_messages.Stay():
                self._paused = None
                self._placement.output(kept.PAUSED).unlink(missing_ok=True)
            case cell_messages.Pack() | cell_messages.AboutCell():
                worker.send(order)
            case _:
                super().obey(order, worker)

    def takes(self, message: Tagged) -> bool:
        match message:
            case records.Ready():
                self._ready = message
                for record in (message, records.Phase("running")):
                    self._writer.emit_about(self._writer.rank, record, in_cell=False)
                if self._writer.cell:
                    self._writer.cell.emit(message)
            case cell_messages.Raised():
                if self._writer.cell:
                    self._writer.cell.emit(message.failure)
            case cell_messages.Settled(saved=True):
                self.is_replacing_worker = True
                self._tell(message)
            case cell_messages.Packed():
                self._paused = None if message.size is None else records.Blob(kept.PAUSED, message.size)
                self._tell(message)
            case cell_messages.AboutCell():
                self._tell(message)
            case records.Blob() if self.cell:
                self._publish(message)
            case _:
                return self.is_replacing_worker and isinstance(message, records.Failure)
        return True

    def note_death(self) -> None:
        self._tell(cell_messages.WorkerExited())

    def _end(self, over: cell_messages.CellOver, worker: WorkerHandle) -> None:
        if self.cell and over.cell == self.cell.cell:
            worker.end_lines()
            for digest in [*self.cell.digests, *(part.digest for part in self.cell.parts)]:
                self._received.path(digest).unlink(missing_ok=True)
        with self._close(over.cell) as writer:
            if over.failure and writer.rank == 0:
                writer.emit_about(None, over.failure)
            if over.differing and writer.rank == 0:
                writer.emit(records.Warning(_DIFFERING.format(names=name_variables(over.differing))))
            writer.emit(records.Ended(over.status))
