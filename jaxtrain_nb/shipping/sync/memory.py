"""NumPy arrays, and the memory that a view shares with its base."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

from .. import arrays, mapped
from .kinds import Kind


class _Array(Kind[Any]):
    """An array that crosses with memory of its own. The table keeps a digest of it, not its contents."""

    def read(self, obj: Any) -> tuple[Any, ...]:
        return (obj.view(),)

    def write(self, obj: Any, contents: Any, changed: Collection[Any]) -> Any:
        if len(contents) > 1:  # It is a view on the other side.
            return view_of(*contents)
        new = contents[0]
        if (obj.shape, obj.dtype) != (new.shape, new.dtype) or not obj.flags.writeable:
            return new
        obj[...] = new
        return obj


class _ObjectArray(Kind[Any]):
    def read(self, obj: Any) -> tuple[Any, ...]:
        return (obj.shape, *obj.flat)

    def write(self, obj: Any, contents: Any, changed: Collection[Any]) -> Any:
        import numpy as np

        shape, *items = contents
        return ARRAY.write(obj, [np.fromiter(items, object, len(items)).reshape(shape)], changed)


class _View(Kind[Any]):
    """An array that crosses as a place in its base."""

    immutable = True

    def read(self, obj: Any) -> tuple[Any, ...]:
        return place_of(obj)

    def write(self, obj: Any, contents: Any, changed: Collection[Any]) -> Any:
        return ARRAY.write(obj, contents, changed)


ARRAY, OBJECT_ARRAY, VIEW = _Array(), _ObjectArray(), _View()


def base_of(array: Any) -> Any:
    """The array whose memory this one views; or the array itself, if it can only cross on its own."""
    base, holder = array, array.base
    while holder is not None:
        if arrays.is_ndarray(holder):
            base = holder
        holder = getattr(holder, "base", None)
    if base is array or array.size == 0 or array.dtype.hasobject != base.dtype.hasobject:
        return array
    is_plain = arrays.is_numpy(base) or arrays.is_object_array(base)
    if not is_plain or arrays.memory_order(base) is None or mapped.mapping_of(base) is not None:
        return array
    return base


def needs_base(base: Any, views: Sequence[Any]) -> bool:
    """Whether views must bring their base: they may overlap, or would be about as large without it."""
    from numpy.lib.array_utils import byte_bounds

    if 2 * sum(view.nbytes for view in views) >= base.nbytes:
        return True
    bounds = sorted(map(byte_bounds, views))
    return any(start < end for (_, end), (start, _) in pairwise(bounds)) or any(map(_repeats, views))


def _repeats(view: Any) -> bool:
    """Whether two of its elements may be one place in memory, as after `broadcast_to`."""
    reach = view.itemsize
    for stride, size in sorted((abs(s), n) for s, n in zip(view.strides, view.shape, strict=True) if n > 1):
        if stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def place_of(view: Any) -> tuple[Any, ...]:
    """The arguments of `view_of` that give this view."""
    base = base_of(view)
    return base, base.strides, view.ctypes.data - base.ctypes.data, view.shape, view.strides, view.dtype


def view_of(base: Any, base_strides: Any, offset: int, shape: Any, strides: Any, dtype: Any) -> Any:
    """A view of `base`. Its place is in bytes, in an array like `base` that had `base_strides`."""
    import numpy as np
    from numpy.lib.stride_tricks import as_strided

    if arrays.memory_order(base) is None or (base.strides != base_strides and base.ndim == len(base_strides)):
        return _view_of_other_layout(base, base_strides, offset, shape, strides, dtype)
    memory = base.transpose(arrays.memory_order(base)).reshape(-1)
    if dtype.hasobject:
        return as_strided(memory[offset // base.itemsize :], shape, strides)
    return np.ndarray(shape, dtype, memory.view(np.uint8), offset, strides)


def _view_of_other_layout(
    base: Any, base_strides: Any, offset: int, shape: Any, strides: Any, dtype: Any
) -> Any:
    """The other side had a compact copy of `base`, which here is itself a view with gaps.

    Where no view of it has the same elements, as after a `reshape`, NumPy too would have made a copy.
    """
    import numpy as np
    from numpy.lib.stride_tricks import as_strided

    def compact(kind: Any) -> Any:
        scale = np.dtype(kind).itemsize
        return np.ndarray(base.shape, kind, strides=[each // base.itemsize * scale for each in base_strides])

    if dtype == base.dtype:
        addresses = compact(np.int64)
        addresses[...] = _addresses(base.shape, base.strides)
        steps = [each // base.itemsize * 8 for each in strides]
        wanted = view_of(
            addresses, addresses.strides, offset // base.itemsize * 8, shape, steps, addresses.dtype
        )
        first = int(wanted.flat[0])
        real = [
            int(wanted.take(1, axis).flat[0]) - first if size > 1 else 0 for axis, size in enumerate(shape)
        ]
        if np.array_equal(wanted, first + _addresses(shape, real)):
            index = np.argwhere(addresses == first)[0]
            return as_strided(base[(*(slice(each, None) for each in index), ...)], shape, real)
    copy = compact(base.dtype)
    copy[...] = base
    return view_of(copy, copy.strides, offset, shape, strides, dtype)


def _addresses(shape: Any, strides: Any) -> Any:
    """For each element of an array, its distance in bytes from the first."""
    import numpy as np

    grids = np.indices(shape, sparse=True)
    return sum(
        (grid * stride for grid, stride in zip(grids, strides, strict=True)), np.zeros(shape, np.int64)
    )
