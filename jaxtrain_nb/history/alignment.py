"""Where a retry's reports belong, if they give no step and `jt.restore` did not resume the run.

Such an attempt counts from 0, though it may have gone on from a checkpoint of the user's own. Only
its values can tell. If they repeat an earlier report, it goes on from there. If they do not, it is put
after the earlier reports, so that none is lost, and the views say so.
"""

import sys
from collections import Counter, deque

from ..protocol.records import Row

_FIRST_ROWS = 16
_MOST_NAMES = 256


class Alignment:
    """One rank's counted reports. It keeps the first few and the last `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._first: list[Row] = []
        self._last: deque[Row] = deque(maxlen=capacity)
        self._attempt = 1
        self._known_from = sys.maxsize
        self._counts: Counter[str] = Counter()
        # For each attempt, the step from which its reports are moved, and by how much.
        self._moves: dict[int, tuple[int, int]] = {}
        self.unmatched: set[int] = set()

    def add(self, attempt: int, rows: list[Row]) -> list[Row]:
        """Take the rows in, and return them at their places."""
        if attempt < self._attempt:
            return self.placed(attempt, rows)
        self._attempt = attempt
        for row in rows if attempt > 1 else ():
            if attempt not in self._moves:
                self._place(attempt, row)
        rows = self.placed(attempt, rows)
        if attempt == 1 or attempt in self._moves:
            self._keep(rows)
        return rows

    def note_steps_known(self, attempt: int) -> None:
        """That attempt gave steps, or restored. What later ones count came before the loop, and stays."""
        self._known_from = min(self._known_from, attempt)

    def placed(self, attempt: int, rows: list[Row]) -> list[Row]:
        start, distance = self._moves.get(attempt, (0, 0))
        if not distance:
            return rows
        return [(step + distance if step >= start else step, when, values) for step, when, values in rows]

    def _place(self, attempt: int, row: Row) -> None:
        """A report that was made only once, as before the loop, says nothing about where the loop is."""
        step, _, values = row
        if not self._last or self._known_from < attempt:
            self._moves[attempt] = step, 0
            return
        end, _, last_values = self._last[-1]
        if not any(self._counts[name] > 1 or name in last_values for name in values):
            return
        found = self._find(values)
        if found is None:
            self.unmatched.add(attempt)
        place = end + 1 if found is None else found
        self._moves[attempt] = step, place - step
        self._first = [each for each in self._first if each[0] < place]
        while self._last and self._last[-1][0] >= place:
            self._last.pop()

    def _find(self, values: dict[str, float]) -> int | None:
        """The one step that had all those of the values which any step had, such as all but a duration."""
        earlier = [*self._first, *self._last]
        matches = [
            {step for step, _, theirs in earlier if theirs.get(name) == values[name]} for name in values
        ]
        steps = set.intersection(*[each for each in matches if each] or [set()])
        return steps.pop() if len(steps) == 1 else None

    def _keep(self, rows: list[Row]) -> None:
        self._first += rows[: _FIRST_ROWS - len(self._first)]
        self._last.extend(rows)
        if len(self._counts) < _MOST_NAMES:
            self._counts.update(name for _, _, values in rows for name in values)
