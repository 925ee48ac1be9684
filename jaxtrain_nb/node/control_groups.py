"""The limits and counters that Linux's control groups hold for this process, in either version."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/")


def share_of_cores(ranks: int) -> int:
    """The cores for each of that many ranks, which share this process's affinity and CPU limit."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min([allowed, *_cpu_limits()])) // ranks)


def _cpu_limits() -> Iterator[float]:
    """In cores, for each group around this process that has one."""
    for text in _read("cpu", version_2=["cpu.max"], version_1=["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        quota, period = text.split()
        if quota.isdecimal():  # No limit is "max", or -1.
            yield int(quota) / int(period)


def memory_limits() -> Iterator[int]:
    """In bytes, for each group around this process that has one."""
    for text in _read("memory", version_2=["memory.max"], version_1=["memory.limit_in_bytes"]):
        if text.strip().isdecimal():
            yield int(text)


def oom_kills() -> int:
    """How many processes of this container, or Slurm task, the kernel has killed for memory."""
    for text in _read("memory", version_2=["memory.events"], version_1=["memory.oom_control"]):
        for name, count in map(str.split, text.splitlines()):
            if name == "oom_kill":
                return int(count)
    return 0


def _read(controller: str, version_2: list[str], version_1: list[str]) -> Iterator[str]:
    """The text of those files in this process's group, and then in each group above it."""
    try:
        memberships = (ROOT / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # This is not Linux.
        return
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, names = ROOT / "sys/fs/cgroup", version_2
        elif controller in controllers.split(","):
            mount, names = ROOT / "sys/fs/cgroup" / controller, version_1
        else:
            continue
        path = Path(group.lstrip("/"))
        for folder in (path, *path.parents):
            with suppress(OSError):  # A container may see only its own group, at the top.
                yield " ".join((mount / folder / name).read_text() for name in names)
