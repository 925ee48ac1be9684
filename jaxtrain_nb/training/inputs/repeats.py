"""Noticing that ranks which should each bring their own rows bring the same."""

import zlib
from collections import Counter
from typing import Any

import jax
import numpy as np

from ...protocol.wording import name_ranks
from .. import context
from .fingerprints import fingerprint
from .lockstep import Lockstep

# Fewer rows than this might be the same by chance, unless they are all that there are.
_CONVINCING_ROWS = 32
_MOST_ROWS = 2048
_ROWS_OF_ALL_RANKS = 16384
_FEWEST_FOR_OVERLAP = 4
_ADVICE = (
    "An iterable must yield only this rank's part: use itertools.islice(rows, jax.process_index(), None, "
    "jax.process_count()), or for Hugging Face, datasets.distributed.split_dataset_by_node. "
    "If it draws its rows at random, put jax.process_index() into the seed."
)


class RepeatWatch:
    """Compares the first rows of the ranks' streams. Every rank comes to the same verdicts.

    Attributes:
        in_doubt: Two ranks have brought the same rows so far, but too few to tell.
    """

    def __init__(self, lockstep: Lockstep) -> None:
        self.in_doubt = False
        self._lockstep = lockstep
        self._most = min(_MOST_ROWS, max(2 * _CONVINCING_ROWS, _ROWS_OF_ALL_RANKS // len(lockstep.ranks)))
        self._rows: list[int] = []
        self._is_done = len(lockstep.ranks) == 1

    def note(self, share: Any) -> Any:
        """What the other ranks need to know, once this rank has read `share`."""
        if self._is_done:
            return None
        leaves = [leaf[: self._most - len(self._rows)] for leaf in jax.tree.leaves(share)]
        for row in range(len(leaves[0]) if leaves else 0):
            mark = 0
            for leaf in leaves:
                mark = fingerprint(leaf[row], mark)
            self._rows.append(mark)
        return [len(self._rows), len(set(self._rows)) > 1, zlib.crc32(np.array(self._rows, np.uint32).data)]

    def judge(self, notes: list[Any], has_ended: bool) -> None:
        if self._is_done:
            return
        self.in_doubt = False
        alike: dict[tuple[int, bool, int], list[int]] = {}
        for rank, note in zip(self._lockstep.ranks, notes, strict=True):
            alike.setdefault(tuple(note), []).append(rank)
        for (count, is_varied, _), ranks in alike.items():
            if len(ranks) == 1 or not count:
                continue
            # Rows that are all alike, as in a benchmark, say nothing about where they came from.
            if is_varied and (has_ended or count >= _CONVINCING_ROWS):
                raise ValueError(
                    f"The data gives the same rows on {name_ranks(ranks)}, so each row would be in its "
                    f"batch {len(ranks)} times. {_ADVICE}"
                )
            self.in_doubt |= count < _CONVINCING_ROWS
        if has_ended or any(count == self._most for count, _, _ in notes):
            self._is_done, self.in_doubt = True, False
            if (
                _overlap(self._lockstep.exchange(self._rows))
                and jax.process_index() == self._lockstep.ranks[0]
            ):
                context.warn(
                    f"The ranks give jt.batches many of the same rows, so an epoch repeats them. {_ADVICE}"
                )


def _overlap(rows_by_rank: list[list[int]]) -> bool:
    """Whether rows that hardly recur within a rank do recur on another."""
    unique = [
        set(rows) for rows in rows_by_rank if len(set(rows)) >= max(_FEWEST_FOR_OVERLAP, 0.95 * len(rows))
    ]
    holders = Counter(row for rows in unique for row in rows)
    return any(2 * sum(holders[row] > 1 for row in rows) >= len(rows) for rows in unique)
