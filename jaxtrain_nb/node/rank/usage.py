"""How much CPU and memory this process uses."""

import os
import resource
import time
from contextlib import suppress
from pathlib import Path

from ...protocol.records import Usage


class Meter:
    """Samples every second at first and every ten later, so that a long job's stream stays small."""

    def __init__(self) -> None:
        self._began = self._time = time.monotonic()
        self._cpu = time.process_time()

    def due(self) -> bool:
        now = time.monotonic()
        return now - self._time >= min(1 + (now - self._began) / 60, 10)

    def read(self) -> Usage:
        now, cpu = time.monotonic(), time.process_time()
        percent = round(100 * (cpu - self._cpu) / (now - self._time))
        self._time, self._cpu = now, cpu
        return Usage(percent, _resident(), *_device_memory())


def _resident() -> int:
    with suppress(OSError):  # This is not Linux.
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS: the peak, in bytes.


def _device_memory() -> tuple[float, ...]:
    import jax

    with suppress(RuntimeError, KeyError):  # These devices do not report their memory.
        if stats := [each for device in jax.local_devices() if (each := device.memory_stats())]:
            return tuple(sum(each[name] for each in stats) for name in ("bytes_in_use", "bytes_limit"))
    return ()
