"""Data that can be read by row number, and the turning of rows into arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

# Below this a batch is copied out of memory sooner than a thread could hand it over.
_WORTH_A_THREAD_BYTES = 4 << 20
# `[x, y]` is plainly two columns. A long list of arrays is more likely to be rows.
_FEW_COLUMNS = 8
_ALIGNMENT = 64


class Columns:
    """A pytree of arrays with a common first dimension, in memory or on disk."""

    def __init__(self, data: Any) -> None:
        named, self._structure = jax.tree.flatten_with_path(data, is_leaf=_is_column)
        self._columns = [_column(_name("data", path), leaf) for path, leaf in named]
        lengths = [column.shape[0] for column in self._columns]
        if not lengths:
            raise ValueError("The data holds no arrays.")
        if len(set(lengths)) > 1:
            listing = ", ".join(
                f"{_name('data', path)} has {length}"
                for (path, _), length in zip(named, lengths, strict=True)
            )
            raise ValueError(f"Every array in the data needs the same number of rows, but {listing}.")
        self._length = int(lengths[0])

    def __len__(self) -> int:
        return self._length

    def is_slow(self, rows: int) -> bool:
        """Whether reading so many rows is worth doing ahead of time."""
        if any(type(column) is not np.ndarray or _is_mapped(column) for column in self._columns):
            return True
        return bool(rows * sum(column[:1].nbytes for column in self._columns) > _WORTH_A_THREAD_BYTES)

    def read(self, rows: np.ndarray | slice) -> Any:
        return jax.tree.unflatten(self._structure, [_take(column, rows) for column in self._columns])


class Records:
    """Anything with `__len__` and `__getitem__`, whose items are rows."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def is_slow(self, rows: int) -> bool:
        return True

    def read(self, rows: np.ndarray | slice) -> Any:
        numbers = list(range(rows.start, rows.stop)) if isinstance(rows, slice) else rows.tolist()
        if hasattr(self._data, "__getitems__"):  # Hugging Face and PyTorch datasets read in bulk.
            return stack(self._data.__getitems__(numbers))
        return stack([self._data[number] for number in numbers])


def indexed(data: Any) -> Columns | Records | None:
    """A reader for `data`, or None if it can only be iterated."""
    if isinstance(data, str | bytes):
        raise TypeError("The data is text. Load it first, for example with np.load(path, mmap_mode='r').")
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # A pandas DataFrame indexes by column.
        return Columns({name: data[name] for name in data.columns})
    if isinstance(data, Mapping) and jax.tree_util.all_leaves([data]):  # Such as an open .npz file.
        return Columns(dict(data))
    if isinstance(data, list) and not (data and all(map(_is_array, data))):
        return Records(data)
    if isinstance(data, list) and len(data) > _FEW_COLUMNS and data[0].shape:
        raise ValueError(
            f"The data is a list of {len(data)} arrays, which could be its rows or its columns. "
            "Pass np.stack(data) if they are rows, or tuple(data) if they are columns."
        )
    if _is_array(data) or not jax.tree_util.all_leaves([data]):
        return Columns(data)
    # A Hugging Face stream has a `__getitem__` too, for columns, but no length.
    if hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        return Records(data)
    return None


def stack(rows: Sequence[Any]) -> Any:
    """A pytree of arrays from rows that are pytrees."""
    structure: Any
    named, structure = jax.tree.flatten_with_path(rows[0], is_leaf=_is_column)
    try:
        fields = zip(*(structure.flatten_up_to(row) for row in rows), strict=True)
    except ValueError as error:
        raise ValueError(f"Every row of the data needs the same fields. {error}") from None
    return jax.tree.unflatten(
        structure,
        [_stack_field(_name("row", path), field) for (path, _), field in zip(named, fields, strict=True)],
    )


def as_arrays(item: Any) -> Any:
    """`item` with NumPy arrays for leaves."""
    return jax.tree.map_with_path(
        lambda path, leaf: _numbers(_name("data", path), leaf), item, is_leaf=_is_column
    )


def _stack_field(name: str, values: Sequence[Any]) -> np.ndarray:
    arrays = [_numbers(name, value) for value in values]
    shapes = sorted({array.shape for array in arrays})
    if len(shapes) > 1:
        raise ValueError(
            f"{name} has shape {shapes[0]} in one row and {shapes[-1]} in another. "
            "Pad or crop the rows to one shape."
        )
    return np.stack(arrays)


def _numbers(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim:  # A column whose cells are arrays.
            array = np.asarray(array.tolist())
    except ValueError:
        raise ValueError(f"{name} has rows of different shapes. Pad or crop them to one shape.") from None
    _check_dtype(name, array.dtype)
    return array


def _check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind in "OSUMmT" or dtype.names:
        found = "text" if dtype.kind in "SUT" else f"{dtype} values"
        raise TypeError(f"{name} holds {found}, and a JAX array holds only numbers. Encode it or drop it.")


def _column(name: str, leaf: Any) -> Any:
    if isinstance(leaf, jax.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated):
        raise ValueError(f"{name} is already split across processes. Give jt.batches NumPy arrays.")
    if hasattr(leaf, "column_names"):
        raise TypeError(f"{name} is a whole data set. Give jt.batches that one split by itself.")
    in_memory = isinstance(leaf, jax.Array) or hasattr(leaf, "iloc") or not _is_array(leaf)
    if in_memory or not isinstance(leaf.dtype, np.dtype) or leaf.dtype == object:
        leaf = _numbers(name, leaf)
    _check_dtype(name, leaf.dtype)
    if not leaf.shape:
        raise ValueError(f"{name} is a single value, but every leaf of the data needs one entry a row.")
    return leaf


def _take(column: Any, rows: np.ndarray | slice) -> np.ndarray:
    if isinstance(rows, slice):
        # A view of a mapped file would leave the actual reading until the batch is used.
        return np.array(column[rows]) if _is_mapped(column) else np.asarray(column[rows])
    if type(column) in (np.ndarray, np.memmap) and column.flags.c_contiguous:
        taken = _aligned((len(rows), *column.shape[1:]), column.dtype)
        # The rows are in range. In the default mode `take` would copy them twice.
        return np.asarray(column).take(rows, 0, taken, "clip")
    if isinstance(column, np.ndarray):
        return np.asarray(column[rows])
    ascending, back = np.unique(rows, return_inverse=True)  # HDF5 takes no other order.
    return np.asarray(np.asarray(column[ascending])[back])


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """An empty array that a CPU device can take over as it is. Any other it would copy."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _ALIGNMENT)


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
        array = array.base
    return isinstance(array, np.memmap)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _is_column(value: Any) -> bool:
    """Lists of numbers, or of such lists, are arrays rather than branches of the tree."""
    return isinstance(value, list) and (
        not value or isinstance(value[0], int | float | str | list | np.generic)
    )


def _name(root: str, path: Any) -> str:
    return root + jax.tree_util.keystr(path)
