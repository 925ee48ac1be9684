"""Splits a stretch of one rank's time, from the profiler's trace and from samples of its Python stack."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

# XLA names an operation after its opcode, or after the JAX primitive that it came from.
_COLLECTIVE = re.compile(
    r"%?(all[-_](reduce|gather|to[-_]all)|reduce[-_]scatter|collective|ragged|p(sum|max|min|permute|broadcast)"
    r"|send|recv|nccl|async[-_]collective"
    r"|.*\bcalls=%all-reduce-scatter)",  # On a TPU, a reduce-scatter is a fusion that calls this.
    re.IGNORECASE,
)
# These last as long as the operations inside them, of whatever kind.
_AROUND = re.compile(r"%?(while|call|cond(itional)?)\b|PjitFunction|ThunkExecutor::Execute")
_CALL = re.compile(r"PjitFunction\((.*)\)$")
_KINDS = ("compute", "waiting", "input", "compiling", "untraced")
_MOST_FUNCTIONS = 50
# Reading holds the interpreter, which the training needs. A busier thread shortens the stretch.
_MOST_EVENTS = 100_000
_TICKS = 20_000


class Sample(NamedTuple):
    """Where the user's thread was, in nanoseconds since the epoch.

    `doing` is the kind that the time counts as if the trace has nothing for it. The trace lacks operations
    that began before it or had not ended with it, and in a computation with peers those are `untraced`.
    """

    time: int
    doing: str
    where: str


def split(planes: Iterable[Any], samples: Sequence[Sample]) -> tuple[dict[str, float], str, dict[str, int]]:
    """The share of each kind of time, the line that most often kept the devices idle, and the calls made.

    What the devices did comes first: input that is read while they compute costs nothing.
    """
    spans, calls, origin, horizon = _read(planes)
    times = np.array([sample.time - (origin or samples[0].time) for sample in samples], np.float64)
    ticks = np.linspace(times[0], max(min(times[-1], horizon), times[0] + 1), _TICKS)
    nearest = np.clip(np.searchsorted(times, ticks), 0, len(samples) - 1)
    doing = np.array([sample.doing for sample in samples])[nearest]
    compute, peers, around = (_covered(spans[kind], ticks) for kind in ("compute", "waiting", "around"))
    kinds = np.select(
        [compute, peers, doing == "compiling", around], ["compute", "waiting", "compiling", "compute"], doing
    )
    shares = {kind: int((kinds == kind).sum()) / _TICKS for kind in _KINDS}
    lines = Counter(samples[index].where for index in nearest[kinds == "input"])
    stretch = max(times[-1] / horizon, 1)  # Calls past the horizon were not read.
    made = {name: round(count * stretch) for name, count in calls.most_common(_MOST_FUNCTIONS)}
    return shares, max(lines, key=lines.__getitem__, default=""), made


def _read(planes: Iterable[Any]) -> tuple[dict[str, list[tuple[float, float]]], Counter[str], int, float]:
    """The spans of each kind, each function's calls, when the trace began, and how far it is complete."""
    spans: dict[str, list[tuple[float, float]]] = {"compute": [], "waiting": [], "around": []}
    calls: Counter[str] = Counter()
    origin, horizon = 0, float("inf")
    for plane in planes:
        origin = dict(plane.stats).get("profile_start_time", origin)
        for line in plane.lines:
            kinds: dict[str, str | None] = {}
            count, end, call_ends = 0, 0.0, 0.0
            for event in islice(line.events, _MOST_EVENTS):
                name, count, end = event.name, count + 1, event.end_ns
                if name not in kinds:
                    kinds[name] = _kind(event, line.name)
                if kind := kinds[name]:
                    spans[kind].append((event.start_ns, end))
                # One call is recorded several times, each inside the last.
                if kind == "around" and event.start_ns >= call_ends and (call := _CALL.match(name)):
                    calls[call[1]] += 1
                    call_ends = end
            if count == _MOST_EVENTS:
                horizon = min(horizon, end)
    return spans, calls, origin, horizon


def _kind(event: Any, line: str) -> str | None:
    if _AROUND.match(event.name):
        return "around"
    operation = dict(event.stats).get("hlo_op") or (event.name if line == "XLA Ops" else None)
    if operation is None:
        return None
    return "waiting" if _COLLECTIVE.match(str(operation)) or _COLLECTIVE.match(event.name) else "compute"


def _covered(spans: list[tuple[float, float]], ticks: Any) -> Any:
    starts, ends = np.sort(np.array(spans, np.float64).reshape(-1, 2), axis=0).T
    return np.searchsorted(starts, ticks, "right") > np.searchsorted(ends, ticks, "right")
