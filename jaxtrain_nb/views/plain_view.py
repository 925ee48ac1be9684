"""A session's cell as a plain cell would show it: rank 0's output, and only what others say differently."""

import sys
import time
from collections import Counter, deque
from collections.abc import Callable

from ..client.job import Job
from ..history.journal import Reader
from ..history.lines import Assembler, is_chatter, last_drawing, shown
from ..protocol import records
from ..protocol.events import Event

# How long another rank's line waits for rank 0 to say the same.
_PATIENCE = 2.0
# Rank 0's lines that are remembered for that, and the characters that a cell may show.
_REMEMBERED, _BUDGET = 100_000, 200_000


class PlainView:
    """Prints what is new at each `update`. `show` gets every event, in its place among the lines."""

    def __init__(self, job: Job, reader: Reader, show: Callable[[Event[records.Record]], None]) -> None:
        self._job, self._show = job, show
        self._reader, self._assembler = reader, Assembler()
        # How often each line has been said: by rank 0, and by each other rank.
        self._first: Counter[str] = Counter()
        self._others: Counter[tuple[int, str]] = Counter()
        self._held: deque[tuple[float, int, str, int]] = deque()
        self._unsure: dict[str, str] = {}
        self._said: set[str] = set()
        self._used = 0

    def update(self) -> None:
        state = self._job.feed.state
        finished, now = state.status.finished, time.monotonic()
        for event in self._reader.read():
            self._take(event, now)
        while self._held and (finished or self._held[0][0] + _PATIENCE < now):
            _, rank, line, count = self._held.popleft()
            if self._first[line] < count:
                self._write("stdout", f"[{rank}] {shown(line)}\n")
        news = [f"Warning: {message}" for message in state.warnings]
        news += filter(None, [state.stall])
        for line in news:
            if line not in self._said:
                self._said.add(line)
                print(line, file=sys.stderr)

    def _take(self, event: Event[records.Record], now: float) -> None:
        data = event.data
        self._show(event)
        if isinstance(data, records.Rich) and data.message == "clear_output" and event.rank == 0:
            self._used = 0
        if isinstance(data, records.Output) and event.rank == 0:
            lines = (self._unsure.pop(data.stream, "") + data.text).splitlines(keepends=True)
            if lines and lines[-1].startswith("[Gloo]") and not lines[-1].endswith("\n"):
                self._unsure[data.stream] = lines.pop()  # It prints its chatter word by word.
            self._write(data.stream, "".join(line for line in lines if not is_chatter(line)))
        for rank, line in self._assembler.feed([event]):
            if is_chatter(line) or len(self._first) + len(self._others) > _REMEMBERED:
                continue
            if rank == 0:
                self._first[line] += 1
            elif last_drawing(line) == line.rstrip("\r"):  # Rank 0's progress bar stands for all.
                self._others[rank, line] += 1
                self._held.append((now, rank, line, self._others[rank, line]))

    def _write(self, stream: str, text: str) -> None:
        room, self._used = _BUDGET - self._used, self._used + len(text)
        if text and room >= 0:
            cut = f"\n[The rest is in `%jaxtrain logs {self._job.name}`.]\n" if len(text) > room else ""
            print(text[:room] + cut, end="", file=sys.stderr if stream == "stderr" else sys.stdout)
