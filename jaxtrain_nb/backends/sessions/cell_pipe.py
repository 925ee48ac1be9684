"""The pipe of a session's cell, on any backend: it goes through the session's own."""

import base64
import logging
import os
import threading
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from ...history import failures
from ...history.journal import Journal, whole_lines
from ...history.state import JobState
from ...protocol import blobs, events, kept, records
from ...protocol.errors import BackendError, JaxtrainError
from ...protocol.files import locked, write_whole
from ...protocol.records import Blob, Ended, Failure, Status
from ...protocol.requests import Cancel, Discard, Interrupt, Request, RunCell
from ...protocol.settings import cell_file
from ..base import Backend, Pipe
from . import pauses

_log = logging.getLogger(__name__)
# In a cell's journal: its session's name, and how long that one's streams were before the cell.
PLACE = "in-session"
# The cell does not wait for a larger blob, which is fetched in the background.
_FETCHED_AT_ONCE = 64 << 20
_PAUSED = (
    "Session {name} was paused before this cell had ended. Its variables are saved as the cell left them, "
    "and its next cell takes them up on new ranks."
)
_STILL_PAUSED = (
    "Session {name} could not resume, so this cell has not run. It stays paused, and has lost nothing."
)


class SessionFeed(Protocol):
    """A session's feed."""

    journal: Journal

    @property
    def backend(self) -> Backend: ...
    @property
    def pipe(self) -> Pipe: ...
    @property
    def problem(self) -> JaxtrainError | None: ...
    def refresh(self, patience: float | None = None) -> JobState: ...


def why_ended(state: JobState, journal: Journal) -> str:
    """The rest of "Session NAME has ended: "."""
    if journal.load("closed") and kept.PAUSED in state.ranks[0].blobs:
        return "it was closed."
    if state.status is Status.FAILED:
        why = failures.explain(state.failures).rstrip(".") + "."
    else:
        why = f"{state.end_reason or ('it was closed' if journal.load('closed') else 'it was cancelled')}."
    if loss := pauses.why_there_is_none(state, journal):
        first, newline, rest = why.partition("\n")
        return f"{first.rstrip('.')}. {loss}{newline}{rest}"
    return why


def enqueue(cell: Journal, session: SessionFeed, request: RunCell) -> None:
    sizes = {each.name: each.stat().st_size for each in os.scandir(session.journal.streams)}
    cell.store(PLACE, {"session": session.journal.record.name, "from": sizes})
    post(session.journal, request)


def post(session: Journal, request: RunCell) -> None:
    """Turns wait in the session's folder until its ranks are up. Whoever then looks sends them, in order."""
    outbox = session.folder / "outbox"
    outbox.mkdir(exist_ok=True)
    request.leave_in(outbox)


