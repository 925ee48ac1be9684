"""A rank's file of records, on a disk that may be full."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from ..protocol.events import Event, decode
from ..protocol.files import DISK_FULL
from ..protocol.records import Record

# Its name in a rank's working folder.
RECORDS = "records.jsonl"
# In an allocation's journal: a file for each of its jobs, with the name of that one's folder.
CELLS = "cells"
_RESERVE = 128 << 10
_MOST_WAITING = 32 << 20
_BULK = (b'"kind":"output"', b'"kind":"metrics"', b'"kind":"display"', b'"kind":"usage"')


class RecordFile:
    """Lines that do not fit wait in memory. Room is set aside for those that say how the job ended.

    A line that is given up leaves a hole in the numbers, which readers show as a gap.
    """

    def __init__(self, path: Path, reserve: Path) -> None:
        self._file = open(path, "a+b", buffering=0)  # noqa: SIM115
        self._reserve = reserve
        self._waiting: deque[bytes] = deque()
        self._waiting_size = 0
        with suppress(OSError):  # The disk is full already.
            reserve.write_bytes(os.urandom(_RESERVE))

    def resume(self) -> Event[Record] | None:
        """End a line that a kill cut short, and return the last whole record."""
        self._file.seek(max(self._file.seek(0, os.SEEK_END) - (8 << 20), 0))
        *lines, cut = self._file.readall().split(b"\n")
        if cut:
            self.write(b"\0\n")
        return next(filter(None, map(decode, reversed(lines))), None)

    def write(self, line: bytes) -> None:
        if self._waiting_size < _MOST_WAITING or not _is_bulk(line):
            self._waiting.append(line)
            self._waiting_size += len(line)

    def flush(self) -> None:
        try:
            while self._waiting:
                written = self._file.write(self._waiting[0])
                self._waiting_size -= written
                if rest := self._waiting.popleft()[written:]:
                    self._waiting.appendleft(rest)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise

    def finish(self) -> None:
        self.flush()
        self._reserve.unlink(missing_ok=True)
        if self._waiting_size > _RESERVE // 2:
            first, *others = self._waiting  # The first may be half written.
            self._waiting = deque([first[: _RESERVE // 2].rstrip(b"\n") + b"\n"])
            self._waiting.extend(line for line in others if not _is_bulk(line))
        self.flush()

    def close(self) -> None:
        self._file.close()


def _is_bulk(line: bytes) -> bool:
    return any(kind in line[:120] for kind in _BULK)
