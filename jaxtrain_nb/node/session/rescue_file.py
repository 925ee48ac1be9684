"""Where a rank's variables wait for its next worker: on the node's disk, or in memory if that is full."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...protocol import kept
from ...protocol.files import DISK_FULL, require_room
from ...protocol.settings import Placement

_CLOSE_ON_EXEC = 1


class RescueFile:
    """The one file of a rank's saved variables, in whichever of its two places it is."""

    def __init__(self, placement: Placement) -> None:
        self._on_disk = placement.output(kept.RESCUED)
        self._in_memory = placement.output(kept.RESCUED_IN_MEMORY)

    def offer_memory(self) -> None:
        """For the supervisor, which outlives its workers. The memory is freed when it ends."""
        with suppress(AttributeError, OSError):  # Only Linux can. Elsewhere the disk has to do.
            # conda-forge's Python lacks `os.memfd_create`.
            descriptor = ctypes.CDLL(None).memfd_create(kept.RESCUED.encode(), _CLOSE_ON_EXEC)
            self._in_memory.symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")

    def find(self) -> Path | None:
        if self._in_memory.exists() and self._in_memory.stat().st_size:
            return self._in_memory
        return self._on_disk if self._on_disk.exists() else None

    def write(self, size: int, writer: Callable[[Path], None]) -> None:
        try:
            require_room(self._on_disk.parent, size)
            writer(self._on_disk)
        except OSError as error:
            if error.errno not in DISK_FULL or not self._in_memory.exists():
                raise
            writer(self._in_memory)
        else:
            self._free_memory()

    def clear(self) -> None:
        self._on_disk.unlink(missing_ok=True)
        self._free_memory()

    def _free_memory(self) -> None:
        if self._in_memory.exists():
            os.truncate(self._in_memory, 0)
