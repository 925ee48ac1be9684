"""Chooses the log lines that the page gets, so that no flood of output can reach it."""

import json
from typing import Any

from ..history.lines import Line
from ..history.state import JobState

# Bytes in one message: while the job runs, and when the page gets the whole tail.
_NEWS, _TAIL = 40_000, 250_000
_LINE_COST = 16
_MOST_BARS = 8


class LogStream:
    def __init__(self) -> None:
        self._sent: dict[int, int] = {}
        self._skipped = False

    def take(self, state: JobState, afresh: bool) -> dict[str, Any] | None:
        """New lines as `[rank, number, is stderr, text]`. With `afresh` they replace the old ones."""
        if afresh or (self._skipped and state.status.finished):
            afresh, self._sent = True, {}
        tails = [rank.log for rank in state.ranks if rank.log.count > self._sent.get(rank.rank, 0)]
        if not tails and not afresh:
            return None
        left = _TAIL if afresh else _NEWS
        lines: list[Line] = []
        # The quiet ranks go first, and leave what they do not need to the loud ones.
        tails.sort(key=lambda tail: tail.count - self._sent.get(tail.rank, 0))
        for index, tail in enumerate(tails):
            share, spent = left // (len(tails) - index), 0
            for line in reversed(tail.lines):
                if line.number < self._sent.get(tail.rank, 0):
                    break
                cost = len(json.dumps(line.text)) + _LINE_COST
                if spent + cost > share:
                    self._skipped = True
                    break
                spent += cost
                lines.append(line)
            left -= spent
            self._sent[tail.rank] = tail.count
        self._skipped &= not afresh or not state.status.finished
        return {
            "afresh": afresh,
            "lines": [
                [each.rank, each.number, int(each.stream == "stderr"), each.text] for each in sorted(lines)
            ],
            "counts": [rank.log.count for rank in state.ranks],
        }


def bars(state: JobState) -> list[list[Any]]:
    """The lines that have no newline yet, such as progress bars, as `[rank, text]`."""
    drawn = [[rank.rank, text[:400]] for rank in state.ranks for text in rank.log.unfinished.values()]
    return drawn[:_MOST_BARS]
