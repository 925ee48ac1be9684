"""From what users hold to arrays that a device can, without a change of meaning."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from .. import context

_ALIGNMENT = 64
_FLOAT32 = np.finfo(np.float32)
# Above this, float32 has no room for every whole number.
_WHOLE_FLOAT32 = 2.0**24
_WIDER = "add `--env JAX_ENABLE_X64=1`"


def as_numpy(name: str, value: Any) -> np.ndarray:
    """`value` as an array of numbers. It may share its memory."""
    if type(value) is not np.ndarray:
        check_unmasked(name, value)
        if hasattr(value, "requires_grad"):
            value = _from_tensor(value)
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim:  # A column whose cells are arrays.
            array = np.asarray(array.tolist())
    except ValueError:
        raise ValueError(f"{name} has rows of different shapes. Pad or crop them to one shape.") from None
    check_dtype(name, array.dtype)
    return array


def _from_tensor(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    if str(tensor.dtype) == "torch.bfloat16":  # PyTorch knows of no such NumPy type.
        return tensor.float().numpy().astype(jax.numpy.bfloat16)
    return tensor


def check_unmasked(name: str, value: Any) -> None:
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise ValueError(
            f"{name} has masked entries, and a JAX array would show what lies under the mask. "
            "Call .filled(value) on it, and pass the mask as a field of its own."
        )


def check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind in "OSUMmT" or dtype.names:
        found = "text" if dtype.kind in "SUT" else f"{dtype} values"
        raise TypeError(f"{name} holds {found}, and a JAX array holds only numbers. Encode it or drop it.")


def common_dtype(name: str, dtypes: Iterable[Any]) -> np.dtype[Any]:
    """The type that holds rows of all these types."""
    distinct: set[np.dtype[Any]] = {np.dtype(dtype) for dtype in dtypes}
    if len(distinct) == 1:
        return distinct.pop()
    try:
        common = np.result_type(*distinct)
    except TypeError:  # NumPy has no rules for bfloat16 and its kin.
        return np.dtype(np.float64)
    if common.kind == "f" and all(dtype.kind in "biu" for dtype in distinct):
        raise ValueError(
            f"{name} is uint64 in some rows and signed in others, and only a float would hold both. "
            "Give every row the same dtype."
        )
    return common


def check_range(name: str, array: np.ndarray) -> None:
    """Refuse integers that JAX would wrap around."""
    if array.dtype.kind not in "iu" or array.itemsize < 8 or not array.size or has_64_bits():
        return
    limits = np.iinfo(f"{array.dtype.kind}4")
    for extreme in int(array.min()), int(array.max()):
        if not limits.min <= extreme <= limits.max:
            raise ValueError(
                f"{name} holds {extreme}, which does not fit JAX's 32-bit integers and would wrap around. "
                f"Renumber the values, drop the field, or {_WIDER}."
            )


def has_64_bits() -> bool:
    return device_dtype(np.dtype(np.int64)).itemsize == 8


def device_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype if dtype.isnative else dtype.newbyteorder("=")))


def for_device(name: str, array: np.ndarray, copy: bool = False) -> np.ndarray:
    """`array` in the type that JAX gives it."""
    dtype = device_dtype(array.dtype)
    if dtype == array.dtype and not copy:
        return array
    check_range(name, array)
    converted = aligned(array.shape, dtype)
    try:
        with np.errstate(all="ignore", over="raise"):
            np.copyto(converted, array, "unsafe")
    except FloatingPointError:
        raise ValueError(
            f"{name} holds numbers above {_FLOAT32.max:.1e}, which JAX's 32-bit floats would make "
            f"infinite. Rescale them, or {_WIDER}."
        ) from None
    if dtype.kind == "f" and dtype.itemsize < array.itemsize and array.size:
        _check_rounding(name, array, converted)
    return converted


def _check_rounding(name: str, exact: np.ndarray, rounded: np.ndarray) -> None:
    """Rounding to float32 is what users expect, unless it leaves nothing to tell the values apart."""
    largest = max(np.fmax.reduce(rounded, None), -np.fmin.reduce(rounded, None))
    if largest < _FLOAT32.tiny and np.any(np.abs(exact) > 0):
        loss = f"only numbers below {_FLOAT32.tiny:.1e}, which JAX's 32-bit floats make zero"
    elif largest >= _WHOLE_FLOAT32 and _merges_whole_numbers(exact):
        loss = "large numbers, such as ids or times, that JAX's 32-bit floats round to the same value"
    else:
        return
    context.warn(f"{name} holds {loss}. Shift or rescale them, or {_WIDER}.")


def _merges_whole_numbers(values: np.ndarray) -> bool:
    # So few that values which are spread over their range do not meet by chance.
    some = values.ravel()[:1024]
    large = np.unique(np.floor(some[np.abs(some) >= _WHOLE_FLOAT32]))
    return len(np.unique(large.astype(np.float32))) < 0.9 * len(large)


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """An empty array that a CPU device can take over as it is. Any other it would copy."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _ALIGNMENT)


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def is_column(value: Any) -> bool:
    """Lists of numbers, or of such lists, are arrays rather than branches of the tree."""
    return isinstance(value, list) and (
        not value or isinstance(value[0], int | float | str | list | np.generic)
    )


def named_leaves(root: str, tree: Any) -> tuple[dict[str, Any], Any]:
    """The leaves under names such as `data['x']`, and the tree's structure."""
    found, structure = jax.tree.flatten_with_path(tree, is_leaf=is_column)
    named: dict[str, Any] = {}
    for path, leaf in found:
        name = root + jax.tree_util.keystr(path)
        named[f"{name} (leaf {len(named)})" if name in named else name] = leaf
    return named, structure
