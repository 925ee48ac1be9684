"""A session's latest records, as files in its pod, for the notebook to follow by exec.

A followed log can fall silent when it rotates, and lose the lines of that moment. A session lives
through many rotations, and a cell waits for each of its records.
"""

import os
import select
import time
from pathlib import Path
from typing import BinaryIO

_FILE_BYTES, _FILES = 4 << 20, 16
HEARTBEAT = 5.0
_QUICKEST, _SLOWEST = 0.001, 0.02


class RecordCopy:
    """Writes a session's records into a series of files.

    Each file is named for the time, in nanoseconds, at which it was begun.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder
        self._size = _FILE_BYTES
        folder.mkdir(exist_ok=True)

    def write(self, line: bytes) -> None:
        if self._size >= _FILE_BYTES:
            names = _names(self._folder)
            for name in names[: 1 - _FILES]:
                (self._folder / str(name)).unlink()
            self._path, self._size = self._folder / str(max([time.time_ns(), *names]) + 1), 0
        with open(self._path, "ab") as file:
            self._size += file.write(line)


def _names(folder: Path) -> list[int]:
    return sorted(map(int, os.listdir(folder)))


def follow(folder: Path, since: float, incoming: BinaryIO, outgoing: BinaryIO) -> None:
    """Send the records from `since`, or somewhat before, until `incoming` has anything to say.

    An empty line says that there is no more for now.
    """
    while not (folder.exists() and (names := _names(folder))):
        if select.select([incoming], [], [], _SLOWEST)[0]:
            return
    name = max((each for each in names if each < (since - 1) * 1e9), default=names[0])
    active, beat = time.monotonic(), -HEARTBEAT
    while True:
        with open(folder / str(name), "rb", buffering=0) as file:
            cut, following = b"", None
            while True:
                if data := file.read(1 << 18):
                    whole, newline, cut = (cut + data).rpartition(b"\n")
                    outgoing.write(whole + newline)
                    outgoing.flush()
                    active = time.monotonic()
                    continue
                if following:  # This file was complete before it was last read.
                    break
                now = time.monotonic()
                if file.tell() >= _FILE_BYTES or now > beat + HEARTBEAT:
                    following = next((each for each in _names(folder) if each > name), None)
                    if following:
                        continue
                if now > beat + HEARTBEAT:
                    beat = now
                    outgoing.write(b"\n")
                    outgoing.flush()
                if select.select([incoming], [], [], min(_QUICKEST + (now - active) / 50, _SLOWEST))[0]:
                    return
        name = following
