"""Checking that every rank gave `jt.batches` the same data set."""

import itertools
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import jax
import numpy as np

from .. import context, randomness
from ..agreement import by_rank, gather
from . import crosschecks
from .conversion import device_dtype
from .fingerprints import fingerprint
from .sources import Columns, Records

ADVICE = (
    "Give every rank the whole data set, made with the same seed, and each reads only its share. If each "
    "rank has its own part, pass an iterator over that part's rows."
)
_PURPOSE = "jt.batches"
_AT_ONCE_BYTES = 16 << 20
_BLOCK_BYTES = 4 << 20
_VALUES_SHOWN = 128
_REREADS = 6
_numbers = itertools.count()


class DataComparison:
    """Compares a sample of the rows at once, and the rest of large arrays in the course of an epoch."""

    def __init__(self, source: Columns | Records, ranks: Sequence[int]) -> None:
        self._source, self._ranks = source, ranks
        self._left: dict[str, np.ndarray] = {}
        if len(ranks) == 1:
            return
        with randomness.unmoved():
            sample = source.sample()
        arrays = source.quick_arrays() if isinstance(source, Columns) else {}
        small: dict[str, np.ndarray] = {}
        for name, array in sorted(arrays.items(), key=lambda item: item[1].nbytes):
            if sum(each.nbytes for each in (array, *small.values())) <= _AT_ONCE_BYTES:
                small[name] = array
        marks = {name: fingerprint(small.get(name, values)) for name, values in sample.items()}
        replies = gather(_PURPOSE, [next(_numbers), _describe(source, sample), marks], ranks)
        self._name = f"data-{replies[0][0]}"
        if len({form for _, form, _ in replies}) > 1:
            forms = by_rank((form for _, form, _ in replies), ranks)
            raise ValueError(f"The ranks gave jt.batches data with different fields ({forms}). {ADVICE}")
        differing = [name for name in marks if len({theirs[name] for _, _, theirs in replies}) > 1]
        if differing:
            with randomness.unmoved():
                self._look_closer(sample, differing)
        self._left = {name: array for name, array in arrays.items() if name not in (*small, *differing)}

    def along_with(self, shares: Generator[Any, None, None], size: int) -> Generator[Any, None, None]:
        """Yield `shares`, and for each of them compare `size` more rows."""
        row_bytes = sum(array[:1].nbytes for array in self._left.values())
        block, done = max(size, _BLOCK_BYTES // max(row_bytes, 1)), 0
        with closing(shares):
            for count, share in enumerate(shares, 1):
                # One batch ahead, for the sake of the rows that are too few to make a batch.
                while self._left and done < min((count + 1) * size, len(self._source)):
                    marks = {
                        name: fingerprint(array[done : done + block]) for name, array in self._left.items()
                    }
                    crosschecks.among(self._ranks).add(f"{self._name}/{done}", marks, _warn)
                    done += block
                yield share

    def _look_closer(self, sample: dict[str, np.ndarray], differing: list[str]) -> None:
        """Let pass what rounding explains, and fields that are random at each reading."""
        random = set()
        for _ in range(_REREADS if isinstance(self._source, Records) else 0):
            again = self._source.sample()
            random |= {name for name in differing if fingerprint(again[name]) != fingerprint(sample[name])}
        excerpts = {name: None if name in random else _excerpt(sample[name]) for name in differing}
        replies = gather(_PURPOSE, excerpts, self._ranks)
        wrong = [name for name in differing if not _is_explained([reply[name] for reply in replies])]
        if not wrong:
            return
        message = f"The ranks gave jt.batches different data: {', '.join(wrong[:4])} is not the same on all."
        agreed = [values for name, values in sample.items() if name not in differing]
        # The same labels beside other images are the same rows, augmented with a seed for each rank.
        if isinstance(self._source, Records) and any(len(np.unique(values)) > 1 for values in agreed):
            context.warn(f"{message} The results depend on the number of ranks, unless all use one seed.")
        else:
            raise ValueError(f"{message} Most of each rank's rows would never be seen. {ADVICE}")


def _describe(source: Columns | Records, sample: dict[str, np.ndarray]) -> str:
    if isinstance(source, Records):  # Their shapes and dtypes are agreed on batch by batch.
        return ", ".join(sample)
    return ", ".join(
        f"{name} {device_dtype(rows.dtype)}{list(rows.shape[1:])}" for name, rows in sample.items()
    )


def _excerpt(sample: np.ndarray) -> tuple[str, list[float]]:
    values = sample.ravel()
    places = np.linspace(0, len(values) - 1, min(len(values), _VALUES_SHOWN)).astype(int)
    return sample.dtype.name, np.real(values[places]).astype(np.float64).tolist()


def _is_explained(excerpts: list[Any]) -> bool:
    """Whether fields with different fingerprints may still be the same data."""
    if None in excerpts:
        return True
    if len({len(values) for _, values in excerpts}) > 1:
        return False
    dtypes, values = {np.dtype(dtype) for dtype, _ in excerpts}, np.array([values for _, values in excerpts])
    if np.allclose(values, values[0], rtol=0, atol=0, equal_nan=True):
        return len(dtypes) > 1
    floats = [dtype for dtype in dtypes if jax.dtypes.issubdtype(dtype, np.inexact)]
    finite = values[np.isfinite(values)]
    if not floats or not finite.size:
        return False
    # Different processors round differently.
    precision = max(float(jax.numpy.finfo(dtype).eps) for dtype in floats)
    noise = 1e-5 * float(np.median(np.abs(finite - np.median(finite))))
    return bool(np.allclose(values, values[0], rtol=2 * precision, atol=noise, equal_nan=True))


def _warn(marks: dict[int, dict[str, int]]) -> None:
    first, second = marks.values()
    name = next(name for name in first if first[name] != second.get(name))
    context.warn(f"The ranks gave jt.batches different data: some rows of {name} are not the same. {ADVICE}")
