"""Batches from data that each process iterates for itself."""

import base64
import itertools
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

import cloudpickle
import jax
import numpy as np

from .agreement import gather
from .placement import BatchLayout, nearest_multiples
from .prefetching import prefetch
from .sources import Columns, as_arrays, stack

_PURPOSE = "the next batch of jt.batches"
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

    def batches(self, epochs: int | None, start_step: int) -> Generator[Any, None, None]:
        steps = itertools.count()
        for epoch in itertools.count() if epochs is None else range(epochs):
            with closing(self._epoch(epoch)) as shares:
                for local in shares:
                    if next(steps) >= start_step:
                        yield self._placement.assemble(self._for_own_devices(local))

    def _epoch(self, epoch: int) -> Generator[Any, None, None]:
        """This process's share of each batch, for as long as all agree that there is one."""
        blank, has_batches = None, False
        with closing(prefetch(self._shares(epoch))) as shares:
            while True:
                share = next(shares, None)
                counts = gather(_PURPOSE, _rows(share), self._placement.ranks)
                if max(counts) == 0 or (not self._pad and min(counts) < self._share):
                    break
                has_batches = True
                if not self._pad:
                    yield share
                    continue
                if blank is None:
                    blank = self._blank(share, counts)
                yield self._padded(blank if share is None else share)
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
            rows = (jax.tree.map(np.array, as_arrays(row)) for row in self._data)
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

    def _blank(self, share: Any, counts: list[int]) -> Any:
        """A share of no rows. A process with no data at all learns the fields from another."""
        blank = jax.tree.map(lambda leaf: leaf[:0].copy(), share)
        if min(counts) > 0:
            return blank
        offer = base64.b64encode(cloudpickle.dumps(blank)).decode()
        offers = gather(_PURPOSE, offer, self._placement.ranks)
        return (
            cloudpickle.loads(base64.b64decode(offers[counts.index(max(counts))])) if share is None else blank
        )

    def _padded(self, share: Any) -> tuple[Any, np.ndarray]:
        def fill(leaf: np.ndarray) -> np.ndarray:
            return np.concatenate([leaf, np.zeros((self._share - rows, *leaf.shape[1:]), leaf.dtype)])

        rows = _rows(share)
        return share if rows == self._share else jax.tree.map(fill, share), np.arange(self._share) < rows

    def _for_own_devices(self, local: Any) -> Any:
        if self._placement.exclusive:
            return local
        # A model axis spans processes, so these devices need rows that other processes read.
        from jax.experimental import multihost_utils

        whole = multihost_utils.process_allgather(local, tiled=True)
        return jax.tree.map(lambda leaf: leaf[self._placement.rows], whole)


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
        held = jax.tree.map(
            lambda *parts: np.concatenate(parts), *([held, fresh] if _rows(held) else [fresh])
        )
        while _rows(held) >= size:
            yield jax.tree.map(lambda leaf: leaf[:size], held)
            held = jax.tree.map(lambda leaf: leaf[size:], held)
    if _rows(held):
        yield held
