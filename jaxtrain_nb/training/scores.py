"""The scores of a folder's checkpoints, and which of them is the best."""

import math
from typing import Any

from .folders import Folder
from .manifests import DamagedCheckpoint

# A score, and "min" or "max".
Score = tuple[float, str]


def read_score(score: Any) -> float | None:
    """What the user gave, as a float. It waits for the device."""
    if score is None:
        return None
    shape = getattr(score, "shape", ())
    if shape or not hasattr(score, "__float__"):
        found = f"has shape {shape}" if shape else f"is a {type(score).__name__}"
        raise TypeError(f"score must be one number, but it {found}.")
    return float(score)


def agreed(scores: list[float | None], mode: str) -> Score | None:
    """The mean over the ranks that gave one. A NaN is no score."""
    given = [score for score in scores if score is not None]
    if not given:
        return None
    mean = given[0] if len(set(given)) == 1 else sum(given) / len(given)
    return None if math.isnan(mean) else (mean, mode)


class Scores:
    """Reads each checkpoint's score once."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._known: dict[int, Score | None] = {}

    def note(self, step: int, score: Score | None) -> None:
        self._known[step] = score

    def ranked(self, steps: list[int], mode: str | None = None) -> list[int]:
        """The steps that have a score, worst first; of equals, the earliest is better.

        The mode is by default that of the newest score.
        """
        scored = {step: score for step in steps if (score := self._of(step))}
        mode = mode or (scored[max(scored)][1] if scored else None)
        sign = -1 if mode == "min" else 1
        alike = [step for step in scored if scored[step][1] == mode]
        return sorted(alike, key=lambda step: (sign * scored[step][0], -step))

    def stale(self, steps: list[int], keep: int | None) -> list[int]:
        """The steps that are neither among the newest nor the best."""
        if keep is None or len(steps) <= keep:
            return []
        best = [*self.ranked(steps, "min")[-1:], *self.ranked(steps, "max")[-1:]]
        return [step for step in steps[:-keep] if step not in best]

    def _of(self, step: int) -> Score | None:
        if step not in self._known:
            try:
                manifest = self._folder.manifest(step)
            except DamagedCheckpoint:  # A restore passes over that step, and says so.
                return None
            self._known[step] = None if manifest.score is None else (manifest.score, manifest.mode)
        return self._known[step]
