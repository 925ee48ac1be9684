"""Decides when a job has stalled, and says which rank is the odd one out."""

from collections.abc import Mapping

from ..protocol.records import Stack
from ..protocol.wording import duration_text, name_ranks

# A pause counts as a stall once it is this long, and this many times the longest pause so far.
SHORTEST_STALL = 10.0
_MARGIN = 3
# Progress must have been seen this often before there is a usual pace to compare with.
_ENOUGH = 3


class StallWatch:
    """The pace of one attempt. Progress is a metric; in a job that reports none, a printed line."""

    def __init__(self, now: float, limit: float | None) -> None:
        self.limit = limit
        self.announced = False
        self._last = now
        self._longest = 0.0
        self._seen = 0
        self._has_metrics = False

    def progress(self, now: float, metrics: int) -> bool:
        """Note `metrics` reports, or output if there are none. Returns whether that counts."""
        if metrics and not self._has_metrics:
            self._has_metrics, self._seen, self._longest = True, 0, 0.0
        if self._has_metrics and not metrics:
            return False
        if self._seen:
            self._longest = max(self._longest, now - self._last)
        self._seen += max(metrics, 1)
        self._last = now
        return True

    def expect_progress(self) -> None:
        """From now on a pause counts, even with no usual pace to compare it with."""
        self._seen = max(self._seen, _ENOUGH)

    def excuse(self, now: float) -> None:
        """Start the count again: the job is compiling or saving."""
        self._last = now

    def quiet_for(self, now: float) -> float:
        return now - self._last

    def over_limit(self, now: float) -> bool:
        return self.limit is not None and self.quiet_for(now) > self.limit

    def suspicious(self, now: float) -> bool:
        """Whether it is time to look at the stacks."""
        unusual = self._seen >= _ENOUGH and self.quiet_for(now) > max(SHORTEST_STALL, _MARGIN * self._longest)
        return self.over_limit(now) or (unusual and not self.announced)


def diagnose(stacks: Mapping[int, Stack], quiet: float) -> str:
    """Where the ranks are, smallest group first, from their `stack` records."""
    places: dict[str, list[int]] = {}
    for rank, stack in sorted(stacks.items()):
        places.setdefault(stack.where, []).append(rank)
    # Between groups of one size, the one that is not inside JAX is the one that the others wait for.
    groups = sorted(places.items(), key=lambda item: (len(item[1]), stacks[item[1][0]].in_jax))
    clauses = [_clause(ranks, where) for where, ranks in groups[:4]]
    if len(groups) == 2 and groups[1][0].startswith("at "):
        (odd, _), (usual, others) = groups
        cell, _, line = usual.rpartition(" line ")
        place = f"at line {line}" if odd.startswith(f"{cell} line ") else usual
        if len(others) > 1:
            clauses[1] = f"the other {len(others)} wait {place}"
        elif stacks[others[0]].in_jax:
            clauses[1] = f"rank {others[0]} waits {place}"
    if len(groups) > 4:
        clauses.append("the rest are elsewhere")
    return f"No progress for {duration_text(quiet)}: {'; '.join(clauses)}."


def _clause(ranks: list[int], where: str) -> str:
    return f"{name_ranks(ranks)} {'is' if len(ranks) == 1 else 'are'} {where}"