class CellPipe(Pipe):
    """The pipe of one cell, which goes through that of its session.

    `session` is None if it has been deleted.
    """

    def __init__(self, journal: Journal, session: SessionFeed | None) -> None:
        super().__init__(journal)
        self._session = session
        self._offsets: dict[str, int] = (journal.load(PLACE) or {}).get("from", {})
        self._mark = journal.record.id.encode()
        self._waiting = records.Waiting()
        self._active_at = time.monotonic()
        self._ended: set[int | None] = set()
        self._traces: set[str] = set()

    @property
    def _live(self) -> SessionFeed:
        if not (self._session and self._session.journal.exists()):
            raise BackendError(f"The session of job {self.journal.record.name} has been deleted.")
        return self._session

    def transmit(self, request: Request) -> None:
        self._active_at = time.monotonic()
        if not isinstance(request, Cancel):
            self._live.pipe.send(request)
        elif self._withdraw():
            self.journal.note(Ended(Status.CANCELLED), source="withdrawn")
        else:
            self._live.pipe.send(Interrupt(self.journal.record.id))

    def put(self, blob: Blob, parts: Iterable[bytes]) -> None:
        self._live.pipe.put(blob, parts)

    def get(self, rank: int, blob: Blob) -> Iterator[bytes]:
        session = self._live
        name = blob.name if blob.name in self._traces else cell_file(self.journal.record.id, blob.name)
        if not (state := session.refresh()).status.finished:
            return session.pipe.get(rank, replace(blob, name=name))
        # Ranks leave what was not fetched as blobs of the session itself.
        for left in (each.blobs.get(name) for each in state.ranks):
            if left and left.digest == blob.digest:
                return blobs.read_file(session.pipe.fetch(rank, left))
        raise BackendError("the session was lost before that had been fetched")

    def fetch(self, rank: int, blob: Blob) -> Path:
        path = super().fetch(rank, blob)
        if blob.name not in (kept.VALUES, kept.SHARDS):
            self._discard(Discard(self.journal.record.id, rank, blob.name))
        return path

    def _discard(self, request: Discard) -> None:
        with suppress(BackendError):  # The blob then goes with the session.
            session = self._live
            if not session.backend.shares_disk and not session.refresh().status.finished:
                session.pipe.send(request)

    def _fetch_unasked(self, rank: int, blob: Blob) -> None:
        try:
            self.fetch(rank, blob)
        except (JaxtrainError, OSError) as error:
            _log.info("A cell's %s stays on its node for now: %s", blob.name, error)

    def wait(self, seconds: float) -> None:
        """Until the session has written more. Asking for sizes takes less from the ranks than reading."""
        if self._session and not self._session.backend.shares_disk:
            self._session.pipe.wait(seconds)
            return
        until = time.monotonic() + seconds
        while True:
            time.sleep(min(seconds, 0.0003 + (time.monotonic() - self._active_at) / 20))
            if time.monotonic() >= until or not self._session or self._has_news(self._session):
                return

    def delete(self) -> None:
        """Erase the cell's records from its session's journal, with any file that it has left there."""
        if not self._session:
            return
        journal, cell = self._session.journal, self.journal.record.id
        self._discard(Discard(cell))
        starts = (self.journal.load(PLACE) or {}).get("from", {})
        with suppress(FileNotFoundError):  # The session has been deleted.
            for stream in journal.streams.iterdir():
                _erase(stream, starts.get(stream.name, 0), cell)
            for path in journal.folder.glob(f"ranks/*/{cell_file(cell, '*')}"):
                path.unlink(missing_ok=True)

    def _has_news(self, session: SessionFeed) -> bool:
        # The session has been deleted, which is news.
        with suppress(FileNotFoundError), os.scandir(session.journal.streams) as streams:
            return any(each.stat().st_size > self._offsets.get(each.name, 0) for each in streams)
        return True

    def read(self, attempt: int) -> None:
        session = self._session
        if not (session and session.journal.exists()):
            self._end(Status.FAILED, "The session was deleted before this cell had ended.")
            return
        state = session.refresh()
        finished = state.status.finished
        self._take_records(session)
        if len(self._ended) == self.journal.record.nodes:
            return
        if finished:
            name, why = session.journal.record.name, why_ended(state, session.journal)
            if pause := pauses.find(state, session.journal):
                what = _PAUSED if pause.session == session.journal.record.id else _STILL_PAUSED
                self._end(Status.FAILED, f"{what.format(name=name)} The cause: {why}")
            else:
                self._end(state.status, f"Session {name} has ended: {why}")
        elif session.problem:
            raise session.problem
        else:
            starting = state.started is None
            waiting = records.Waiting(state.waiting if starting else None, state.status is Status.QUEUED)
            if not self.deliver(ready=not starting) and waiting != self._waiting:
                self.journal.note(waiting)
                self._waiting = waiting
            elif not starting and self._waiting.reason:
                self._waiting = records.Waiting()
                self.journal.note(self._waiting)

    def deliver(self, ready: bool) -> bool:
        """Send the session's waiting cells, if that can be done yet. Returns whether it can."""
        session = self._live
        if not (ready or session.backend.shares_disk):
            return False
        outbox = session.journal.folder / "outbox"
        if os.listdir(outbox):
            with locked(outbox.with_suffix(".lock")):
                for path, request in _waiting_in(outbox):
                    # Which part a node needs is known once it has its index.
                    if request.parts and not (session.backend.shares_disk or _is_connected(session)):
                        return False
                    self._deliver(session, request)
                    path.unlink()
        return True

    def _deliver(self, session: SessionFeed, request: RunCell) -> None:
        if request.parts and not session.backend.shares_disk:
            request = pauses.send_parts(request, session.pipe)
        elif request.folder and not session.backend.shares_disk:
            bundle = Path(request.folder)
            if not bundle.exists():  # The cell has been deleted.
                return
            archive = bundle / ".zip"
            files = [path for path in bundle.rglob("*") if path.is_file() and path != archive]
            with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
                for path in files:
                    packed.write(path, path.relative_to(bundle))
            blob = blobs.describe(blobs.read_file(archive))
            session.pipe.put(blob, blobs.read_file(archive))
            request = replace(request, folder=None, digest=blob.digest, size=blob.size or 0)
        session.pipe.send(request)

    def _withdraw(self) -> bool:
        outbox = self._live.journal.folder / "outbox"
        with locked(outbox.with_suffix(".lock")):
            mine = [path for path, each in _waiting_in(outbox) if each.cell == self.journal.record.id]
            for path in mine:
                path.unlink()
        return bool(mine)

    def _take_records(self, session: SessionFeed) -> None:
        for stream in os.scandir(session.journal.streams):
            offset = self._offsets.get(stream.name, 0)
            if stream.stat().st_size <= offset:
                continue
            for lines in whole_lines(Path(stream), offset):
                self.journal.append([event for line in lines if (event := self._unwrapped(session, line))])
                offset += sum(map(len, lines))
                self._offsets[stream.name] = offset

    def _unwrapped(self, session: SessionFeed, line: bytes) -> events.Event[Any] | None:
        if self._mark not in line and b'"kind":"warning"' not in line[:200]:
            return None
        outer = events.decode(line)
        if outer and isinstance(outer.data, records.Warning) and not self._ended:
            self.journal.note(outer.data)
        if not (
            outer and isinstance(outer.data, records.InCell) and outer.data.cell == self.journal.record.id
        ):
            return None
        event = events.decode(outer.data.line.encode())
        if event and event.rank is not None:
            self._act_on(session, event.rank, event.data)
        return event

    def _act_on(self, session: SessionFeed, rank: int, record: records.Record) -> None:
        def own(name: str) -> Path:
            self.journal.rank_folder(rank).mkdir(parents=True, exist_ok=True)
            return self.journal.rank_folder(rank) / Path(name).name

        def take(theirs: str, name: str) -> None:
            with suppress(FileNotFoundError):  # Another reader has moved it, or it lies on a node.
                (session.journal.rank_folder(rank) / Path(theirs).name).rename(own(name))

        match record:
            case records.Result():
                write_whole(own(record.name), map(base64.b64decode, record.parts))
            case records.Profiled():
                for blob in record.files:
                    self._traces.add(blob.name)
                    take(blob.name, blob.name)
            case Blob(way=None, digest=None):
                take(cell_file(self.journal.record.id, record.name), record.name)
            case Blob(way=None) if (record.size or 0) <= _FETCHED_AT_ONCE:
                self._fetch_unasked(rank, record)
            case Blob(way=None) if record.name not in (kept.VALUES, kept.SHARDS):
                threading.Thread(target=self._fetch_unasked, args=(rank, record), daemon=True).start()
            case records.Prompt():
                self._active_at = time.monotonic()
            case Ended():
                self._ended.add(rank)

    def _end(self, status: Status, message: str) -> None:
        if status is Status.FAILED:
            self.journal.note(Failure("session", message))
            self.journal.note(Ended(status))
        else:
            self.journal.note(Ended(Status.CANCELLED, message.rstrip(".")))


def _erase(stream: Path, offset: int, cell: str) -> None:
    """Overwrite with spaces what the session's records from `offset` on carry for the cell.

    Each record keeps its length and its number, so readers' offsets hold, no reader sees a gap, and a
    rank can append meanwhile.
    """
    opening, closing = f',"data":{{"cell":"{cell}","line":"'.encode(), b'"}}\n'
    with open(stream, "r+b") as file:
        file.seek(offset)
        for line in file:
            before, found, carried = line.partition(opening)
            if found and b',"kind":"incell",' in before:
                size = len(carried.removesuffix(closing).removesuffix(b"\n"))
                os.pwrite(file.fileno(), b" " * size, offset + len(before) + len(opening))
            offset += len(line)


def _is_connected(session: SessionFeed) -> bool:
    return all(rank.pid for rank in session.refresh().ranks)


def _waiting_in(outbox: Path) -> list[tuple[Path, RunCell]]:
    return [(path, RunCell.decode(path.read_bytes())) for path in sorted(outbox.glob("[!.]*"))]
