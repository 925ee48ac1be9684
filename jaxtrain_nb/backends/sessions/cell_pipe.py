"""The pipe of a job that runs on an allocation, on any backend: it goes through the allocation's own."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from ...history import cells
from ...history.journal import Cursor, Journal, Reader
from ...history.numbering import node_of
from ...history.state import JobState
from ...protocol import blobs, kept, records
from ...protocol.errors import BackendError, JaxtrainError
from ...protocol.events import Event, decode
from ...protocol.records import Blob, Ended, Failure, Status
from ...protocol.requests import Cancel, Discard, Interrupt, Request
from ...protocol.settings import cell_file
from ..base import Backend, Pipe, inline_blob
from . import format_1, outbox, pauses

_log = logging.getLogger(__name__)
# The cell does not wait for a larger blob, which is fetched in the background.
_FETCHED_AT_ONCE = 64 << 20
# The source under which a cell's journal has copies of its allocation's records.
_COPIES = "allocation"
_PAUSED = (
    "Session {name} was paused before this cell had ended. Its variables are saved as the cell left them, "
    "and its next cell takes them up on new ranks."
)
_STILL_PAUSED = (
    "Session {name} could not resume, so this cell has not run. It stays paused, and has lost nothing."
)


class AllocationFeed(Protocol):
    """What a cell needs of its allocation's feed."""

    journal: Journal

    @property
    def backend(self) -> Backend: ...
    @property
    def pipe(self) -> Pipe: ...
    @property
    def problem(self) -> JaxtrainError | None: ...
    def refresh(self) -> JobState: ...


