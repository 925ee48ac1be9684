"""Data that can be read by row number, and the turning of rows into arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from .conversion import (
    aligned,
    as_numpy,
    check_dtype,
    check_range,
    check_unmasked,
    common_dtype,
    is_array,
    named_leaves,
)

# Below this a batch is copied out of memory sooner than a thread could hand it over.
_WORTH_A_THREAD_BYTES = 128 << 10
# `[x, y]` is plainly two columns. A long list of arrays is more likely to be rows.
_FEW_COLUMNS = 8
_SMALL_BYTES = 16 << 20
# Every rank can read a mapped file of this size once more, to compare it.
_SMALL_FILE_BYTES = 2 << 30
# How many rows the ranks compare at the start: from memory, from a file, and from the user's code.
_SAMPLE_ROWS, _SAMPLE_FILE_ROWS, _SAMPLE_COMPUTED_ROWS = 128, 16, 4
_SAMPLE_BYTES = 4 << 20


class Columns:
    """A pytree of arrays with a common first dimension, in memory or on disk."""

    def __init__(self, data: Any) -> None:
        named, self._structure = named_leaves("data", data)
        self._columns = {name: _column(name, leaf) for name, leaf in named.items()}
        lengths = {name: column.shape[0] for name, column in self._columns.items()}
        if not lengths:
            raise ValueError("The data holds no arrays.")
        if len(set(lengths.values())) > 1:
            listing = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise ValueError(f"Every array in the data needs the same number of rows, but {listing}.")
        self._length = int(max(lengths.values()))

    def __len__(self) -> int:
        return self._length

    def is_slow(self, rows: int) -> bool:
        """Whether reading so many rows is worth doing ahead of time."""
        if not all(map(_is_in_memory, self._columns.values())):
            return True
        return bool(
            rows * sum(column[:1].nbytes for column in self._columns.values()) > _WORTH_A_THREAD_BYTES
        )

    def read(self, rows: np.ndarray | slice) -> Any:
        return self._structure.unflatten([_take(*named, rows) for named in self._columns.items()])

    def sample(self) -> dict[str, np.ndarray]:
        """Some rows of each column, from the first to the last."""
        found = {}
        for name, column in self._columns.items():
            most = _SAMPLE_ROWS if _is_in_memory(column) else _SAMPLE_FILE_ROWS
            row_bytes = column.dtype.itemsize * int(np.prod(column.shape[1:]))
            rows = _spread(self._length, min(most, max(2, _SAMPLE_BYTES // max(row_bytes, 1))))
            found[name] = _take(name, column, np.array(rows))
        return found

    def quick_arrays(self) -> dict[str, np.ndarray]:
        """The columns that cost little to read whole."""
        return {
            name: column
            for name, column in self._columns.items()
            if isinstance(column, np.ndarray)
            and (not _is_mapped(column) or column.nbytes <= _SMALL_FILE_BYTES)
        }

    def check_ranges(self) -> None:
        """Refuse now what a late batch would, where that takes no time."""
        for name, column in self._columns.items():
            if _is_in_memory(column) and column.nbytes <= _SMALL_BYTES:
                check_range(name, column)


class Records:
    """Anything with `__len__` and `__getitem__`, whose items are rows."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def read(self, rows: np.ndarray | slice) -> Any:
        numbers = list(range(rows.start, rows.stop)) if isinstance(rows, slice) else rows.tolist()
        if hasattr(self._data, "__getitems__"):  # Hugging Face and PyTorch datasets read in bulk.
            return stack(self._data.__getitems__(numbers))
        return stack([self._data[number] for number in numbers])

    def sample(self) -> dict[str, np.ndarray]:
        """The values of each field in some rows, from the first to the last."""
        fields: dict[str, list[np.ndarray]] = {}
        for row in _spread(
            len(self), _SAMPLE_ROWS if isinstance(self._data, list) else _SAMPLE_COMPUTED_ROWS
        ):
            for name, values in named_leaves("row", self.read(slice(row, row + 1)))[0].items():
                fields.setdefault(name, []).append(values.ravel())
        return {name: _join_field(name, values) for name, values in fields.items()}


