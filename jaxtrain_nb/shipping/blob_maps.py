"""A bundle's arrays, mapped copy-on-write, so that the system itself notes which were written to."""

import logging
import mmap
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

    def read(self, index: int) -> memoryview:
        import numpy as np

        name, offset, size = self._places[index]
        if name not in self._maps:
            with (self._folder / name).open("rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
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

    def is_intact(self, name: str, start: int, stop: int) -> bool:
        """Whether a range still equals its file. Only the pages that were written to are read."""
        mapping, address = self._maps[name]
        with (self._folder / name).open("rb") as file:
            for low in range(start, stop, _STEP):
                high = min(low + _STEP, stop)
                if _may_be_written(address + low, address + high):
                    file.seek(low)
                    if file.read(high - low) != mapping[low:high]:
                        return False
        return True


def _may_be_written(low: int, high: int) -> bool:
    import numpy as np

    first, last = low // mmap.PAGESIZE, (high - 1) // mmap.PAGESIZE
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as file:
            file.seek(8 * first)
            pages = np.frombuffer(file.read(8 * (last - first + 1)), np.uint64)
    except OSError as error:
        _log.debug("Arrays are compared in full: %s", error)
        return True
    copied = (pages & np.uint64(_PRESENT | _SWAPPED) != 0) & (pages & np.uint64(_FILE_PAGE) == 0)
    return len(pages) <= last - first or bool(copied.any())
