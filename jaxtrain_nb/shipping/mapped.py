"""Large memory-mapped arrays, which go to the workers as a place in their file."""

import mmap
import os
from typing import Any

from . import unpacking
from .recipes import Reduction

# A file that is mapped because it is larger than memory must not be copied at every run.
BY_PATH_BYTES = 1 << 30


def mapping_of(array: Any) -> Any:
    """The `np.memmap` behind a NumPy array that goes by path; None if the array goes by value."""
    if array.nbytes < BY_PATH_BYTES:
        return None
    while not isinstance(getattr(array, "base", None), mmap.mmap | None):
        array = array.base
    # In mode "c" the file lacks the array's changes.
    shared = getattr(array, "mode", None) in ("r", "r+", "w+") and array.filename
    return array if shared and os.path.isfile(array.filename) else None


def reduce_mapped(array: Any) -> Reduction | None:
    mapping = mapping_of(array)
    if mapping is None:
        return None
    if mapping.mode != "r":
        mapping.flush()  # A worker on another machine sees only what has reached the disk.
    path, offset = str(mapping.filename), mapping.offset + array.ctypes.data - mapping.ctypes.data
    return _open, (path, os.path.getsize(path), array.shape, array.dtype, offset, array.strides)


def _open(path: str, size: int, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    import numpy as np

    if not os.path.isfile(path) or os.path.getsize(path) != size:
        raise unpacking.Missing(
            f"it maps {path}, which is too large to copy, and that file is missing or different here. "
            "Put the file on a volume that every node mounts, and open it inside the cell."
        )
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r"), offset, strides)
