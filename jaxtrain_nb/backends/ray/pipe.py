"""The pipe to a Ray job. Packages go in through the cluster's store; files come out of the driver's logs."""

import secrets
import shlex
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from ...history.journal import Journal
from ...node.blob_storage import BlobStorage
from ...node.hosts.ray import pieces, ray_job
from ...protocol.blobs import chunks
from ...protocol.errors import BackendError
from ...protocol.records import Blob
from ...protocol.requests import Cancel, Request
from ...protocol.wording import duration_text
from ..base import Pipe
from .dashboard import RayDashboard, Refused
from .following import OVER, RayCursor, RayFollower, job_file
from .packages import Package

_END_PATIENCE = 120.0
# Ray looks at a job for a second or two after its end. If it finds none, it makes a new, failed one.
_SETTLING = 4.0
_CLEANUP = "-cleanup-"


class _Over(Exception):
    """The rank has ended since the journal last heard of it."""


class RayPipe(Pipe):
    def __init__(self, journal: Journal, dashboard: RayDashboard) -> None:
        super().__init__(journal)
        self._dashboard = dashboard
        self._follower = RayFollower(dashboard)
        self._job = journal.record.id
        self._handed_in = 0

    @property
    def blob_place(self) -> str:
        return f"{ray_job.folder_name(self._job)}, among the logs of Ray's head node"

    def read(self, attempt: int) -> None:
        self._follower.sync(self.journal, attempt)

    def transmit(self, request: Request) -> None:
        if isinstance(request, Cancel):  # This way reaches a job that has no driver yet, too.
            self._dashboard.stop(self._job)
        else:
            self._hand_in(request.encode())
        self._follower.expect_news()

    def put(self, blob: Blob, parts: Iterable[bytes]) -> None:
        for piece in pieces.cut(blob, parts):
            self._hand_in(piece)

    def wait(self, seconds: float) -> None:
        self._follower.wait(self.journal, seconds)

    def _hand_in(self, content: bytes) -> None:
        """The driver takes these from the store in the order of their names."""
        self._handed_in = max(self._handed_in + 1, time.time_ns())
        name = ray_job.package_name(self._job, f"sent-{self._handed_in:020d}.zip")
        self._dashboard.upload(name, content)
        self._dashboard.has_package(name)  # Then Ray removes it in time, should the driver never do so.

    def upload(self, package: Package) -> None:
        name, build = package
        if not self._dashboard.has_package(name):
            self._dashboard.upload(name, build())

    def get(self, rank: int, blob: Blob) -> Iterator[bytes]:
        # A result of format 1 is named by its rank, and has no digest.
        name = bytes.fromhex(blob.digest).hex() if blob.digest else f"result-{rank}"
        cursor, storage, found = RayCursor.of(self.journal), self.journal.record.storage, False
        node = cursor.node
        if node and cursor.state != "ended" and blob.digest and not blob.way:
            with suppress(_Over):  # Then it is with the driver, if anywhere.
                for part in self._from_rank(node, rank, blob.name):
                    found = True
                    yield part
            if found:
                return
        for part in (
            self._dashboard.download(node, job_file(self.journal, name)) if node and not blob.way else ()
        ):
            found = True
            yield part
        if found:
            return
        if not storage or (blob.digest and not blob.way):
            raise BackendError(
                "it is not on the Ray cluster any more. The job was deleted there, or its logs were."
            )
        try:
            if blob.digest:
                yield from BlobStorage(storage, self._job).get(name)
                return
            from etils import epath

            path = epath.Path(storage.removeprefix("file://"), f"{ray_job.folder_name(self._job)}-{name}")
            with path.open("rb") as file:
                yield from chunks(file.read)  # type: ignore[arg-type]
        except (OSError, ImportError, ValueError) as error:
            raise BackendError(
                f"a large one is kept in {storage}, which cannot be read from here: {error}. "
                "Ask again where that --storage can be reached."
            ) from None

    def _from_rank(self, node: str, rank: int, name: str) -> Iterator[bytes]:
        offset, size = 0, 1
        while offset < size:
            wanted = pieces.RayPieceWanted(secrets.token_hex(8), rank, name, offset)
            self._hand_in(wanted.encode())
            try:
                line, _, data = self._await_file(node, pieces.file_name(wanted.id)).partition(b"\n")
            finally:
                self._hand_in(pieces.RayPieceTaken(wanted.id).encode())
            piece = pieces.RayPiece.decode(line)
            if piece.problem == pieces.NOT_RUNNING:
                raise _Over
            if piece.problem:
                raise BackendError(f"it cannot be read on that rank: {piece.problem}")
            yield data
            offset, size = offset + len(data), piece.size

    def _await_file(self, node: str, name: str) -> bytes:
        began = checked = time.monotonic()
        while not (content := self._dashboard.read(node, job_file(self.journal, name))):
            now = time.monotonic()
            if now > began + _END_PATIENCE:
                raise BackendError(f"that rank did not answer in {duration_text(_END_PATIENCE)}")
            if now > checked + 0.5:
                checked, job = now, self._dashboard.job(self._job)
                if not job or job["status"] in OVER:
                    raise _Over
            time.sleep(ray_job.pace(now - began, 0.2))
        return content

    def delete(self) -> None:
        if self._finished(self._job, stop=True):
            with suppress(Refused):  # The driver's node is gone, and its files with it.
                self._remove_files()
        for name in [job["submission_id"] or "" for job in self._dashboard.jobs()]:
            if name.startswith(self._job + _CLEANUP):
                self.remove(name)
        self.remove(self._job)

    def _remove_files(self) -> None:
        """Remove the job's folder and log. A second job is the API's only way to reach their node."""
        node = RayCursor.of(self.journal).node
        where = self._dashboard.read(node, job_file(self.journal, ray_job.WHERE)) if node else None
        if not where or (folder := PurePosixPath(where.decode())).name != ray_job.folder_name(self._job):
            return
        name = f"{self._job}{_CLEANUP}{secrets.token_hex(3)}"
        logs = [folder.with_name(f"job-driver-{each}.log") for each in (self._job, name)]
        self._dashboard.submit(
            {
                "submission_id": name,
                "entrypoint": shlex.join(["rm", "-rf", str(folder), *map(str, logs)]),
                "entrypoint_label_selector": {"ray.io/node-id": node},
            }
        )
        cleanup = self._finished(name, stop=False)
        if cleanup and cleanup["status"] != "SUCCEEDED":
            raise BackendError(
                f"The files of job {self.journal.record.name} could not be removed: {cleanup['message']}"
            )

    def _finished(self, name: str, stop: bool) -> dict[str, Any] | None:
        """Wait until Ray counts a job as over, and return it. None if there is no such job."""
        began = time.monotonic()
        while (job := self._dashboard.job(name)) and job["status"] not in OVER:
            waited = time.monotonic() - began
            if waited > _END_PATIENCE:
                raise BackendError(f"The Ray job {name} is still {job['status']}. Try again later.")
            if stop:
                self._dashboard.stop(name)
            time.sleep(min(0.1 + waited / 10, 1))
        return job

    def remove(self, name: str) -> None:
        if job := self._finished(name, stop=True):
            age = time.time() - (job["end_time"] or 0) / 1000
            time.sleep(min(max(_SETTLING - age, 0), _SETTLING))
            self._dashboard.delete(name)
