"""Batches from data that each process iterates for itself."""

import base64
import itertools
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any

import jax
import numpy as np

from .. import randomness
from . import structures
from .lockstep import Form, Lockstep, common_form, conform, form_of
from .placement import BatchLayout, nearest_multiples, ready_for_device
from .prefetching import prefetch
from .repeats import RepeatWatch
from .sources import Columns, as_arrays, join, stack

_SHUFFLE_BUFFER_BATCHES = 16


class Stream:
    """One process's iterable or Ray Data shard, kept in step with the others'."""

    def __init__(
        self, data: Any, placement: BatchLayout, *, seed: int | None, pad: bool, batched: bool | None
    ) -> None:
        self._data = data
        self._placement = placement
        self._seed = seed
        self._pad = pad
        self._batched = batched
        self._is_shard = is_shard(data)
        processes = len(placement.ranks)
        self._share, left_over = divmod(placement.batch_size, processes)
        if left_over:
            raise ValueError(
                f"batch_size is {placement.batch_size}, which does not divide among {processes} processes "
                f"that each bring their own rows. Use {nearest_multiples(placement.batch_size, processes)}."
            )
        if not placement.exclusive and processes != jax.process_count():
            raise ValueError("With an iterable, a mesh whose model axes span processes must cover them all.")
        if seed is not None and not self._is_shard:
            raise ValueError(
                f"shuffle=True needs data with __len__ and __getitem__, but a {type(data).__name__} can "
                "only be iterated. Shuffle it at its source."
            )
        self._lockstep = Lockstep(placement.ranks)
        self._repeats = RepeatWatch(self._lockstep)
        self._structure: Any = None
        # A real row for a rank that has none left, and the form that it has.
        self._filler: Any = None
        self._filler_form: Form | None = None

    def batches(self, epochs: int | None, start_step: int) -> Generator[Any, None, None]:
        with closing(prefetch(self._prepared(epochs, start_step))) as prepared:
            for batch in prepared:
                if batch is not None:
                    yield batch if self._placement.exclusive else self._redistributed(batch)

    def _prepared(self, epochs: int | None, start_step: int) -> Generator[Any, None, None]:
        """Each batch, as far as it can be made without a collective."""
        steps = itertools.count()
        with self._lockstep, ExitStack() as replay:
            if start_step:
                replay.enter_context(randomness.replaying())
            for epoch in itertools.count() if epochs is None else range(epochs):
                if epoch and self._is_shard:
                    # Ray must finish an epoch that it has begun. These fill the places ahead of the
                    # loop, so that none begins before the loop asks for its first batch.
                    yield from (None, None)
                with closing(self._epoch(epoch)) as shares:
                    for share, rows in shares:
                        if (step := next(steps)) == start_step - 1:
                            replay.close()
                        if step >= start_step:
                            item = self._padded(share, rows) if self._pad else ready_for_device(share)
                            yield self._placement.assemble(item) if self._placement.exclusive else item

    def _epoch(self, epoch: int) -> Generator[Any, None, None]:
        """This process's share of each batch and its number of rows, for as long as all agree on one."""
        held, has_batches = [], False
        with closing(self._lockstep.read_ahead(self._shares(epoch))) as shares:
            while True:
                share = next(shares, None)
                note = [_rows(share), None if share is None else form_of(share), self._repeats.note(share)]
                counts, forms, marks = map(list, zip(*self._lockstep.exchange(note), strict=True))
                has_ended = max(counts) == 0 or (not self._pad and min(counts) < self._share)
                self._repeats.judge(marks, has_ended)
                if has_ended:
                    break
                has_batches = True
                form = common_form(forms, self._placement.ranks)
                if share is not None:
                    share = conform(share, form)
                    self._structure = jax.tree.structure(share)
                if min(counts) == 0 and form != self._filler_form:
                    self._borrow_filler(share, form, self._placement.ranks[counts.index(max(counts))])
                held.append((self._filler if share is None else share, _rows(share)))
                while held and not self._repeats.in_doubt:
                    yield held.pop(0)
            yield from held
            if self._is_shard:  # Ray begins the next epoch only once every rank has finished this one.
                for _ in shares:
                    pass
        if not has_batches and max(counts) == 0:
            raise ValueError(f"The data has no rows on any process in epoch {epoch}.")
        if not has_batches:
            raise ValueError(
                f"The data gives no batch in epoch {epoch}: each process needs {self._share} rows, and "
                f"they have {counts}. Use more data, a smaller batch_size or remainder='pad'."
            )

    def _shares(self, epoch: int) -> Iterator[Any]:
        """Pytrees of `share` rows each, then one with any that are left."""
        if self._is_shard:
            shuffling = self._seed is not None and {
                "local_shuffle_buffer_size": self._share * _SHUFFLE_BUFFER_BATCHES,
                "local_shuffle_seed": self._seed + epoch,
            }
            chunks = self._data.iter_batches(batch_size=self._share, drop_last=False, **(shuffling or {}))
            yield from _regroup(chunks, self._share)
        elif self._batched:
            yield from _regroup(self._data, self._share)
        else:
            # Copied one by one, since a generator may fill the same buffer again.
            rows = (as_arrays(row, copy=True) for row in self._data)
            while group := list(itertools.islice(rows, self._share)):
                if self._batched is None:
                    self._refuse_if_ambiguous(group[0])
                yield stack(group)

    def _refuse_if_ambiguous(self, item: Any) -> None:
        leading = {leaf.shape[:1] for leaf in jax.tree.leaves(item)}
        if leading in ({(self._share,)}, {(self._placement.batch_size,)}):
            raise ValueError(
                f"Every array that the data yields starts with a dimension of {leading.pop()[0]}, so an "
                "item could be one row or a batch of them. Pass batched=True if it is a batch, or "
                "batched=False if it is a row."
            )

    def _borrow_filler(self, share: Any, form: Form, lender: int) -> None:
        """Every rank takes the first row of `lender`'s share."""
        offer = None
        if jax.process_index() == lender:
            leaves, structure = jax.tree.flatten(share)
            offer = [
                structures.encode(structure),
                [base64.b64encode(leaf[:1].tobytes()).decode() for leaf in leaves],
            ]
        encoded, texts = self._lockstep.exchange(offer)[self._placement.ranks.index(lender)]
        row = [
            np.frombuffer(base64.b64decode(text), dtype).reshape(1, *shape)
            for text, (shape, dtype) in zip(texts, form.values(), strict=True)
        ]
        structure = structures.decode(encoded) if self._structure is None else self._structure
        self._filler, self._filler_form = structure.unflatten(row), form

    def _padded(self, share: Any, rows: int) -> tuple[Any, np.ndarray]:
        """Filler repeats a real row, so that it cannot be the cause of a NaN."""
        share, positions = ready_for_device(share), np.arange(self._share)
        if rows < self._share:
            share = jax.tree.map(lambda leaf: leaf[np.minimum(positions, len(leaf) - 1)], share)
        return share, positions < rows

    def _redistributed(self, local: Any) -> Any:
        """The batch where a model axis spans processes, whose devices need rows that others read."""
        from jax.experimental import multihost_utils

        whole = multihost_utils.process_allgather(local, tiled=True)
        return self._placement.assemble(jax.tree.map(lambda leaf: leaf[self._placement.rows], whole))


def is_shard(data: Any) -> bool:
    return callable(getattr(data, "iter_batches", None))


def _rows(share: Any) -> int:
    return 0 if share is None else len(jax.tree.leaves(share)[0])


def _regroup(chunks: Iterable[Any], size: int) -> Iterator[Any]:
    held = None
    for chunk in chunks:
        columns = Columns(as_arrays(chunk))
        fresh = columns.read(slice(0, len(columns)))
        # Joining also copies, which frees the source to fill its buffer again.
        held = join([held, fresh] if _rows(held) else [fresh]) if len(columns) else held
        while _rows(held) >= size:
            yield jax.tree.map(lambda leaf: leaf[:size], held)
            held = jax.tree.map(lambda leaf: leaf[size:], held)
    if _rows(held):
        yield held
