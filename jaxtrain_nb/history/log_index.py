"""Every line of a job's log, ready to page through and to search.

The lines are copied once out of their records into two temporary files: as they are shown, and as
they are searched. Memory holds 21 bytes for each line.
"""

import os
import re
import tempfile
import threading
import weakref
from array import array
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from ..protocol.records import Output
from .journal import Journal, Reader
from .lines import TERMINAL_CODES, Assembler, is_chatter, last_drawing, shown

# Small enough for the processor's cache, where comparing bytes is several times quicker.
_CHUNK = 1 << 18
_MOST_SELECTIONS = 4

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Page:
    """Some of the lines that match. `start` is the first one's position among all `total` that do.

    A line is its number in the whole log, its rank, whether it went to stderr, and its text.
    """

    start: int
    total: int
    lines: list[tuple[int, int, bool, str]]


@dataclass
class _Selection:
    """The numbers of the lines that match, among the first `scanned`."""

    numbers: Numbers = field(default_factory=lambda: np.empty(0, np.int64))
    scanned: int = 0


class _LineFile:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.starts = array("q", [0])

    def add(self, text: str) -> None:
        """Lines with a newline between them, and none at the end."""
        data = text.encode(errors="replace")
        self._file.write(data + b"\n")
        self.starts.extend(
            accumulate((len(line) + 1 for line in data.split(b"\n")), initial=self.starts.pop())
        )

    def read(self, start: int, size: int) -> bytes:
        self._file.flush()
        return os.pread(self._file.fileno(), size, start)

    def line(self, number: int) -> str:
        return self.read(self.starts[number], self.starts[number + 1] - self.starts[number] - 1).decode()

    def holding(self, needle: bytes, first: int) -> Numbers:
        """The lines from `first` on that hold the needle. No Python runs for each line or each match."""
        starts, width = np.frombuffer(self.starts, np.int64), len(needle) - 1
        found = [np.empty(0, np.int64)]
        for offset in range(self.starts[first], self.starts[-1], _CHUNK):
            data = np.frombuffer(self.read(offset, _CHUNK + width), np.uint8)
            size = max(len(data) - width, 0)
            places = np.flatnonzero((data[:size] == needle[0]) & (data[width:] == needle[-1]))
            for shift in range(1, width):
                if not len(places):
                    break
                places = places[data[shift:][places] == needle[shift]]
            low, high = np.searchsorted(starts, [offset, offset + size])
            found.append(np.searchsorted(starts[low:high], places + offset, "right") + (low - 1))
        numbers = np.concatenate(found)
        once: Numbers = numbers[np.diff(numbers, prepend=-1) != 0]
        return once


class LogIndex:
    """One job's log, which catches up with the journal whenever a page is asked for."""

    def __init__(self, journal: Journal) -> None:
        self._reader, self._assembler = Reader(journal, skim=True), Assembler()
        self._shown, self._searched = _LineFile(), _LineFile()
        self._ranks, self._stderr = array("i"), bytearray()
        self._selections: dict[tuple[int | None, str], _Selection] = {}
        self._lock = threading.Lock()

    def page(
        self,
        count: int,
        rank: int | None = None,
        search: str = "",
        start: int | None = None,
        line: int | None = None,
    ) -> Page:
        """`count` lines from position `start`, or around the line with the number `line`, or else the last.

        `search` is plain text, in either case.
        """
        with self._lock:
            self._catch_up()
            numbers = self._select(rank, re.sub("[\r\n]", " ", search).lower())
            if line is not None:
                start = int(np.searchsorted(numbers, line)) - count // 2
            last = len(numbers) - count
            start = max(last if start is None else start, 0)
            lines = [
                (number, self._ranks[number], bool(self._stderr[number]), shown(self._shown.line(number)))
                for number in numbers[start : start + count].tolist()
            ]
            return Page(start, len(numbers), lines)

    def _catch_up(self) -> None:
        for event in self._reader.read():
            lines = [line for _, line in self._assembler.feed([event])]
            text = "\n".join(lines)
            if "\r" in text or "[Gloo]" in text:
                lines = [last_drawing(line) for line in lines if not is_chatter(line)]
                text = "\n".join(lines)
            if lines:
                self._shown.add(text)
                self._searched.add((TERMINAL_CODES.sub("", text) if "\x1b" in text else text).lower())
                self._ranks.extend([event.rank or 0] * len(lines))
                self._stderr.extend(
                    [not isinstance(event.data, Output) or event.data.stream == "stderr"] * len(lines)
                )

    def _select(self, rank: int | None, needle: str) -> Numbers:
        selection = self._selections[rank, needle] = self._selections.pop((rank, needle), _Selection())
        for old in list(self._selections)[:-_MOST_SELECTIONS]:
            del self._selections[old]
        if selection.scanned < len(self._ranks):
            if needle:
                new = self._searched.holding(needle.encode(errors="replace"), selection.scanned)
            else:
                new = np.arange(selection.scanned, len(self._ranks))
            if rank is not None:
                new = new[np.frombuffer(self._ranks, np.int32)[new] == rank]
            selection.numbers, selection.scanned = np.concatenate([selection.numbers, new]), len(self._ranks)
        return selection.numbers
