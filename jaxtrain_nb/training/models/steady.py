"""Has a jitted step return a model's arrays in the layouts that they came in.

XLA is otherwise free to move them, which costs a second compile and can undo a rule. A program's
results are matched to its arguments by shape and type. A wrong match changes no value.
"""

import os
from collections import defaultdict
from typing import Any

import jax

from ...compat import jax_layouts
from ...compat.jax_layouts import Slot

_kept: set[tuple[tuple[int, ...], Any]] = set()


def keep(array: jax.Array) -> None:
    """From now on, steps keep the layout of arrays that have this one's shape and sharding."""
    if array.sharding.num_devices == 1:
        return
    if not _kept:
        jax_layouts.choose_result_shardings(_choose)
    _kept.add((array.shape, array.sharding))


def _choose(arguments: list[Slot], results: list[Slot]) -> list[Any]:
    waiting = defaultdict(list)
    for argument in arguments:
        if (argument.shape, argument.sharding) in _kept:
            waiting[argument.shape, argument.dtype].append(argument)
    return [_take(waiting[result.shape, result.dtype], result) for result in results]


def _take(candidates: list[Slot], result: Slot) -> Any:
    """The sharding of the first candidate whose path ends most like the result's."""
    if not candidates:
        return None
    if all(each.sharding == candidates[0].sharding for each in candidates):
        return candidates[0].sharding
    best = max(candidates, key=lambda each: _common_ending(each.path, result.path))
    candidates.remove(best)
    return best.sharding


def _common_ending(one: str, other: str) -> int:
    return len(os.path.commonprefix([one[::-1], other[::-1]]))  # noqa: RUF071 (these are no file paths)
