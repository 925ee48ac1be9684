"""Decides when a job has stalled, and says which rank is the odd one out."""

import math
from collections.abc import Mapping, Sequence

from ..protocol.records import Doing, Stack, Stall
from ..protocol.wording import duration_text, name_ranks

# A pause counts as a stall once it is this long, and this many times the longest pause so far.
SHORTEST_STALL = 10.0
_MARGIN = 3
# Progress must have been seen this often before there is a usual pace to compare with.
_ENOUGH = 3
# One look at the ranks cannot tell whether they stand still. Looks at a silent job grow ever more seldom.
_SHORTEST_LOOK, _LONGEST_LOOK = 1.0, 120.0
# Silent ranks that stand still with none waiting for another may be loading data, so they get this long.
_LONE_STALL = 60.0


class StallWatch:
    """The pace of one attempt. Progress is a metric; in a job that reports none, a printed line."""

    def __init__(self, now: float, limit: float | None) -> None:
        self.limit = limit
        self.announced = False
        self._last = now
        self._longest = 0.0
        self._seen = 0
        self._has_metrics = False
        self._next_look = self._still_since = now
        self._pose: object = None

    def progress(self, now: float, metrics: int) -> bool:
        """Note `metrics` reports, or output if there are none. Returns whether that counts."""
        if metrics and not self._has_metrics:
            self._has_metrics, self._seen, self._longest = True, 0, 0.0
        if self._has_metrics and not metrics:
            return False
        if self._seen:
            self._longest = max(self._longest, now - self._last)
        self._seen += max(metrics, 1)
        self.excuse(now)
        return True

    def expect_progress(self) -> None:
        """From now on a pause counts, even with no usual pace to compare it with."""
        self._seen = max(self._seen, _ENOUGH)

    def excuse(self, now: float) -> None:
        """Start the count again: the job is compiling or saving."""
        self._last, self._next_look, self._pose = now, now, None

    def quiet_for(self, now: float) -> float:
        return now - self._last

    def over_limit(self, now: float) -> bool:
        return self.limit is not None and self.quiet_for(now) > self.limit

    def suspicious(self, now: float) -> bool:
        """Whether it is time to look at the stacks."""
        quiet = self.quiet_for(now)
        if self._seen < _ENOUGH:
            unusual = quiet > SHORTEST_STALL
        else:
            unusual = quiet > max(SHORTEST_STALL, _MARGIN * self._longest) and not self.announced
        return (unusual or self.over_limit(now)) and now >= self._next_look

    def judge(self, now: float, stacks: Mapping[int, Stack]) -> Stall:
        """It has no message after a first look, or if the job is merely silent and moves on."""
        awaited, quiet = _awaited(stacks), self.quiet_for(now)
        # A rank that holds up the others may well go round a loop of its own.
        pose = {rank: (each.text, each.calls) for rank, each in stacks.items() if rank not in awaited}
        before, self._pose = self._pose, pose
        if before is None:
            self._still_since, self._next_look = self._last, now + _SHORTEST_LOOK
            return Stall(None)
        if pose != before:
            self._still_since, awaited = now, []
        if self._seen >= _ENOUGH or self.over_limit(now):
            return Stall(diagnose(stacks, quiet, awaited), bool(awaited))
        self._next_look = min(now + quiet / 4, now + _LONGEST_LOOK, self._last + (self.limit or math.inf))
        still = now - self._still_since
        are_idle = all(each.doing in (Doing.PYTHON, None) for each in stacks.values())
        if still > (SHORTEST_STALL if awaited else _LONE_STALL if are_idle else math.inf):
            return Stall(diagnose(stacks, still, awaited), bool(awaited))
        return Stall(None)


def _awaited(stacks: Mapping[int, Stack]) -> list[int]:
    """The ranks that have not joined a computation that others are in."""
    absent = [rank for rank, stack in stacks.items() if stack.doing is not Doing.WITH_PEERS]
    return absent if len(absent) < len(stacks) else []


def diagnose(stacks: Mapping[int, Stack], quiet: float, awaited: Sequence[int]) -> str:
    """Where the ranks are: first those that the others wait for, and then the smallest group."""
    places: dict[tuple[bool, str], list[int]] = {}
    for rank, stack in sorted(stacks.items()):
        places.setdefault((bool(awaited) and rank not in awaited, stack.where), []).append(rank)
    groups = sorted(places.items(), key=lambda item: (item[0][0], len(item[1])))
    first_cell = groups[0][0][1].rpartition(" line ")[0]
    clauses = []
    for (waits, where), ranks in groups[:4]:
        is_one, doing = len(ranks) == 1, stacks[ranks[0]].doing
        verb = "is" if is_one else "are"
        if waits:
            verb = f"{'waits' if is_one else 'wait'} for {'it' if len(awaited) == 1 else 'them'}"
            where = where.replace(f"{first_cell} line ", "at line ") if first_cell else where
        elif awaited and doing:
            verb += " still computing" if doing is Doing.COMPUTING else " stuck"
        clauses.append(f"{name_ranks(ranks)} {verb} {where}")
    if len(groups) > 4:
        clauses.append("the rest are elsewhere")
    return f"No progress for {duration_text(quiet)}: {'; '.join(clauses)}."
