"""Values that are mapped from files: large arrays, and the tables of Hugging Face's data sets."""

import hashlib
import mmap
import os
import sys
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


# In a bundle's files: the folder for the files of data sets.
_TABLES = ".jaxtrain-tables"
# For each table that was opened from such a copy, the notebook's path.
_originals: dict[str, str] = {}


def is_table(value: Any) -> bool:
    return (type(value).__module__, type(value).__name__) == ("datasets.table", "MemoryMappedTable")


def reduce_table(table: Any, files: dict[str, str]) -> Reduction:
    """It is opened from a copy of its file if that has travelled. `files` gets the copy's name."""
    path = _originals.get(table.path) or os.path.abspath(table.path)
    name = f"{_TABLES}/{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}-{os.path.basename(path)}"
    files[name] = path
    return _open_table, (type(table), path, os.path.getsize(table.path), name, table.replays)


def _open_table(kind: Any, path: str, size: int, name: str, replays: Any) -> Any:
    for place in [*(os.path.join(folder, name) for folder in sys.path), path]:
        if os.path.isfile(place) and os.path.getsize(place) == size:
            _originals[place] = path
            return kind.from_file(place, replays)
    raise unpacking.Missing(
        f"it is a data set that is mapped from {path}, which is missing or different here. Put it on a "
        "disk that every node mounts at that path, or load it inside the cell."
    )