def indexed(data: Any) -> Columns | Records | None:
    """A reader for `data`, or None if it can only be iterated."""
    if isinstance(data, str | bytes):
        raise TypeError("The data is text. Load it first, for example with np.load(path, mmap_mode='r').")
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # A pandas DataFrame indexes by column.
        return Columns({name: data[name] for name in data.columns})
    if isinstance(data, Mapping) and jax.tree_util.all_leaves([data]):  # Such as an open .npz file.
        return Columns(dict(data))
    if isinstance(data, list) and not (data and all(map(is_array, data))):
        return Records(data)
    if isinstance(data, list) and len(data) > _FEW_COLUMNS and data[0].shape:
        raise ValueError(
            f"The data is a list of {len(data)} arrays, which could be its rows or its columns. "
            "Pass np.stack(data) if they are rows, or tuple(data) if they are columns."
        )
    if is_array(data) or not jax.tree_util.all_leaves([data]):
        return Columns(data)
    # A Hugging Face stream has a `__getitem__` too, for columns, but no length.
    if hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        return Records(data)
    return None


def stack(rows: Sequence[Any]) -> Any:
    """A pytree of arrays from rows that are pytrees."""
    return _combine(rows, lambda name, values: _join_field(name, [as_numpy(name, v)[None] for v in values]))


def join(chunks: Sequence[Any]) -> Any:
    """One pytree of arrays with the rows of several."""
    return _combine(chunks, _join_field)


def as_arrays(item: Any, copy: bool = False) -> Any:
    """`item` with NumPy arrays for leaves."""
    named, structure = named_leaves("data", item)
    arrays = [as_numpy(name, leaf) for name, leaf in named.items()]
    return structure.unflatten([array.copy() for array in arrays] if copy else arrays)


def _combine(items: Sequence[Any], combine: Callable[[str, Sequence[Any]], np.ndarray]) -> Any:
    named, structure = named_leaves("row", items[0])
    if not named:
        raise ValueError(f"A row of the data holds no numbers: it is {items[0]!r}.")
    try:
        fields = zip(*(structure.flatten_up_to(item) for item in items), strict=True)
    except ValueError as error:
        raise ValueError(f"Every row of the data needs the same fields. {error}") from None
    return structure.unflatten([combine(name, field) for name, field in zip(named, fields, strict=True)])


def _join_field(name: str, arrays: Sequence[np.ndarray]) -> np.ndarray:
    shapes = sorted({array.shape[1:] for array in arrays})
    if len(shapes) > 1:
        raise ValueError(
            f"{name} has shape {shapes[0]} in one row and {shapes[-1]} in another. "
            "Pad or crop the rows to one shape."
        )
    dtype = common_dtype(name, {array.dtype for array in arrays})
    return np.concatenate(arrays, out=aligned((sum(map(len, arrays)), *shapes[0]), dtype), casting="unsafe")


def _spread(length: int, most: int) -> list[int]:
    count = min(length, most)
    return [number * (length - 1) // max(count - 1, 1) for number in range(count)]


def _column(name: str, leaf: Any) -> Any:
    if isinstance(leaf, jax.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated):
        raise ValueError(f"{name} is already split across processes. Give jt.batches NumPy arrays.")
    if hasattr(leaf, "column_names"):
        raise TypeError(f"{name} is a whole data set. Give jt.batches that one split by itself.")
    in_memory = isinstance(leaf, jax.Array) or hasattr(leaf, "iloc") or not is_array(leaf)
    if in_memory or not isinstance(leaf.dtype, np.dtype) or leaf.dtype == object:
        leaf = as_numpy(name, leaf)
    check_unmasked(name, leaf)
    check_dtype(name, leaf.dtype)
    if not leaf.shape:
        raise ValueError(f"{name} is a single value, but every leaf of the data needs one entry a row.")
    return leaf


def _take(name: str, column: Any, rows: np.ndarray | slice) -> np.ndarray:
    if isinstance(rows, slice):
        # A view of a mapped file would leave the actual reading until the batch is used.
        return np.array(column[rows]) if _is_mapped(column) else as_numpy(name, column[rows])
    if type(column) in (np.ndarray, np.memmap) and column.flags.c_contiguous:
        taken = aligned((len(rows), *column.shape[1:]), column.dtype)
        # The rows are in range. In the default mode `take` would copy them twice.
        return np.asarray(column).take(rows, 0, taken, "clip")
    if isinstance(column, np.ndarray):
        return np.asarray(column[rows])
    ascending, back = np.unique(rows, return_inverse=True)  # HDF5 takes no other order.
    return np.asarray(as_numpy(name, column[ascending])[back])


def _is_in_memory(column: Any) -> bool:
    return type(column) is np.ndarray and not _is_mapped(column)


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
        array = array.base
    return isinstance(array, np.memmap)
