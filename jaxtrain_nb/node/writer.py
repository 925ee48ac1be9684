"""The single writer of a rank's stream of records."""

import codecs
import os
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from ..protocol.events import Event
from ..protocol.masking import Mask
from ..protocol.records import Output, Record
from .flood_limit import FloodLimit
from .record_file import RecordFile

_LONGEST_TEXT = 32_000


class Lines(Protocol):
    def write(self, line: bytes, /) -> object: ...
    def flush(self) -> None: ...


class RecordWriter:
    """Numbers records and writes each as one line. `observers` see every record afterwards.

    Attributes:
        cell: While an allocation runs a job, that one's writer. It gets all records but the `is_own` ones.
        open_cell: Opens a file for such a job's records, if they are not to go into the allocation's.
    """

    def __init__(
        self, file: Lines, rank: int, attempt: int = 1, source: str | None = None, seq: int = 0
    ) -> None:
        self.file = file
        self.rank = rank
        self.attempt = attempt
        self.source = source or f"r{rank}-{secrets.token_hex(4)}"
        self.observers: list[Callable[[Event[Any]], None]] = []
        self.mask = Mask(os.environ)
        self.limit: FloodLimit | None = None
        self.cell: RecordWriter | None = None
        self.is_own: Callable[[Record], bool] = lambda _: False
        self.open_cell: Callable[[str], RecordFile] | None = None
        self._job: str | None = None
        self._own_file: RecordFile | None = None
        self._seq = seq
        self._lock = threading.RLock()

    def for_cell(self, cell: str) -> "RecordWriter":
        """The writer for a job that runs on this allocation. Its last records go in a `with` block."""
        own_file = self.open_cell(cell) if self.open_cell else None
        writer = RecordWriter(own_file or self.file, self.rank, source=self.source)
        writer.mask = self.mask
        writer._own_file = own_file
        writer._job = None if own_file else cell
        return writer

    def __enter__(self) -> "RecordWriter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._own_file:
            self._own_file.finish()
            self._own_file.close()

    def emit(self, record: Record) -> None:
        if self.cell and not self.is_own(record):
            self.cell.emit(record)
            return
        for admitted in self.limit.admit(record) if self.limit else [record]:
            self.emit_about(self.rank, admitted)

    def release(self) -> None:
        """Write what the limit has held back."""
        for record in self.limit.release() if self.limit else ():
            self.emit_about(self.rank, record)

    def emit_about(self, rank: int | None, record: Record, in_cell: bool = True) -> None:
        """Write a record about a rank that cannot speak for itself, or about the whole job."""
        if in_cell and self.cell and not self.is_own(record):
            self.cell.emit_about(rank, record)
            return
        with self._lock:
            masked = self.mask.record(record)
            event = Event(self.source, self._seq, time.time(), rank, self.attempt, masked, self._job)
            self._seq += 1
            self.file.write(event.encode())
            self.file.flush()
            for observer in self.observers:
                observer(event)


class OutputStream:
    """Turns the bytes of stdout or stderr into `output` records. Invalid UTF-8 becomes `\\xff` text."""

    def __init__(self, writer: RecordWriter, name: str) -> None:
        self._writer, self._name = writer, name
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._held = ""
        self.recent = ""

    def write(self, data: bytes) -> None:
        text = self._writer.mask.apply(self._held + self._decoder.decode(data))
        cut = len(text) - self._writer.mask.undecided(text)
        self._held = text[cut:]
        self._emit(text[:cut])

    def close(self) -> None:
        """End a last line that has no newline."""
        self._emit(self._held + self._decoder.decode(b"", final=True))
        self._held = ""
        if self.recent and not self.recent.endswith("\n"):
            self._emit("\n")

    def _emit(self, text: str) -> None:
        for start in range(0, len(text), _LONGEST_TEXT):
            self._writer.emit(Output(self._name, text[start : start + _LONGEST_TEXT]))
        self.recent = (self.recent + text[-4000:])[-4000:]
