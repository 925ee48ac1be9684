"""The end of a job's log, which views show unasked. `history.log_index` has the rest."""

import heapq
from itertools import islice
from typing import Any

from ..history.state import JobState

_MOST_LINES, _MOST_BARS, _WIDTH = 40, 8, 400


def part(state: JobState) -> dict[str, Any]:
    """`lines` are as in a `log_index.Page`, but numbered within each rank.

    `bars` are those with no newline yet, such as progress bars, as `[rank, text]`.
    """
    newest = heapq.merge(*(reversed(rank.log.lines) for rank in state.ranks), reverse=True)
    lines = [[n.number, n.rank, n.stream == "stderr", _cut(n.text)] for n in islice(newest, _MOST_LINES)]
    bars = [[rank.rank, _cut(text)] for rank in state.ranks for text in rank.log.unfinished.values()]
    return {"lines": lines[::-1], "bars": bars[:_MOST_BARS], "count": sum(r.log.count for r in state.ranks)}


def _cut(text: str) -> str:
    return text if len(text) <= _WIDTH else text[:_WIDTH] + "…"
