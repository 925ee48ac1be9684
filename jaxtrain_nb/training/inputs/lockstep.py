"""The exchange before each batch whose fields are known only once its rows have been read."""

import itertools
from collections.abc import Generator, Iterable, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np

from ..agreement import by_rank, gather
from .conversion import check_range, common_dtype, named_leaves
from .prefetching import prefetch

# Each field's shape in one row, and its dtype.
Form = dict[str, tuple[list[int], str]]

_PURPOSE = "jt.batches"
_numbers = itertools.count()


class Lockstep:
    """One iterator's channel to the other ranks' iterators. Any one thread may use it.

    A rank says when it leaves the `with` block, so that no other waits for it.
    """

    def __init__(self, ranks: Sequence[int]) -> None:
        self.ranks = ranks
        self._channel = f"batches-{gather(_PURPOSE, next(_numbers), ranks)[0]}"
        self._is_over = False

    def exchange(self, value: Any) -> list[Any]:
        replies = gather(_PURPOSE, [None, value], self.ranks, self._channel)
        for rank, (farewell, _) in zip(self.ranks, replies, strict=True):
            if farewell is not None:
                self._is_over = True
                raise RuntimeError(f"Rank {rank} has no more batches from jt.batches: {farewell}")
        return [value for _, value in replies]

    def read_ahead(self, shares: Iterable[Any]) -> Generator[Any, None, None]:
        """`shares`, of which the next is read while the ranks talk about this one."""
        yield from prefetch(shares, depth=1) if len(self.ranks) > 1 else shares

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, _: TracebackType | None) -> None:
        if not self._is_over:
            self._is_over = True
            farewell = "it stopped reading them. Every rank must take the same number."
            if isinstance(error, Exception):
                farewell = f"it raised {type(error).__name__}: {str(error)[:500]}"
            gather(_PURPOSE, [farewell, None], self.ranks, self._channel)


def form_of(share: Any) -> Form:
    named, _ = named_leaves("data", share)
    for name, leaf in named.items():
        check_range(name, leaf)  # Before the exchange, so that no rank goes on to the step.
    return {name: (list(leaf.shape[1:]), leaf.dtype.name) for name, leaf in named.items()}


def common_form(forms: Sequence[Form | None], ranks: Sequence[int]) -> Form:
    """The form that one process would have given all of the rows. None stands for a rank with no rows."""
    known = {rank: form for rank, form in zip(ranks, forms, strict=True) if form is not None}
    first, *others = known.values()
    if any(list(form) != list(first) for form in others):
        fields = by_rank((", ".join(form) for form in known.values()), known)
        raise ValueError(f"The ranks' rows have different fields ({fields}). Every row needs the same.")
    for name, (shape, _) in first.items():
        if any(form[name][0] != shape for form in others):
            shapes = by_rank((tuple(form[name][0]) for form in known.values()), known)
            raise ValueError(
                f"The rows of {name} have different shapes on different ranks ({shapes}). "
                "Pad or crop the rows to one shape."
            )
    return {
        name: (shape, common_dtype(name, (form[name][1] for form in known.values())).name)
        for name, (shape, _) in first.items()
    }


def conform(share: Any, form: Form) -> Any:
    named, structure = named_leaves("data", share)
    return structure.unflatten([np.asarray(leaf, form[name][1]) for name, leaf in named.items()])
