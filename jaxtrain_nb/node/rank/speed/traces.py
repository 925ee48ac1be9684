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
# Reading holds the interpreter, which the training needs. A busier thread shortens the stretch.
_MOST_EVENTS = 100_000
_TICKS = 20_000


class Sample(NamedTuple):
    """Where the user's thread was, in nanoseconds since the epoch.

    `doing` is compiling, waiting (for a peer, on the host), device (inside JAX) or input (anything else).
    """

    time: int
    doing: str
    where: str


def split(planes: Iterable[Any], samples: Sequence[Sample], alone: bool) -> tuple[dict[str, float], str]:
    """The share of each kind of time, and the line where the host most often kept the devices idle.

    What the devices did comes first: input that is read while they compute costs nothing.
    """
    spans, origin, horizon = _read(planes)
    times = np.array([sample.time - (origin or samples[0].time) for sample in samples], np.float64)
    ticks = np.linspace(times[0], max(min(times[-1], horizon), times[0] + 1), _TICKS)
    nearest = np.clip(np.searchsorted(times, ticks), 0, len(samples) - 1)
    doing = np.array([sample.doing for sample in samples])[nearest]
    compute, peers, around = (_covered(spans[kind], ticks) for kind in ("compute", "waiting", "around"))
    kinds = np.select(
        [compute, peers, doing == "compiling", around], ["compute", "waiting", "compiling", "compute"], doing
    )
    counts: dict[str, float] = {
        k: int((kinds == k).sum()) for k in ("compute", "waiting", "input", "compiling")
    }
    # The trace lacks operations that began before it, or had not ended with it.
    unseen, seen = int((kinds == "device").sum()), counts["compute"] + counts["waiting"]
    waited = counts["waiting"] / seen if seen else float(not alone)
    counts["waiting"] += unseen * waited
    counts["compute"] += unseen * (1 - waited)
    lines = Counter(samples[index].where for index in nearest[kinds == "input"])
    return {kind: count / _TICKS for kind, count in counts.items()}, max(
        lines, key=lines.__getitem__, default=""
    )


def _read(planes: Iterable[Any]) -> tuple[dict[str, list[tuple[float, float]]], int, float]:
    """The spans of each kind, when the trace began, and how far into it they are complete."""
    spans: dict[str, list[tuple[float, float]]] = {"compute": [], "waiting": [], "around": []}
    origin, horizon = 0, float("inf")
    for plane in planes:
        origin = dict(plane.stats).get("profile_start_time", origin)
        for line in plane.lines:
            kinds: dict[str, str | None] = {}
            count, end = 0, 0.0
            for event in islice(line.events, _MOST_EVENTS):
                name, count, end = event.name, count + 1, event.end_ns
                if name not in kinds:
                    kinds[name] = _kind(event, line.name)
                if kind := kinds[name]:
                    spans[kind].append((event.start_ns, end))
            if count == _MOST_EVENTS:
                horizon = min(horizon, end)
    return spans, origin, horizon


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
