"""Global batches, of which each process reads only its share."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from jax.sharding import Mesh

from .agreement import by_rank, gather
from .arguments import whole_number
from .inputs import sameness
from .inputs.conversion import has_64_bits
from .inputs.fingerprints import fingerprint
from .inputs.lockstep import Lockstep, common_form, conform, form_of
from .inputs.placement import BatchLayout, ready_for_device
from .inputs.prefetching import prefetch
from .inputs.sources import Columns, Records, indexed
from .inputs.streams import Stream, is_shard
from .meshes import current_mesh


class Batches(Iterator[Any]):
    """An iterator of batches. Like a generator, it can be gone through once.

    Over data with a length, it knows its place. So it outlives an interrupt, and can be saved and sent.

    Args:
        call: The arguments of `batches`, from which it can be made again.
        resume: Makes the batches from a step on, without a word to the other ranks.
    """

    def __init__(
        self,
        batches: Generator[Any, None, None] | None,
        call: dict[str, Any] | None = None,
        resume: Callable[[int], Generator[Any, None, None]] | None = None,
        start_step: int = 0,
    ) -> None:
        self._batches, self._call, self._resume = batches, call, resume
        self._step: int = call["start_step"] if call else start_step
        self._is_broken = False

    def __next__(self) -> Any:
        if self._batches is None and self._call:  # It has been loaded.
            anew = batches(**{**self._call, "start_step": self._step})
            self._batches, self._resume = anew._batches, anew._resume
        if self._is_broken and not self._resume:
            raise RuntimeError(
                "These batches were interrupted while they read, and cannot go on. "
                f"Call jt.batches again, with start_step={self._step}."
            )
        if self._is_broken and self._resume:
            self._batches, self._is_broken = self._resume(self._step), False
        if self._batches is None:
            raise StopIteration
        try:
            batch = next(self._batches)
        except BaseException as error:
            # An interrupt ends the generator, which would then pass for an empty one.
            self._is_broken = not isinstance(error, Exception)
            raise
        self._step += 1
        return batch

    def close(self) -> None:
        """Stop reading ahead. Dropping the iterator does the same."""
        self._call, self._is_broken = None, False
        if self._batches:
            self._batches.close()

    def __getstate__(self) -> dict[str, Any]:
        if not self._call:
            raise TypeError("cannot pickle jt.batches that are closed, or that read an iterable")
        return vars(self) | {"_batches": None, "_resume": None, "_is_broken": False}


class CountedBatches(Batches):
    """Batches whose `len` is how many there are from `start_step` to the end."""

    def __init__(self, count: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._count = count

    def __len__(self) -> int:
        return self._count


@dataclass(frozen=True)
class _Schedule:
    """All that decides which rows make up each batch. Every rank must have the same."""

    rows: int | None
    batch_size: int
    epochs: int | None
    seed: int | None
    start_step: int
    remainder: str

    @property
    def steps_per_epoch(self) -> int:
        full, left_over = divmod(self.rows or 0, self.batch_size)
        return full + (left_over > 0 and self.remainder == "pad")


def batches(
    data: Any,
    batch_size: int,
    *,
    epochs: int | None = 1,
    shuffle: bool = False,
    seed: int = 0,
    start_step: int = 0,
    remainder: Literal["drop", "pad"] = "drop",
    mesh: Mesh | None = None,
    batched: bool | None = None,
) -> Batches:
    """Iterate over global `jax.Array` batches, split along the mesh's `data` axis.

    Every rank makes the same call and takes the same batches. The next ones are prepared on a
    thread while the step runs.

    Args:
        data: The whole data set, the same on every rank: a pytree of arrays (memory-mapped ones
            too), or anything with `__len__` and `__getitem__`. The order of its rows does not
            depend on the number of processes. Or else this rank's own part: an iterable of
            rows, or a Ray Data shard.
        batch_size: Rows in a batch, over all processes.
        epochs: Passes over the data; None for no end.
        shuffle: Whether each epoch has a new order, drawn from `seed`.
        start_step: How many batches to skip, counted across epochs. Only an iterable reads them.
        remainder: What to do with rows that do not fill a batch. `"drop"` leaves them out.
            `"pad"` yields `(batch, mask)` throughout, where `mask` is False for filler rows.
        mesh: By default the active mesh, else the last that `jt.mesh` made, else all devices.
        batched: Whether an iterable yields several rows at a time, along a first dimension.

    Example:
        `for batch in jt.batches({"x": x, "y": y}, 128, epochs=5, shuffle=True): ...`
    """
    if remainder not in ("drop", "pad"):
        raise ValueError(f"remainder must be 'drop' or 'pad', but it is {remainder!r}.")
    source = None if is_shard(data) or batched else indexed(data)
    plan = _Schedule(
        rows=None if source is None else len(source),
        batch_size=whole_number("batch_size", batch_size, 1),
        epochs=None if epochs is None else whole_number("epochs", epochs, 0),
        seed=whole_number("seed", seed, 0) if shuffle else None,
        start_step=whole_number("start_step", start_step, 0),
        remainder=remainder,
    )
    mesh = current_mesh() if mesh is None else mesh
    placement = BatchLayout(mesh, plan.batch_size)
    _check_ranks_agree(plan, mesh, placement.ranks)
    if source is None:
        _check_iterable(data, plan.epochs)
        stream = Stream(data, placement, seed=plan.seed, pad=remainder == "pad", batched=batched)
        return Batches(stream.batches(plan.epochs, plan.start_step), start_step=plan.start_step)
    if plan.rows == 0:
        raise ValueError("The data has no rows.")
    if plan.steps_per_epoch == 0:
        raise ValueError(
            f"The data has {plan.rows} rows, fewer than one batch of {plan.batch_size}. "
            "Use a smaller batch_size, or remainder='pad'."
        )
    shares = sameness.DataComparison(source, placement.ranks).along_with(
        _shares(source, plan, placement.rows), plan.batch_size
    )
    if isinstance(source, Columns):
        source.check_ranges()
    elif len(placement.ranks) > 1:
        shares = _in_one_form(shares, Lockstep(placement.ranks))
    made = _assembled(shares, placement, plan.remainder == "pad")
    if isinstance(source, Records) or source.is_slow(len(placement.rows)):
        made = prefetch(made)
    call = {"data": data, "batch_size": batch_size, "epochs": epochs, "shuffle": shuffle, "seed": seed}
    call |= {"start_step": plan.start_step, "remainder": remainder, "mesh": mesh}

    def resume(step: int) -> Generator[Any, None, None]:
        shares = _shares(source, replace(plan, start_step=step), placement.rows)
        return _assembled(shares, placement, remainder == "pad")

    parts = made, call, resume if isinstance(source, Columns) or len(placement.ranks) == 1 else None
    if plan.epochs is None:
        return Batches(*parts)
    return CountedBatches(max(0, plan.epochs * plan.steps_per_epoch - plan.start_step), *parts)


def _check_ranks_agree(plan: _Schedule, mesh: Mesh, ranks: list[int]) -> None:
    layout = f"{dict(mesh.shape)} in order {fingerprint(mesh.device_ids):x}"
    plans = gather("jt.batches", {**asdict(plan), "mesh": layout, "x64": has_64_bits()}, ranks)
    for name in plans[0]:
        values = [theirs[name] for theirs in plans]
        if len(set(values)) == 1 or (name == "seed" and plan.rows is None):
            continue
        advice = (
            sameness.ADVICE
            if name == "rows"
            else "They would not agree on the batches, so pass the same value on every rank."
        )
        raise ValueError(f"The ranks gave jt.batches different {name} ({by_rank(values, ranks)}). {advice}")


def _check_iterable(data: Any, epochs: int | None) -> None:
    if not (is_shard(data) or isinstance(data, Iterable)):
        raise TypeError(
            f"jt.batches cannot read a {type(data).__name__}. Give it a pytree of arrays, an object "
            "with __len__ and __getitem__, or an iterable of rows."
        )
    if isinstance(data, Iterator) and epochs not in (0, 1):
        raise ValueError(
            f"A {type(data).__name__} can be read only once, but epochs is {epochs}. Pass an object "
            "whose __iter__ starts again, or call jt.batches once for each epoch."
        )


def _shares(source: Columns | Records, plan: _Schedule, positions: np.ndarray) -> Generator[Any, None, None]:
    """This process's rows of each batch, which are at `positions` in it, and for padding their mask."""
    rows, size = len(source), plan.batch_size
    first_epoch, first_step = divmod(plan.start_step, plan.steps_per_epoch)
    low, high = int(positions[0]), int(positions[-1]) + 1
    sliceable = plan.seed is None and high - low == len(positions)
    for epoch in itertools.count(first_epoch) if plan.epochs is None else range(first_epoch, plan.epochs):
        order = None if plan.seed is None else np.random.default_rng([plan.seed, epoch]).permutation(rows)
        for start in range(first_step * size, plan.steps_per_epoch * size, size):
            if sliceable and start + high <= rows:
                share = source.read(slice(start + low, start + high))
            else:
                # Filler repeats a real row, so that it cannot be the cause of a NaN.
                wanted = np.minimum(start + positions, rows - 1)
                share = source.read(wanted if order is None else order[wanted])
            yield share, start + positions < rows if plan.remainder == "pad" else None
        first_step = 0


def _in_one_form(shares: Generator[Any, None, None], lockstep: Lockstep) -> Generator[Any, None, None]:
    """The shares in the dtypes that one process would have found for the whole batch."""
    with lockstep, closing(lockstep.read_ahead(shares)) as ahead:
        for share, mask in ahead:
            yield conform(share, common_form(lockstep.exchange(form_of(share)), lockstep.ranks)), mask


def _assembled(
    shares: Generator[Any, None, None], layout: BatchLayout, pad: bool
) -> Generator[Any, None, None]:
    with closing(shares):
        for share, mask in shares:
            share = ready_for_device(share)
            yield layout.assemble((share, mask) if pad else share)
