"""Keeps a rank from starting a step on large sharded arrays until its peers have come to that step.

Such a step replaces or donates shards that no other rank has, and that are too large for the undo log.
If a peer raised an error before it, the step would never end, and those shards would be gone.
"""

import ast
import itertools
import queue
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import jax

from ....shipping import arrays, paths
from ...rank.speed import activity
from .. import cell_messages
from .undo import LARGEST_VALUE

# A peer may have taken another way through the cell, and wait for this very step in a collective.
_PATIENCE = 30.0
_MOST_PARTS = 50_000


class Lockstep:
    """One rank's count of such steps, since the last gate that all ranks passed together.

    `obey` is called from another thread than `before`.
    """

    def __init__(
        self, cell: str, namespace: dict[str, Any], emit: Callable[[cell_messages.AboutCell], None]
    ) -> None:
        self._cell, self._namespace, self._emit = cell, namespace, emit
        self._steps = self._agreed = 0
        self._is_released = False
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._verdicts: dict[ast.stmt, tuple[int, bool]] = {}
        self._rest, self._rests_until = 10 * _PATIENCE, 0.0

    def before(self, statement: ast.stmt) -> None:
        """A statement in a loop is about to run."""
        if not self._is_step(statement):
            return
        self._steps += 1
        self._emit(cell_messages.AtStep(self._cell, self._steps))
        if time.monotonic() >= self._rests_until and not self._wait():
            # If the ranks count differently, every wait would be in vain. So it tries ever more seldom.
            self._rests_until = time.monotonic() + self._rest
            self._rest *= 2

    def obey(self, order: cell_messages.AboutCell) -> None:
        match order:
            case cell_messages.AllAtStep():
                self._agreed = order.step
            case cell_messages.Go(together=True):
                self._steps, self._agreed, self._is_released = 0, 0, False
            case cell_messages.Halt() | cell_messages.Stop():
                self._is_released = True
        if self._news.empty():
            self._news.put(None)

    @activity.waits_for_peers
    def _wait(self) -> bool:
        """Returns False if its patience has run out."""
        deadline = time.monotonic() + _PATIENCE
        while self._agreed < self._steps and not self._is_released:
            if (left := deadline - time.monotonic()) <= 0:
                return False
            with suppress(queue.Empty):  # The loop looks at the time.
                self._news.get(timeout=left)
        return True

    def _is_step(self, statement: ast.stmt) -> bool:
        """Its values are walked ever more seldom, since that would cost more than a small step."""
        uses, verdict = self._verdicts.get(statement, (0, False))
        if uses & (uses - 1) == 0:
            verdict = _is_large(jax.live_arrays()) and any(map(_holds_much, self._may_change(statement)))
        self._verdicts[statement] = uses + 1, verdict
        return verdict

    def _may_change(self, statement: ast.stmt) -> list[Any]:
        """The values of the names that it binds, and the objects that it could change in place."""
        values = []
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id in self._namespace:
                value = self._namespace[node.id]
                if not (isinstance(node.ctx, ast.Load) and arrays.is_jax(value)):
                    values.append(value)
        return values


def _holds_much(value: Any) -> bool:
    return _is_large(part for _, part in itertools.islice(paths.walk(value, into_code=False), _MOST_PARTS))


def _is_large(objects: Iterable[Any]) -> bool:
    sizes = (each.nbytes for each in objects if arrays.is_jax(each) and _is_split_over_ranks(each))
    return any(total > LARGEST_VALUE for total in itertools.accumulate(sizes))


def _is_split_over_ranks(array: Any) -> bool:
    """Every rank gives the same answer, also one that has no part of the array."""
    ranks = {device.process_index for device in array.sharding.device_set}
    return len(ranks) > 1 and not array.is_fully_replicated
