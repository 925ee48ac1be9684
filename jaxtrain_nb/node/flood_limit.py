"""Bounds what one rank records. Past the limit, only the end of each kind is kept, and training goes on."""

import os
import shutil
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ..protocol import records
from ..protocol.records import Display, Metrics, Output, Record, Rich
from ..protocol.wording import size_text

VARIABLE = "JAXTRAIN_OUTPUT_LIMIT"
_FOR_A_RANK, _FOR_A_JOB = 250_000_000, 2_000_000_000
_TAIL = 1_000_000
# Past the limit, a metric is still recorded this often, so that its chart goes on.
_TRICKLE_SECONDS = 10.0
_NAMES = {Output: "output", Metrics: "metrics", Display: "images", Rich: "rich output"}


def limit_for(nodes: int, folder: str) -> int:
    """The bytes that a rank may record of each kind. Together they leave most of the disk free."""
    with suppress(KeyError, ValueError):  # No number is set, so the default holds.
        return int(os.environ[VARIABLE])
    return max(
        min(_FOR_A_RANK, _FOR_A_JOB // nodes, shutil.disk_usage(folder).free // (10 * nodes)), _TAIL // 10
    )


@dataclass
class _Stream:
    recorded: int = 0
    left_out: int = 0
    tail: deque[tuple[Record, int]] = field(default_factory=deque)
    tail_size: int = 0


class FloodLimit:
    """Counts one rank's records by kind, and holds back those past the limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._streams = {kind: _Stream() for kind in _NAMES}
        self._trickled = 0.0

    def admit(self, record: Record) -> Iterator[Record]:
        """What to write now in its place."""
        if not (stream := self._streams.get(type(record))):
            yield record
            return
        size = _size(record)
        if stream.recorded <= self._limit:
            stream.recorded += size
            yield record
            if stream.recorded > self._limit:
                yield records.Warning(
                    f"A rank has recorded {size_text(self._limit)} of {_NAMES[type(record)]}, the limit. "
                    f"The job goes on, and the last of it is kept. `--env {VARIABLE}=BYTES` sets another."
                )
            return
        stream.tail.append((record, size))
        stream.tail_size += size
        while stream.tail_size > min(_TAIL, self._limit) and len(stream.tail) > 1:
            oldest, size = stream.tail.popleft()
            stream.tail_size -= size
            stream.left_out += size
            if isinstance(oldest, Metrics) and time.monotonic() > self._trickled + _TRICKLE_SECONDS:
                self._trickled = time.monotonic()
                yield replace(oldest, rows=oldest.rows[-1:])

    def release(self) -> Iterator[Record]:
        """The gaps, and the ends that were held back."""
        for kind, stream in self._streams.items():
            if stream.left_out:
                gap = f"{size_text(stream.left_out)} of {_NAMES[kind]}"
                yield Output("stdout", f"\n[jaxtrain: {gap} left out here]\n")
            yield from (record for record, _ in stream.tail)
            self._streams[kind] = _Stream(stream.recorded)


def _size(record: Record) -> int:
    """Roughly, as it is stored."""
    match record:
        case Output(text=text) | Display(content=text):
            return 150 + len(text) * (1 if text.isascii() else 6) + text.count("\n")
        case Rich():
            return 150 + len(record.content) + len(record.bitmap)
        case Metrics(rows=[first, *_]):
            return 150 + len(record.rows) * len(repr(first))
    return 0
