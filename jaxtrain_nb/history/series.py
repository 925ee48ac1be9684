"""A metric's history in bounded memory. Thinning keeps each stretch's extremes and its NaNs."""

import math
import sys
from dataclasses import dataclass


@dataclass(slots=True)
class Bin:
    """The points of a stretch of steps. `count` are finite; `bad` are NaN or infinite, as `bad_kind` says."""

    first_step: int
    last_step: int
    count: int = 0
    total: float = 0.0
    low: float = math.inf
    low_step: int = 0
    high: float = -math.inf
    high_step: int = 0
    bad: int = 0
    bad_kind: str = ""

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else math.nan

    def copy(self) -> "Bin":
        """Several times quicker than `dataclasses.replace`, and every redraw copies every bucket."""
        return Bin(
            self.first_step,
            self.last_step,
            self.count,
            self.total,
            self.low,
            self.low_step,
            self.high,
            self.high_step,
            self.bad,
            self.bad_kind,
        )

    def add_bad(self, count: int, kind: str) -> None:
        self.bad += count
        self.bad_kind = kind if self.bad_kind in ("", kind) else "NaN or inf"

    def absorb(self, other: "Bin") -> None:
        self.first_step = min(self.first_step, other.first_step)
        self.last_step = max(self.last_step, other.last_step)
        self.count += other.count
        self.total += other.total
        if other.bad:
            self.add_bad(other.bad, other.bad_kind)
        if other.low < self.low:
            self.low, self.low_step = other.low, other.low_step
        if other.high > self.high:
            self.high, self.high_step = other.high, other.high_step


class Series:
    """At most `capacity` buckets, keyed by `step >> shift`, so that different series line up.

    Where the steps go back, as at each epoch of some loops, a new pass begins after the last one.
    All steps here are then counted from the start of the first pass.

    Attributes:
        has_repeats: Whether a step above 0 was reported twice in a row.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.shift = 0
        self.buckets: dict[int, Bin] = {}
        self.last_step = 0
        self.last_value = math.nan
        self.passes = 1
        self.has_repeats = False
        self._offset = 0

    def add(self, step: int, value: float) -> None:
        if type(value) is int and abs(value) > sys.float_info.max:
            value = math.inf if value > 0 else -math.inf
        step += self._offset
        if step <= self.last_step and self.buckets:
            step = self._after_going_back(step)
        self.last_step, self.last_value = step, value
        bucket = self.buckets.get(step >> self.shift)
        if bucket is None:
            bucket = self.buckets[step >> self.shift] = Bin(step, step)
        elif step > bucket.last_step:
            bucket.last_step = step
        if math.isfinite(value):
            bucket.count += 1
            bucket.total += value
            if value < bucket.low:
                bucket.low, bucket.low_step = value, step
            if value > bucket.high:
                bucket.high, bucket.high_step = value, step
        else:
            bucket.add_bad(1, "NaN" if math.isnan(value) else "inf" if value > 0 else "-inf")
        if len(self.buckets) > self.capacity:
            self._shrink()

    def absorb(self, other: "Series", before: float = math.inf) -> None:
        """Add another series' buckets that end before a step, leaving that series as it is."""
        self._widen(max(self.shift, other.shift))
        self.passes = max(self.passes, other.passes)
        self.has_repeats |= other.has_repeats
        for bucket in other.buckets.values():
            if bucket.last_step >= before:
                continue
            if held := self.buckets.get(key := bucket.first_step >> self.shift):
                held.absorb(bucket)
            else:
                self.buckets[key] = bucket.copy()
        if other.last_step < before:
            self.last_step, self.last_value = other.last_step, other.last_value
        self._shrink()

    def ordered(self) -> list[Bin]:
        return [self.buckets[key] for key in sorted(self.buckets)]

    def overall(self) -> Bin:
        """All the points as one bucket."""
        whole = Bin(self.last_step, self.last_step)
        for bucket in self.buckets.values():
            whole.absorb(bucket)
        return whole

    def agrees_with(self, other: "Series") -> bool:
        """Whether both hold the same values, as far as both have got. Ranks report at their own pace."""
        if self.shift != other.shift:
            finer, coarser = sorted((self, other), key=lambda series: series.shift)
            widened = Series(finer.capacity)
            widened.shift = coarser.shift
            widened.absorb(finer)
            return widened.agrees_with(coarser)
        pairs = [
            (ours, theirs)
            for key, ours in self.buckets.items()
            if (theirs := other.buckets.get(key)) and ours.last_step == theirs.last_step
        ]
        return bool(pairs) and all((a.low, a.high, a.bad) == (b.low, b.high, b.bad) for a, b in pairs)

    def _after_going_back(self, step: int) -> int:
        if step == self.last_step:
            self.has_repeats |= step > 0
            return step
        self.passes += 1
        self._offset += self.last_step + 1 - step
        return self.last_step + 1

    def _shrink(self) -> None:
        while len(self.buckets) > max(self.capacity, 2):
            self._widen(self.shift + 1)

    def _widen(self, shift: int) -> None:
        if shift != self.shift:
            buckets, self.buckets, self.shift = self.buckets, {}, shift
            for bucket in buckets.values():
                self._insert(bucket)

    def _insert(self, bucket: Bin) -> None:
        held = self.buckets.setdefault(bucket.first_step >> self.shift, bucket)
        if held is not bucket:
            held.absorb(bucket)
