"""Job records on disk: one private folder for each job, readable after a kill at any moment.

Streams are only appended to, and a reader ignores a last line that has no newline. Every other
file is written whole and then renamed.
"""

import hashlib
import heapq
import itertools
import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from ..options.config import home
from ..protocol.errors import JaxtrainError, JobNotFound
from ..protocol.events import Event, decode
from ..protocol.files import DISK_FULL, locked
from ..protocol.records import Gap, Record
from .job_files import Found
from .numbering import renumbered
from .record import ID_PATTERN, JobRecord, slug

BACKEND_SOURCE = "backend"
_CHUNK = 1 << 16


def private_folder(name: str) -> Path:
    """A folder under `JAXTRAIN_HOME` that only this user can enter."""
    folder = home() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _folder_of(name: str) -> Path:
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:10]
    return home() / "jobs" / f"{slug(name)}.{digest}"


class Journal:
    """One job's folder."""

    def __init__(self, folder: Path, record: JobRecord) -> None:
        if not ID_PATTERN.fullmatch(record.id):
            raise ValueError(f"{record.id!r} is not the id of a job")
        self.folder = folder
        self.record = record
        self.streams = folder / "events"
        self.bundle = folder / "bundle"
        self._lock_file = folder / f"{record.id}.lock"
        self._ends: dict[str, tuple[int, int]] = {}
        # Notes that a full disk would not take. Readers in this process get them all the same.
        self.unwritten: list[Event[Any]] = []

    @classmethod
    @contextmanager
    def create(cls, record: JobRecord) -> Iterator["Journal"]:
        """Make a job's folder, locked while the caller sets it up and removed if that fails.

        If the name is taken, the record gets the next free one.
        """
        journal = cls(Path(tempfile.mkdtemp(prefix=".new-", dir=private_folder("jobs"))), record)
        try:
            journal.streams.mkdir()
            journal._lock_file.touch()
            with journal.lock():
                journal = journal._claim_name()
                yield journal
        except BaseException:
            journal.remove()
            raise

    def _claim_name(self) -> "Journal":
        wanted = self.record.name
        names = (wanted if n == 1 else f"{wanted}-{n}" for n in itertools.count(1))
        while True:
            named = replace(self.record, name=next(name for name in names if not _folder_of(name).exists()))
            named.store(self.folder / "job.json")
            try:
                return Journal(self.folder.rename(_folder_of(named.name)), named)
            except OSError:
                if not _folder_of(named.name).exists():
                    raise

    @classmethod
    def find(cls, name: str) -> "Journal | None":
        return cls.open(_folder_of(name))

    @classmethod
    def with_id(cls, job_id: str) -> "Journal | None":
        """Unlike a name, an id never passes to another job."""
        if ID_PATTERN.fullmatch(job_id):
            for folder in cls.folders():
                if os.path.exists(f"{folder}/{job_id}.lock"):
                    return cls.open(Path(folder))
        return None

    @staticmethod
    def folders() -> list[str]:
        """The folder of every job on record. Not as Paths, which take longer to make than to list."""
        with suppress(FileNotFoundError), os.scandir(home() / "jobs") as entries:  # There are no jobs yet.
            return [each.path for each in entries if not each.name.startswith(".")]
        return []

    @classmethod
    def all(cls) -> list["Journal"]:
        """Every job on record, newest first. One that cannot be read draws a warning."""
        found = []
        for folder in map(Path, cls.folders()):
            try:
                found.append(cls.open(folder))
            except JaxtrainError as error:
                warnings.warn(str(error), stacklevel=2)
        return sorted(filter(None, found), key=lambda journal: journal.record.created, reverse=True)

    @classmethod
    def open(cls, folder: Path) -> "Journal | None":
        try:
            return cls(folder, JobRecord.decode((folder / "job.json").read_bytes(), folder / "job.json"))
        except (FileNotFoundError, NotADirectoryError):  # There is no job there.
            return None
        except (OSError, ValueError, TypeError) as error:
            raise JaxtrainError(f"{folder / 'job.json'} is damaged ({error}). Remove its folder.") from None

    def amend(self, **changes: Any) -> None:
        self.record = replace(self.record, **changes)
        self.record.store(self.folder / "job.json")

    def remove(self) -> None:
        # Renamed first, so that a kill never leaves half a job in view.
        folder = self.folder
        with suppress(OSError):  # Then it is removed under its own name.
            folder = self.folder.rename(self.folder.with_name(f".gone-{self.record.id}"))
        shutil.rmtree(folder, ignore_errors=True)

    def exists(self) -> bool:
        """False once the job is deleted, even if a new one has taken its name."""
        return self._lock_file.exists()

    def gone(self) -> JobNotFound:
        return JobNotFound(f"Job {self.record.name} has been deleted.")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other viewers, in any thread or process. Hold it to write to a source that they share."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self._lock_file, mode="r+b"))
            except FileNotFoundError:
                raise self.gone() from None
            yield

    def rank_folder(self, rank: int) -> Path:
        return self.folder / "ranks" / str(rank)

    @property
    def was_found(self) -> bool:
        """Whether the job was only found on a cluster. It may be someone else's."""
        return Found.of(self) is not None

    def sources(self) -> list[str]:
        try:
            return [unquote(name.removesuffix(".jsonl")) for name in os.listdir(self.streams)]
        except FileNotFoundError:
            raise self.gone() from None

    def stream(self, source: str) -> Path:
        return self.streams / f"{quote(source, safe='')}.jsonl"

    def last(self, source: str) -> Event[Any] | None:
        """A source's latest record, if it is a short one."""
        # There is no record yet.
        with suppress(FileNotFoundError, IndexError), open(self.stream(source), "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _CHUNK, 0))
            return decode(file.readlines()[-1])
        return None

    def next_seq(self, source: str) -> int:
        """The sequence number of the first record of this source that the journal lacks."""
        path = self.stream(source)
        offset, seq = self._ends.get(source, (0, 0))
        with suppress(FileNotFoundError):  # The source has no record yet.
            for event, offset in _read_stream(path, offset):  # noqa: B020
                seq = event.next_seq
                self._ends[source] = (offset, seq)
        return seq

    def append(self, events: Iterable[Event[Any]]) -> None:
        """Add records that a backend fetched, each source's in order.

        Repeats are dropped. A jump in the sequence numbers is recorded as a gap.
        """
        by_source: dict[str, list[Event[Any]]] = {}
        for event in renumbered(self, events):
            by_source.setdefault(event.source, []).append(event)
        for source, fetched in by_source.items():
            seq = self.next_seq(source)
            lines = []
            for event in fetched:
                if event.seq > seq:
                    lines.append(replace(event, seq=seq, data=Gap(event.seq - seq)).encode())
                if event.seq >= seq:
                    lines.append(event.encode())
                    seq = event.next_seq
            if not lines:
                continue
            with open(self.stream(source), "a+b") as file:
                if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                    file.write(b"\0\n")  # Spoils the line that a kill cut short: it is written again.
                file.writelines(lines)
                self._ends[source] = (file.tell(), seq)

    def note(
        self, record: Record, rank: int | None = None, attempt: int = 1, source: str = BACKEND_SOURCE
    ) -> None:
        """Record what the backend or the notebook saw, as opposed to what a rank said."""
        waiting = [event for event in self.unwritten if event.source == source]
        seq = max(self.next_seq(source), waiting[-1].next_seq if waiting else 0)
        event = Event(source, seq, time.time(), rank, attempt, record)
        try:
            self.append([*waiting, event])
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            self.unwritten.append(event)


@dataclass(frozen=True)
class Cursor:
    """How far a reader has got: in bytes of each stream's file, and in records of each source."""

    offsets: dict[str, int] = field(default_factory=dict)
    next_seq: dict[str, int] = field(default_factory=dict)


class Reader:
    """Reads a journal's records once each, oldest first, in bounded memory.

    Where lines are damaged or missing, it gives a `Gap`.

    Args:
        cursor: Where an earlier reader got to.
        skim: Give metrics as `Unknown` records, without the time that it takes to read their rows.
    """

    def __init__(self, journal: Journal, cursor: Cursor | None = None, skim: bool = False) -> None:
        self._journal, self._decode = journal, _skim if skim else decode
        self.cursor = cursor or Cursor()
        self._offsets, self._next_seq = self.cursor.offsets, self.cursor.next_seq

    def read(self) -> Iterator[Event[Any]]:
        """The records that are there now and have not been read yet."""
        if not self._journal.exists():
            raise self._journal.gone()
        try:
            # The backend's stream is measured first: if it says that the job has ended, then the
            # other streams are complete.
            last = self._journal.stream(BACKEND_SOURCE)
            sizes = {last.name: last.stat().st_size} if last.exists() else {}
            with os.scandir(self._journal.streams) as entries:
                sizes |= {each.name: each.stat().st_size for each in entries if each.name != last.name}
            grown = [
                self._follow(name, size) for name, size in sizes.items() if size > self._offsets.get(name, 0)
            ]
            for event, name, offset in heapq.merge(*grown, key=lambda item: item[0].time):
                self._offsets[name] = offset
                yield from self._in_sequence(event)
            for event in self._journal.unwritten:
                yield from self._in_sequence(event)
        except FileNotFoundError:
            raise self._journal.gone() from None

    def _in_sequence(self, event: Event[Any]) -> Iterator[Event[Any]]:
        due = self._next_seq.get(event.source, 0)
        if event.seq > due:
            yield replace(event, seq=due, data=Gap(event.seq - due))
        if event.seq >= due:
            self._next_seq[event.source] = event.next_seq
            yield event

    def _follow(self, name: str, size: int) -> Iterator[tuple[Event[Any], str, int]]:
        path = self._journal.streams / name
        for event, offset in _read_stream(path, self._offsets.get(name, 0), self._decode):
            if offset > size:
                return
            yield event, name, offset


def _skim(line: bytes) -> Event[Any] | None:
    if b',"kind":"metrics",' in line[:200] and line.endswith(b"}}\n"):
        line = line[: line.find(b',"data":')] + b',"data":{}}'
    return decode(line)


def _read_stream(
    path: Path, offset: int, decode: Callable[[bytes], Event[Any] | None] = decode
) -> Iterator[tuple[Event[Any], int]]:
    """Whole records from `offset` on, each with the offset after it."""
    for lines in whole_lines(path, offset):
        for line in lines:
            offset += len(line)
            if event := decode(line):
                yield event, offset


def whole_lines(path: Path, offset: int) -> Iterator[list[bytes]]:
    """Batches of the lines from `offset` on, up to one that is still being written. Holds no file open."""
    while True:
        with open(path, "rb") as file:
            file.seek(offset)
            # A line that its writer finishes during the read comes in two pieces, so it ends the batch.
            lines = list(itertools.takewhile(lambda line: line.endswith(b"\n"), file.readlines(_CHUNK)))
        if not lines:
            return
        offset += sum(map(len, lines))
        yield lines
