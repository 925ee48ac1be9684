"""Metrics as the lines of charts, thinned to a fixed number of points however much was reported.

A point is `[step, value]`, or `[first step, last step, mean, lowest, highest, bad]` for a stretch
of steps or of ranks. `bad` counts the values that were not finite. If there are any, a seventh item
names them: "NaN", "inf", "-inf", or "NaN or inf". Where nothing was finite, the values are null.
"""

import math
from collections.abc import Collection, Iterable
from typing import Any

from ..history.series import Bin, Series
from ..history.state import JobState

Chart = dict[str, Any]

# For all the charts of one panel together.
MOST_POINTS = 4000
FINEST, COARSEST = 256, 16
_MOST_LINES = 16
# These stand out on white and on black. Red is kept for NaN.
_COLOURS = ("#3b82f6", "#f08c1a", "#12a87b", "#a466f0", "#e2589e", "#14a8c4", "#94a31c", "#a8836b")
_DASHES = ("", "7 3", "2 3", "9 3 2 3", "4 4")


def pen(index: int) -> dict[str, Any]:
    """How the line with this number is drawn. Neighbours differ in pattern as well as colour."""
    return {"index": index, "colour": _COLOURS[index % len(_COLOURS)], "dash": _DASHES[index % len(_DASHES)]}


def value_text(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return "NaN"
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}"


def label(name: str) -> str:
    return name if len(name) <= 80 else name[:79] + "…"


def merged(histories: Iterable[Series], capacity: int) -> Series:
    whole = Series(capacity)
    for series in histories:
        whole.absorb(series)
    return whole


def line(name: str, index: int, series: Series) -> dict[str, Any]:
    return {"label": name[:200], **pen(index), "points": [_point(bucket) for bucket in series.ordered()]}


def note(histories: Collection[Series]) -> str:
    """What a chart must say, if its steps are not simply those that were reported."""
    if (passes := max(series.passes for series in histories)) > 1:
        return f"The steps start again, so {passes:,} passes are drawn end to end."
    return "Reports with the same step are averaged." if any(s.has_repeats for s in histories) else ""


def job_charts(state: JobState) -> list[Chart]:
    """For each metric: the mean over ranks in `lines`, and in `apart` the ranks, if they differ."""
    names, latest = state.metric_names, state.means()
    budget = MOST_POINTS // max(len(names), 1)
    charts = []
    for name in names:
        ranks = state.series(name)
        whole = merged(ranks.values(), min(FINEST, budget // 2))
        first, *others = ranks.values()
        differ = any(not first.agrees_with(other) for other in others)
        room = budget - len(whole.buckets)
        shown = _furthest(ranks, min(_MOST_LINES, max(room // COARSEST, 2))) if differ else []
        fineness = min(FINEST, room // max(len(shown), 1))
        charts.append(
            {
                "name": name[:1000],
                "last": value_text(latest[name]),
                "note": note([whole]),
                "ranks": len(ranks),
                "lines": [line("mean" if differ else name, 0, whole)],
                "apart": [
                    line(f"rank {rank}", index, merged([ranks[rank]], fineness))
                    for index, rank in enumerate(shown)
                ],
            }
        )
    return charts


def _furthest(ranks: dict[int, Series], most: int) -> list[int]:
    """The ranks that are most worth a line: those with NaNs, then those furthest from the median."""
    if len(ranks) <= most:
        return list(ranks)
    totals = {rank: series.overall() for rank, series in ranks.items()}
    means = sorted(total.mean for total in totals.values() if total.count) or [0.0]
    median = means[len(means) // 2]
    oddness = {r: (bool(t.bad), abs(t.mean - median) if t.count else 0) for r, t in totals.items()}
    return sorted(sorted(ranks, key=oddness.__getitem__, reverse=True)[:most])


def _point(bucket: Bin) -> list[Any]:
    steps = [bucket.first_step, bucket.last_step]
    bad = [bucket.bad, bucket.bad_kind] if bucket.bad else [0]
    if not bucket.count:
        return [*steps, None, None, None, *bad]
    if steps[0] == steps[1] and bucket.low == bucket.high and not bucket.bad:
        return [steps[0], _short(bucket.low)]
    # The sum of finite values can still overflow.
    mean = min(max(bucket.mean, bucket.low), bucket.high) if bucket.mean == bucket.mean else bucket.high
    return [*steps, _short(mean), _short(bucket.low), _short(bucket.high), *bad]


def _short(value: float) -> float:
    # Clamped, so that the span of an axis is finite too.
    return float(f"{min(max(value, -1e300), 1e300):.6g}")
