"""A supervisor's part in an allocation: it gives each job that runs there records and blobs of its own."""

import base64
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from ...protocol import blobs, records
from ...protocol.requests import Discard, RunCell, Task
from ...protocol.settings import Placement, Settings, cell_file
from ...protocol.typed import Tagged
from ..flood_limit import FloodLimit, limit_for
from ..writer import RecordWriter

# A smaller blob travels among the records, which saves the notebook a request.
_INLINE_BYTES = 24_000
# An answer that nobody has fetched, as after an interrupt, can be asked for again. This many are kept.
_KEPT_ANSWERS = 8


class WorkerHandle(Protocol):
    def send(self, order: Tagged) -> None: ...
    def end_lines(self) -> None: ...


class Router:
    """Stands between the leader and one worker. A session and warm nodes each have their own kind.

    Attributes:
        cell: The one that is running.
        is_replacing_worker: Whether the worker is about to be replaced, so that its death is no news.
    """

    def __init__(self, settings: Settings, placement: Placement, writer: RecordWriter) -> None:
        self._settings = settings
        self._placement = placement
        self._writer = writer
        self._received = blobs.BlobFolder(placement.received)
        self._answers: deque[Path] = deque()
        # The blobs of cells that the notebook has yet to fetch, by the cell and their name.
        self._unfetched: dict[tuple[str, str], records.Blob] = {}
        self.cell: RunCell | None = None
        self.is_replacing_worker = False

    @property
    def left(self) -> list[records.Blob]:
        """The blobs that the rank leaves, should the allocation end now."""
        return [records.Blob(cell_file(*key), blob.size) for key, blob in self._unfetched.items()]

    def begin(self, cell: RunCell, worker: WorkerHandle) -> None:
        raise NotImplementedError

    def obey(self, order: Tagged, worker: WorkerHandle) -> None:
        if isinstance(order, Discard) and order.rank in (None, self._placement.rank):
            self._discard(order)

    def takes(self, message: Tagged) -> bool:
        """Deal with what the worker says, unless that is for the supervisor."""
        raise NotImplementedError

    def note_death(self) -> None:
        """The worker has died, and was to be replaced anyway."""

    def _open(self, cell: RunCell, worker: WorkerHandle) -> RecordWriter:
        """From now on, records are the cell's."""
        worker.end_lines()
        self.cell = cell
        self._writer.cell = writer = self._writer.for_cell(cell.cell)
        writer.limit = FloodLimit(limit_for(self._settings.nodes, self._placement.workdir))
        return writer

    def _close(self, cell: str) -> RecordWriter:
        """The writer for a cell's last records. It may have been cancelled before its turn."""
        if not (self.cell and (writer := self._writer.cell) and cell == self.cell.cell):
            return self._writer.for_cell(cell)
        self.cell = self._writer.cell = None
        writer.release()
        return writer

    def _publish(self, blob: records.Blob) -> None:
        assert self.cell and self._writer.cell
        path = self._placement.cell_output(self.cell.cell, blob.name)
        if (blob.size or 0) <= _INLINE_BYTES:
            self._writer.cell.emit(records.Result([base64.b64encode(path.read_bytes()).decode()], blob.name))
            blob = replace(blob, digest=None, way="records")
            path.unlink()
        elif blob.digest and self.cell.task is Task.RUN:
            self._unfetched[self.cell.cell, blob.name] = blob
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
