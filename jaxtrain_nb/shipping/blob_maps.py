"""A bundle's arrays, mapped copy-on-write, so that the system itself notes which were written to."""

import logging
import mmap
import os
import weakref
from pathlib import Path
from typing import Any

_log = logging.getLogger(__name__)
_STEP = 4 << 20
# Bits of an entry in Linux's /proc/self/pagemap.
_PRESENT, _SWAPPED, _FILE_PAGE = 1 << 63, 1 << 62, 1 << 61


class BlobMaps:
    def __init__(self, folder: Path, places: list[tuple[str, int, int]]) -> None:
        self._folder, self._places = folder, places
        # Each file's mapping, and its address in memory.
        self._maps: dict[str, tuple[mmap.mmap, int]] = {}
        self._written: dict[str, Any] = {}
        # Kept open, since a session outlives the bundles that it has loaded.
        self._files: dict[str, int] = {}

    def read(self, index: int) -> memoryview:
        import numpy as np

        name, offset, size = self._places[index]
        if name not in self._maps:
            self._files[name] = os.open(self._folder / name, os.O_RDONLY)
            weakref.finalize(self, os.close, self._files[name])
            mapping = mmap.mmap(self._files[name], 0, access=mmap.ACCESS_COPY)
            self._maps[name] = mapping, np.frombuffer(mapping, np.uint8).ctypes.data
        return memoryview(self._maps[name][0])[offset : offset + size]

    def span_of(self, array: Any) -> tuple[str, int, int] | None:
        """The file, and the range of it, that a NumPy array lies in."""
        reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
        low = array.ctypes.data + sum(min(reach, 0) for reach in reaches)
        high = array.ctypes.data + sum(max(reach, 0) for reach in reaches) + array.itemsize
        for name, (mapping, address) in self._maps.items():
            if address <= low <= high <= address + len(mapping):
                return name, low - address, high - address
        return None

    def look_again(self) -> None:
        """More code has run."""
        self._written.clear()

    def is_intact(self, name: str, start: int, stop: int) -> bool:
        """Whether a range still equals its file, once the job has run. Pages never written are not read."""
        mapping, address = self._maps[name]
        if name not in self._written:
            self._written[name] = _written_pages(address, len(mapping))
        for low in range(start, stop, _STEP):
            high = min(low + _STEP, stop)
            written = self._written[name][low // mmap.PAGESIZE : (high - 1) // mmap.PAGESIZE + 1].any()
            if written and os.pread(self._files[name], high - low, low) != mapping[low:high]:
                return False
        return True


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
