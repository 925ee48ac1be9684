"""A supervisor's part in a session: it fetches each cell's bundle, and keeps each cell's records apart."""

import base64
import shutil
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from ...protocol import blobs, kept, records
from ...protocol.requests import Discard, RunCell, Task
from ...protocol.settings import Placement, Settings, cell_file
from ...protocol.typed import Tagged
from ...protocol.wording import name_variables
from .. import messages
from ..flood_limit import FloodLimit, limit_for
from ..writer import RecordWriter
from . import cell_messages
from .rescue_file import RescueFile

# A smaller blob travels among the records, which saves the notebook a request.
_INLINE_BYTES = 24_000
# An answer that nobody has fetched, as after an interrupt, can be asked for again. This many are kept.
_KEPT_ANSWERS = 8
_DIFFERING = (
    "The ranks stopped at different places, and now differ in {names}. Assign what should be the same "
    "again before you use it."
)


class Worker(Protocol):
    def send(self, order: Tagged) -> None: ...
    def end_lines(self) -> None: ...


class _Wrapper:
    def __init__(self, session: RecordWriter, cell: str) -> None:
        self._session, self._cell = session, cell

    def write(self, line: bytes) -> None:
        self._session.emit_about(self._session.rank, records.InCell(self._cell, line.decode()))

    def flush(self) -> None:
        """The session's writer has."""


class CellRouter:
    """Stands between a session's leader and one worker, and gives each cell its own records.

    Attributes:
        is_replacing_worker: Whether the worker is about to be replaced, so that its death is no news.
    """

    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        writer: RecordWriter,
        tell: Callable[[messages.Message], None],
    ) -> None:
        self._settings = settings
        self._placement = placement
        self._writer = writer
        self._tell = tell
        self._received = blobs.BlobFolder(placement.received)
        self._rescued = RescueFile(placement)
        self._rescued.offer_memory()
        self._cell: RunCell | None = None
        self._ready: records.Ready | None = None
        self._answers: deque[Path] = deque()
        # The blobs of cells that the notebook has yet to fetch, by the cell and their name.
        self._unfetched: dict[tuple[str, str], records.Blob] = {}
        # While a bundle is being fetched, the orders that wait for it.
        self._held: list[Tagged] = []
        self.is_replacing_worker = False
        self._paused: records.Blob | None = None

    @property
    def left(self) -> list[records.Blob]:
        """The blobs that the rank leaves, should the session end now. Its variables come first."""
        results = [records.Blob(cell_file(*key), blob.size) for key, blob in self._unfetched.items()]
        return [self._paused, *results] if self._paused else results

    def begin(self, cell: RunCell, worker: Worker) -> None:
        worker.end_lines()
        if cell.parts and not cell.folder and (part := cell.parts[self._placement.rank]).way != "storage":
            cell = replace(cell, digest=part.digest, size=part.size or 0)
        self._cell = cell
        self._writer.cell = writer = self._writer_for(cell.cell)
        writer.limit = FloodLimit(limit_for(self._settings.nodes, self._placement.workdir))
        if self._ready:
            writer.emit(self._ready)
        if cell.digest and self._received.missing([cell.digest]):
            self._held = [cell]
            self._draft.write_bytes(b"")
            self._tell(cell_messages.Want(cell.digest, 0))
        else:
            worker.send(cell)

    def obey(self, order: Tagged, worker: Worker) -> None:
        match order:
            case cell_messages.Piece():
                self._add(base64.b64decode(order.data), worker)
            case cell_messages.CellOver():
                self._end(order, worker)
            case cell_messages.Retire():
                self.is_replacing_worker, self._held = True, []
                self._tell(cell_messages.Settled(order.cell))
            case cell_messages.Renew():
                self.is_replacing_worker, self._ready = False, None
                if order.fresh:
                    self._rescued.clear()
                    shutil.rmtree(self._placement.output(kept.REPLACED), ignore_errors=True)
            case Discard() if order.rank in (None, self._placement.rank):
                self._discard(order)
            case cell_messages.Pack():
                worker.send(order)
            case cell_messages.Stay():
                self._paused = None
                self._placement.output(kept.PAUSED).unlink(missing_ok=True)
            case cell_messages.AboutCell() if self._held:
                self._held.append(order)
            case cell_messages.AboutCell():
                worker.send(order)

    def takes(self, message: Tagged) -> bool:
        """Deal with what the worker says, if it is about the session."""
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
            case records.Blob() if self._cell:
                self._publish(message, self._placement.cell_output(self._cell.cell, message.name))
            case _:
                return self.is_replacing_worker and isinstance(message, records.Failure)
        return True

    @property
    def _draft(self) -> Path:
        return self._placement.output(".arriving")

    def _writer_for(self, cell: str) -> RecordWriter:
        return RecordWriter(
            _Wrapper(self._writer, cell), self._writer.rank, source=f"rank-{self._writer.rank}"
        )

    def _add(self, data: bytes, worker: Worker) -> None:
        if not (self._held and (cell := self._cell) and cell.digest):
            return
        try:
            with self._draft.open("ab") as file:
                file.write(data)
                size = file.tell()
            if data and size < cell.size:
                self._tell(cell_messages.Want(cell.digest, size))
                return
            # The worker checks it, and tells the cell if it is not whole.
            self._draft.replace(self._received.path(cell.digest))
        except OSError:
            self._draft.unlink(missing_ok=True)
        held, self._held = self._held, []
        for order in held:
            worker.send(order)

    def _publish(self, blob: records.Blob, path: Path) -> None:
        assert self._cell and self._writer.cell
        if (blob.size or 0) <= _INLINE_BYTES:
            self._writer.cell.emit(records.Result([base64.b64encode(path.read_bytes()).decode()], blob.name))
            blob = replace(blob, digest=None, way="records")
            path.unlink()
        elif blob.digest and self._cell.task is Task.RUN:
            self._unfetched[self._cell.cell, blob.name] = blob
        elif blob.digest:
            self._answers.append(path)
            while len(self._answers) > _KEPT_ANSWERS:
                self._answers.popleft().unlink(missing_ok=True)
        self._writer.cell.emit(blob)

    def _discard(self, order: Discard) -> None:
        for cell, name in list(self._unfetched):
            if cell == order.cell and order.name in (None, name):
                del self._unfetched[cell, name]
                self._placement.cell_output(cell, name).unlink(missing_ok=True)

    def _end(self, over: cell_messages.CellOver, worker: Worker) -> None:
        if self._cell and self._writer.cell and over.cell == self._cell.cell:
            worker.end_lines()
            writer, self._writer.cell = self._writer.cell, None
            writer.release()
            for digest in filter(None, [self._cell.digest, *(part.digest for part in self._cell.parts)]):
                self._received.path(digest).unlink(missing_ok=True)
            self._cell = None
        else:
            writer = self._writer_for(over.cell)
        if over.failure and writer.rank == 0:
            writer.emit_about(None, over.failure)
        if over.differing and writer.rank == 0:
            writer.emit(records.Warning(_DIFFERING.format(names=name_variables(over.differing))))
        writer.emit(records.Ended(over.status))
