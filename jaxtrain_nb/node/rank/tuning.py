"""Fits the worker to the cores that it really has. It touches no process but its own."""

import ctypes
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...protocol.settings import Placement, Settings
from .. import control_groups

_log = logging.getLogger(__name__)
# The libraries behind the others all fall back on the first.
_OPENMP = "OMP_NUM_THREADS"
_OPENBLAS = ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", _OPENMP)
# Wheels and 64-bit builds rename OpenBLAS's functions.
_OPENBLAS_CALLS = [
    f"{wheel}openblas_{{}}_num_threads{bits}" for wheel in ("", "scipy_") for bits in ("", "64_")
]
# XLA's threads are shared by the devices, and those that wait in collectives can hold them all.
_THREADS_PER_DEVICE = 4


def tune(settings: Settings, placement: Placement) -> None:
    """Call it before JAX starts a backend."""
    on = os.environ.get("JAXTRAIN_TUNE") != "0"
    machine = os.cpu_count() or 1
    cores = control_groups.share_of_cores(settings.nodes if placement.listen_on else 1) if on else machine
    on_cpus = settings.platform == "cpu" and os.environ.get("JAX_PLATFORMS", "") in ("", "cpu")
    devices = _cpu_devices(settings)
    if "NPROC" not in os.environ and (devices > 1 or (on_cpus and cores < machine)):
        threads = max(cores, _THREADS_PER_DEVICE * devices) if devices > 1 else cores
        os.environ.setdefault("PJRT_NPROC", str(threads))
    if cores < machine:
        os.environ.setdefault(_OPENMP, str(cores))
        _limit_loaded_libraries()
    if on and on_cpus and settings.nodes > 1:
        _schedule_as_batch()


def _cpu_devices(settings: Settings) -> int:
    flag = re.findall(r"force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    chosen = settings.devices or settings.jax_config.get("jax_num_cpu_devices")
    return max(int(chosen or 0), _number(os.environ, "JAX_NUM_CPU_DEVICES"), *map(int, flag), 1)


def _number(environment: Mapping[str, str], *names: str) -> int:
    return next((int(environment[name]) for name in names if environment.get(name, "").isdecimal()), 0)


def _limit_loaded_libraries() -> None:
    """A worker is usually a fork, whose libraries read the environment before it was set."""
    try:
        maps = Path("/proc/self/maps").read_text(errors="replace")
    except OSError:  # This is not Linux, and the libraries only keep more threads.
        return
    loaded = {
        line[line.index("/") :]
        for line in maps.splitlines()
        if "blas" in line or "omp" in line
        if "/" in line
    }
    for path in loaded:
        name = os.path.basename(path)
        try:
            if "openblas" in name and (threads := _number(os.environ, *_OPENBLAS)):
                _limit_openblas(ctypes.CDLL(path, os.RTLD_NOLOAD), threads)
            elif re.match(r"lib[gi]?omp", name) and (threads := _number(os.environ, _OPENMP)):
                ctypes.CDLL(path, os.RTLD_NOLOAD).omp_set_num_threads(threads)
        except (OSError, ValueError, AttributeError) as error:
            _log.info("%s keeps its number of threads: %s", name, error)


def _limit_openblas(library: ctypes.CDLL, threads: int) -> None:
    """Its setter starts the threads that the fork ended, and they spin for a while.

    So the count is written directly, except in builds that hide it, such as NumPy 2.6's.
    """
    with suppress(ValueError):  # This build hides the count.
        count = ctypes.c_int.in_dll(library, "blas_cpu_number")
        count.value = min(count.value, threads)
        return
    for name in _OPENBLAS_CALLS:
        if hasattr(library, name.format("set")):
            library[name.format("set")](min(library[name.format("get")](), threads))
            return
    raise AttributeError("it has no known way to set it")


def _schedule_as_batch() -> None:
    """Gloo's polling thread preempts the thread that it waits for, and then spins. A batch thread cannot.

    New threads inherit the policy. One that somebody has chosen stays.
    """
    for thread in Path("/proc/self/task").glob("*"):
        try:
            if os.sched_getscheduler(int(thread.name)) == os.SCHED_OTHER:
                os.sched_setscheduler(int(thread.name), os.SCHED_BATCH, os.sched_param(0))
        except OSError as error:
            _log.info("Thread %s keeps its scheduling policy: %s", thread.name, error)
