"""Turns output records, which are cut anywhere, back into lines."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..protocol.events import Event
from ..protocol.records import Gap, Output

SHOWN_LENGTH = 2000
TERMINAL_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f]"
)


class Line(NamedTuple):
    """A line for display. `number` counts its rank's lines from 0."""

    time: float
    rank: int
    number: int
    stream: str
    text: str


def gap_notice(event: Event[Gap]) -> str:
    return f"[jaxtrain: {event.data.count} records of rank {event.rank} were lost here]"


def is_chatter(text: str) -> bool:
    """Whether views should skip the line: JAX's CPU collectives announce every new connection."""
    return text.startswith("[Gloo] Rank ") and " is connected to " in text


def last_drawing(text: str) -> str:
    """A line as a terminal would leave it, after a progress bar has drawn over it."""
    return text.rstrip("\r").rpartition("\r")[2] if "\r" in text else text


def shown(text: str) -> str:
    text = last_drawing(text)
    return text if len(text) <= SHOWN_LENGTH else text[:SHOWN_LENGTH] + " [cut; see job.logs()]"


class Assembler:
    """Yields every line exactly as it was printed, less the newline."""

    def __init__(self) -> None:
        self._open: dict[tuple[int, str, str], list[str]] = {}

    def feed(self, events: Iterable[Event[Any]]) -> Iterator[tuple[int, str]]:
        for event in events:
            if event.rank is None:
                continue
            if isinstance(event.data, Gap):
                yield from self.close(event.source)
                yield event.rank, gap_notice(event)
            elif isinstance(event.data, Output):
                key = (event.rank, event.source, event.data.stream)
                *whole, rest = event.data.text.split("\n")
                if whole:
                    whole[0] = "".join([*self._open.pop(key, []), whole[0]])
                if rest:
                    self._open.setdefault(key, []).append(rest)
                for line in whole:
                    yield event.rank, line

    def close(self, source: str | None = None) -> Iterator[tuple[int, str]]:
        """The lines that never got their newline."""
        for key in [key for key in self._open if source in (None, key[1])]:
            yield key[0], "".join(self._open.pop(key))


class Tail:
    """One rank's last lines, and the unfinished ones (progress bars), ready for display."""

    def __init__(self, rank: int, capacity: int) -> None:
        self.rank = rank
        self.lines: deque[Line] = deque(maxlen=capacity)
        self.count = 0
        self._capacity = capacity
        self._open: dict[str, str] = {}

    @property
    def unfinished(self) -> dict[str, str]:
        """The line being drawn on each stream."""
        return {stream: shown(text) for stream, text in self._open.items() if text.strip()}

    def add(self, time: float, stream: str, text: str) -> None:
        *whole, rest = (self._open.get(stream, "") + text).split("\n")
        rest = rest[max(rest.rstrip("\r").rfind("\r"), 0) :]
        self._open[stream] = rest[: 2 * SHOWN_LENGTH]
        self.count += max(len(whole) - self._capacity, 0)
        for line in whole[-self._capacity :]:
            if not is_chatter(line):
                self.lines.append(Line(time, self.rank, self.count, stream, shown(line)))
                self.count += 1

    def close(self, time: float) -> None:
        for stream in [stream for stream, text in self._open.items() if text]:
            self.add(time, stream, "\n")