class CellPipe(Pipe):
    """The pipe of one of a session's cells. Following the session brings the cell its records.

    `allocation` is None if it has been deleted.
    """

    _deleted = "The session was deleted before this cell had ended."
    # The allocation's records that the cell shows as its own.
    _news: tuple[type, ...] = (records.Warning,)

    def __init__(self, journal: Journal, allocation: AllocationFeed | None) -> None:
        super().__init__(journal)
        self._allocation = allocation
        self._id = journal.record.id
        self._waiting = records.Waiting()
        self._active_at = time.monotonic()
        self._sizes: tuple[dict[str, int], ...] = ()
        is_old = allocation and allocation.journal.record.is_of_another_version
        self._wrapped = Reader(allocation.journal) if allocation and is_old else None

    @property
    def _live(self) -> AllocationFeed:
        if not (self._allocation and self._allocation.journal.exists()):
            raise BackendError(f"The ranks that ran job {self.journal.record.name} have been deleted.")
        return self._allocation

    def transmit(self, request: Request) -> None:
        self._active_at = time.monotonic()
        if isinstance(request, Cancel):
            self._cancel(self._live)
        else:
            self._live.pipe.send(request)

    def _cancel(self, allocation: AllocationFeed) -> None:
        if outbox.withdraw(allocation.journal, self._id):
            self.journal.note(Ended(Status.CANCELLED), source="withdrawn")
        else:
            allocation.pipe.send(Interrupt(self._id))

    # Blobs

    def put(self, blob: Blob, parts: Iterable[bytes]) -> None:
        self._live.pipe.put(blob, parts)

    def get(self, rank: int, blob: Blob) -> Iterator[bytes]:
        if blob.way == "records":
            return self._from_records(rank, blob)
        allocation, name = self._live, self._name_on_node(blob)
        if not (state := allocation.refresh()).status.finished:
            return allocation.pipe.get(rank, replace(blob, name=name))
        # Ranks leave what was not fetched as blobs of the allocation itself.
        for left in (each.blobs.get(name) for each in state.ranks):
            if left and left.digest == blob.digest:
                return blobs.read_file(allocation.pipe.fetch(rank, left))
        raise BackendError("its ranks were lost before that had been fetched")

    def fetch(self, rank: int, blob: Blob) -> Path:
        if blob.way is None and blob.digest is None:
            self._move_from_session(rank, blob)
        path = super().fetch(rank, blob)
        if blob.digest and not self._is_answer(blob):
            self._discard(Discard(self._id, rank, blob.name))
        return path

    def conclude(self, state: JobState) -> None:
        """Take the blobs off the nodes, which may not last."""
        with suppress(JaxtrainError), self.journal.lock():  # The allocation has been deleted.
            self._copy_news(self._live, self._news)
        for node, blob in self._blobs_on_nodes(state):
            if blob.digest is None or (blob.size or 0) <= _FETCHED_AT_ONCE:
                self._fetch_unasked(node, blob)
            elif not self._is_answer(blob):
                threading.Thread(target=self._fetch_unasked, args=(node, blob), daemon=True).start()

    def fetch_all(self, state: JobState) -> None:
        """The same for a caller that can wait for blobs of any size."""
        for node, blob in self._blobs_on_nodes(state):
            self._fetch_unasked(node, blob)

    def _blobs_on_nodes(self, state: JobState) -> Iterator[tuple[int, Blob]]:
        if self.journal.was_found:  # They are for the machine that sent the job.
            return
        for rank in state.ranks:
            node = node_of(self.journal, rank.rank)
            yield from ((node, blob) for blob in rank.blobs.values() if blob.way is None)

    def _is_answer(self, blob: Blob) -> bool:
        """Whether it answers a pull, and so is fetched by whoever asked."""
        return blob.name in (kept.VALUES, kept.SHARDS)

    def _name_on_node(self, blob: Blob) -> str:
        """A profile's traces are the worker's, and not one cell's."""
        return blob.name if blob.name.startswith("profile-") else cell_file(self._id, blob.name)

    def _from_records(self, node: int, blob: Blob) -> Iterator[bytes]:
        """A stream holds one rank's records, of one attempt."""
        streams = [(event, path) for path in self.journal.streams.iterdir() if (event := _first_in(path))]
        own = [each for each in streams if node_of(self.journal, each[0].rank or 0) == node]
        for _, path in sorted(own, key=lambda each: -each[0].attempt):
            if content := b"".join(inline_blob(path, blob.name)):
                yield content
                return

    def _move_from_session(self, rank: int, blob: Blob) -> None:
        """Ranks that share the notebook's disk leave a blob in the session's journal."""
        folder = self.journal.rank_folder(rank)
        with suppress(BackendError, FileNotFoundError):  # It has been moved already.
            theirs = self._live.journal.rank_folder(rank) / Path(self._name_on_node(blob)).name
            folder.parent.mkdir(exist_ok=True)
            folder.mkdir(exist_ok=True)
            theirs.rename(folder / Path(blob.name).name)

    def _discard(self, request: Discard) -> None:
        with suppress(BackendError):  # The blob then goes with the allocation.
            allocation = self._live
            is_ours = not (allocation.backend.shares_disk or self.journal.was_found)
            if is_ours and not allocation.refresh().status.finished:
                allocation.pipe.send(request)

    def _fetch_unasked(self, rank: int, blob: Blob) -> None:
        try:
            self.fetch(rank, blob)
        except (JaxtrainError, OSError) as error:
            _log.info("A cell's %s stays on its node for now: %s", blob.name, error)

    def delete(self) -> None:
        self._discard(Discard(self._id))
        if self._allocation:
            for path in self._allocation.journal.folder.glob(f"ranks/*/{cell_file(self._id, '*')}"):
                path.unlink(missing_ok=True)

    # Records

    def wait(self, seconds: float) -> None:
        """Until the ranks have written more. Asking for sizes takes less from them than reading."""
        if self._allocation and not self._allocation.backend.shares_disk:
            self._allocation.pipe.wait(seconds)
            return
        until = time.monotonic() + seconds
        while True:
            time.sleep(min(seconds, 0.0003 + (time.monotonic() - self._active_at) / 20))
            if time.monotonic() >= until or self._stream_sizes() != self._sizes:
                return

    def _stream_sizes(self) -> tuple[dict[str, int], ...]:
        try:
            return cells.stream_sizes(self.journal), cells.stream_sizes(self._live.journal)
        except (BackendError, FileNotFoundError):  # One was deleted, which the next read reports.
            return ()

    def read(self, attempt: int) -> None:
        allocation = self._allocation
        if not (allocation and allocation.journal.exists()):
            self._end(attempt, Status.FAILED, self._deleted)
            return
        self._sizes = self._stream_sizes()
        state = allocation.refresh()
        has_ended = state.status.finished
        if self._wrapped:
            format_1.copy_records(self._wrapped, self.journal)
        if (has_ended or state.failures) and len(ended_ranks(self.journal)) == self.journal.record.nodes:
            return
        self._follow(allocation, state, attempt)
        if has_ended:
            self._end_with(allocation, state, attempt)
        elif allocation.problem:
            raise allocation.problem
        else:
            is_delivered = outbox.deliver(allocation.backend, allocation.pipe, state)
            self._note_waiting(state, is_delivered, attempt)

    def _follow(self, allocation: AllocationFeed, state: JobState, attempt: int) -> None:
        """Take in what the allocation's own records mean for the cell."""
        self._copy_news(allocation, self._news)

    def _copy_news(self, allocation: AllocationFeed, kinds: tuple[type, ...], shift: int = 0) -> None:
        """Copy the allocation's records of those kinds, since the cell was sent. `shift` adds to attempts."""
        place = cells.Place.of(self.journal)
        if not place or self._wrapped:
            return
        reader = Reader(allocation.journal, Cursor(dict(place.offsets)))
        news = [event for event in reader.read() if isinstance(event.data, kinds)]
        if news:
            self.journal.append(
                replace(event, source=_COPIES, seq=seq, attempt=max(event.attempt + shift, 1))
                for seq, event in enumerate(news, self.journal.next_seq(_COPIES))
            )
            replace(place, offsets=reader.cursor.offsets).save(self.journal)

    def _note_waiting(self, state: JobState, is_delivered: bool, attempt: int) -> None:
        is_queued = state.status is Status.QUEUED
        is_starting = state.started is None and not (is_delivered and self._live.backend.shares_disk)
        waiting = records.Waiting(state.waiting, is_queued) if is_queued or is_starting else records.Waiting()
        if waiting != self._waiting:
            self.journal.note(waiting, attempt=attempt)
            self._waiting = waiting

    def _end_with(self, allocation: AllocationFeed, state: JobState, attempt: int) -> None:
        session = allocation.journal
        name, why = session.record.name, pauses.why_ended(state, session)
        if pause := pauses.find(state, session):
            what = _PAUSED if pause.session == session.record.id else _STILL_PAUSED
            self._end(attempt, Status.FAILED, f"{what.format(name=name)} The cause: {why}")
        else:
            self._end(attempt, state.status, f"Session {name} has ended: {why}")

    def _end(self, attempt: int, status: Status, message: str) -> None:
        if status is Status.FAILED:
            self.journal.note(Failure("session", message), attempt=attempt)
            self.journal.note(Ended(status), attempt=attempt)
        else:
            self.journal.note(Ended(Status.CANCELLED, message.rstrip(".")), attempt=attempt)


def ended_ranks(cell: Journal) -> set[int | None]:
    """Those that have written their last record. That takes no fold."""
    lasts = filter(None, map(cell.last, cell.sources()))
    return {last.rank for last in lasts if isinstance(last.data, Ended)}


def _first_in(stream: Path) -> Event[Any] | None:
    with open(stream, "rb") as file:
        return decode(file.readline())
