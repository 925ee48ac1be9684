"""What a pod writes to its log: the records, for the notebook, and before them their text, for people."""

import re
from typing import Any

from ....protocol.events import PREFIX, Event, decode
from ....protocol.records import (
    Checkpoint,
    Failure,
    Metrics,
    Output,
    Phase,
    Ready,
    Record,
    Stall,
    Usage,
    Verdict,
    Warning,
)
from ...record_file import RecordFile
from ...writer import Lines, RecordWriter

# Past this, a line that has no end yet is shown as far as it goes.
_LONGEST_LINE = 8000
# These are many or large, and not worth decoding.
_NO_TEXT = re.compile(rb'"kind":"(metrics|usage|result|display)"')
# Logs rotate at 10 MiB, about ten seconds after they get there.
_RECAP_BYTES, _RECAP_DELAY = 4 << 20, 15.0


class PodLog:
    """The file of a `RecordWriter`.

    An allocation also keeps a `copy`, which the notebook follows by exec. A followed log can fall silent
    when it rotates, and lose the lines of that moment, and a cell waits for each of its records.
    """

    def __init__(self, log: Lines, copy: RecordFile | None = None) -> None:
        self._log, self._copy = log, copy
        self._unfinished: dict[str, str] = {}

    def write(self, line: bytes) -> None:
        if self._copy:
            self._copy.write(line)
            self._copy.flush()
        event = None if _NO_TEXT.search(line, 0, 300) else decode(line)
        text = self._text(event.data, event.rank) if event else ""
        lines = text.encode(errors="backslashreplace").split(b"\n")
        # What the user printed is never taken for a record.
        escaped = [b" " + each if each.startswith(PREFIX) else each for each in lines]
        self._log.write(b"\n".join(escaped) + line)

    def flush(self) -> None:
        self._log.flush()

    def _text(self, record: Record, rank: int | None) -> str:
        match record:
            case Output():
                return self._whole_lines(record)
            case Failure():
                who = "" if rank is None else f"Rank {rank} "
                return f"[jaxtrain] {who}{record.message}\n{record.traceback}".rstrip() + "\n"
            case Warning(message) | Stall(message) if message:
                return f"[jaxtrain] {message}\n"
            case Checkpoint():
                return f"[jaxtrain] Checkpoint {record.step} was {record.action}.\n"
            case Verdict():
                return f"[jaxtrain] The job's outcome: {record.status}.\n"
        return ""

    def _whole_lines(self, output: Output) -> str:
        """Of a line that redraws itself, as a progress bar does, only the last state."""
        *lines, rest = (self._unfinished.get(output.stream, "") + output.text).split("\n")
        rest = rest[rest.rfind("\r", 0, -1) + 1 :]
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], ""
        self._unfinished[output.stream] = rest
        return "".join(line.rstrip("\r").rpartition("\r")[2] + "\n" for line in lines)


class Recap:
    """Repeats a rank's state after the log may have rotated, for those who attach later."""

    def __init__(self, writer: RecordWriter) -> None:
        self._writer = writer
        self._latest: dict[str, Event[Any]] = {}
        self._written = 0
        self._due: float | None = None

    def __call__(self, event: Event[Any]) -> None:
        match data := event.data:
            case Ready() | Phase():
                self._latest[event.kind] = event
            case Output(text=text):
                self._written += 2 * len(text)
            case Metrics():
                self._written += 60 * len(data.rows)
        self._written += 200
        if self._written > _RECAP_BYTES and not self._due:
            self._written, self._due = 0, event.time + _RECAP_DELAY
        elif self._due and event.time > self._due and isinstance(data, Usage):
            self._due = None
            for earlier in list(self._latest.values()):
                if earlier.attempt == event.attempt:
                    self._writer.emit(earlier.data)
