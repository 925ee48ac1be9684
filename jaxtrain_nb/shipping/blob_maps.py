"""A bundle's arrays, mapped copy-on-write, so that the system itself notes which were written to."""

import logging
import mmap
import os
import weakref
from pathlib import Path
from typing import Any

from . import arrays

_log = logging.getLogger(__name__)
_STEP = 4 << 20
# Bits of an entry in Linux's /proc/self/pagemap.
_PRESENT, _SWAPPED, _FILE_PAGE = 1 << 63, 1 << 62, 1 << 61


class _Mapping(mmap.mmap):
    """One file. It stays open for as long as its arrays live, since a session outlives its bundles."""

    descriptor: int
    address: int

    def is_intact(self, start: int, stop: int) -> bool:
        """Whether a range still equals the file. Pages that were never written to are not read."""
        first_page = start // mmap.PAGESIZE
        written = _written_pages(self.address + first_page * mmap.PAGESIZE, stop - first_page * mmap.PAGESIZE)
        for low in range(start, stop, _STEP) if written.any() else ():
            high = min(low + _STEP, stop)
            pages = written[low // mmap.PAGESIZE - first_page : (high - 1) // mmap.PAGESIZE + 1 - first_page]
            if pages.any() and os.pread(self.descriptor, high - low, low) != self[low:high]:
                return False
        return True


class BlobMaps:
    """Maps the arrays of one bundle.

    `places` has each blob's file in `folder`, and its offset and size there.
    """

    def __init__(self, folder: Path, places: list[tuple[str, int, int]]) -> None:
        self._folder, self._places = folder, places
        self._mappings: dict[str, _Mapping] = {}

    def read(self, index: int) -> memoryview:
        import numpy as np

        name, offset, size = self._places[index]
        if name not in self._mappings:
            descriptor = os.open(self._folder / name, os.O_RDONLY)
            self._mappings[name] = mapping = _Mapping(descriptor, 0, access=mmap.ACCESS_COPY)
            mapping.descriptor, mapping.address = descriptor, np.frombuffer(mapping, np.uint8).ctypes.data
            weakref.finalize(mapping, os.close, descriptor)
        return memoryview(self._mappings[name])[offset : offset + size]


def digest(array: Any) -> bytes:
    """A mark of a NumPy array's contents on a rank. One that is as it arrived is not read."""
    mapping = array.base
    if type(mapping) is _Mapping:
        start = array.ctypes.data - mapping.address
        if mapping.is_intact(start, start + array.nbytes):
            return b"as it arrived at %d" % start
    return arrays.sha256(array)


def _written_pages(address: int, size: int) -> Any:
    """For each page of a mapping, whether it may have been written to. Only Linux can say that it was not."""
    import numpy as np

    count = (size - 1) // mmap.PAGESIZE + 1
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as file:
            file.seek(8 * (address // mmap.PAGESIZE))
            pages = np.frombuffer(file.read(8 * count), np.uint64, count)
    except (OSError, ValueError) as error:
        _log.debug("Arrays are compared in full: %s", error)
        return np.ones(count, bool)
    return (pages & np.uint64(_PRESENT | _SWAPPED) != 0) & (pages & np.uint64(_FILE_PAGE) == 0)
