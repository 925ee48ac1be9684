"""A supervisor's part in warm nodes."""

import shutil

from ...protocol import blobs, records
from ...protocol.requests import Discard, RunCell, RunJob
from ...protocol.settings import Placement, Settings
from ...protocol.typed import Tagged
from ..session.cell_messages import CellOver
from ..session.router import Router, WorkerHandle
from ..writer import RecordWriter
from .arrival import job_bundle

# Of the pieces that the last job did not need, this much is kept for later ones.
_SPARE_BYTES = 2 << 30


class JobRouter(Router):
    """Hands each job to the idle worker, and publishes what that leaves.

    Attributes:
        last: The latest job, also after its end.
    """

    def __init__(self, settings: Settings, placement: Placement, writer: RecordWriter) -> None:
        super().__init__(settings, placement, writer)
        writer.is_own = _is_about_the_node
        self.last: RunJob | None = None

    def begin(self, cell: RunCell, worker: WorkerHandle) -> None:
        assert isinstance(cell, RunJob)
        self.last = cell
        writer = self._open(cell, worker)
        writer.attempt = cell.attempt
        writer.emit(records.Submitted(cell.description))
        worker.send(cell)

    def takes(self, message: Tagged) -> bool:
        if not (self.cell and isinstance(message, records.Blob)):
            return False
        path = self._placement.cell_output(self.cell.cell, message.name)
        self._placement.output(message.name).replace(path)
        self._publish(blobs.describe(blobs.read_file(path), message.name))
        return True

    def end(self, over: CellOver) -> None:
        """Write a job's last record. If it has begun, its worker is gone."""
        if self.cell and self.cell.cell == over.cell:
            self._received.trim(self.cell.digests, _SPARE_BYTES)
            self.is_replacing_worker = False
        with self._close(over.cell) as writer:
            writer.emit(records.Ended(over.status))

    def _discard(self, order: Discard) -> None:
        super()._discard(order)
        is_deleted = order.name is None and self.last is not None and self.last.cell == order.cell
        has_the_bundle = self._placement.rank == 0 or not self._placement.shared_cwd
        if is_deleted and has_the_bundle and not self.cell:
            shutil.rmtree(job_bundle(self._placement), ignore_errors=True)


def _is_about_the_node(record: records.Record) -> bool:
    return isinstance(record, records.Failure) and (record.leaving or record.cause == "lost")
