"""Noticing that a reported loss has become NaN or infinite, and stays so."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

_LOSS = re.compile(r"loss|(?<![a-z])(nll|mse|cost|objective|perplexity)(?![a-z])")
# A best-so-far starts as infinity, and a loss scale is no loss.
_NO_LOSS = re.compile(r"(?<![a-z])(best|min|lowest|scale|scaling)(?![a-z])")
# A run of bad values has lasted once it has so many, or the smaller number in so many seconds.
_MANY, _FEW, _SECONDS = 25, 5, 10.0


@dataclass
class _Loss:
    was_finite: bool = False
    last_time: float = 0.0
    # The bad values since the last finite one.
    count: int = 0
    first_step: int = 0
    first_time: float = 0.0
    value: float = 0.0
    # The most that a finite value has ever followed, as where NaN stands for "not measured this step".
    recovered_from: int = 0

    @property
    def has_lasted(self) -> bool:
        is_long = self.count >= _MANY or (self.count >= _FEW and self.last_time - self.first_time >= _SECONDS)
        return is_long and self.count > 2 * self.recovered_from


class DivergenceWatch:
    """One rank's losses. It warns once."""

    def __init__(self) -> None:
        self._losses: dict[str, _Loss] = {}
        self._has_warned = False

    def add(self, step: int, when: float, values: dict[str, float]) -> None:
        for name, value in values.items():
            if not _is_loss(name):
                continue
            loss = self._losses.get(name) or self._losses.setdefault(name, _Loss())
            loss.last_time = when
            if math.isfinite(value):
                loss.was_finite, loss.recovered_from = True, max(loss.recovered_from, loss.count)
                loss.count = 0
                continue
            if not loss.count:
                loss.first_step, loss.first_time = step, when
            loss.count, loss.value = loss.count + 1, value

    def warning(self, has_ended: bool) -> str | None:
        if self._has_warned:
            return None
        for name, loss in self._losses.items():
            if has_ended:
                # Beside a healthy loss, one that never had a value is a placeholder.
                is_lost = loss.count > loss.recovered_from and (
                    loss.was_finite or not self._goes_on_beside(loss)
                )
            else:
                is_lost = loss.has_lasted and not self._goes_on_beside(loss)
            if is_lost:
                self._has_warned = True
                kind = "NaN" if math.isnan(loss.value) else "infinite"
                return (
                    f"{name} became {kind} at step {loss.first_step} and stayed so. Lower the learning "
                    "rate, or find the first bad operation with `--env JAX_DEBUG_NANS=1`."
                )
        return None

    def _goes_on_beside(self, loss: _Loss) -> bool:
        """Whether another loss is finite, and has been reported since this one went bad."""
        return any(not other.count and other.last_time >= loss.first_time for other in self._losses.values())


@lru_cache(maxsize=1024)
def _is_loss(name: str) -> bool:
    return bool(_LOSS.search(name.lower())) and not _NO_LOSS.search(name.lower())
