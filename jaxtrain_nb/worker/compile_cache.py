"""JAX's persistent compilation cache: on by default, bounded, and written by every rank.

JAX writes entries from rank 0 only, and not atomically. On CPUs the key differs between ranks, so
the others would compile every time, and a kill in mid-write would spoil an entry for good.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from .settings import Placement, Settings

LIMIT = 1 << 30


class Store:
    """Files by key. Past the limit, those that were used longest ago are removed."""

    def __init__(self, folder: Path, limit: int = LIMIT) -> None:
        self._path, self._limit = folder, limit
        self._unchecked = limit

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            os.utime(self._path / key)
            return (self._path / key).read_bytes()
        return None

    def put(self, key: str, value: bytes) -> None:
        with suppress(OSError):  # A full disk costs a compile, not the job.
            self._path.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._path, delete=False) as file:
                file.write(value)
            os.replace(file.name, self._path / key)
            self._unchecked += len(value)
            if self._unchecked > self._limit // 32:
                self._trim()

    def _trim(self) -> None:
        self._unchecked = total = 0
        with os.scandir(self._path) as entries:
            for entry in sorted(entries, key=lambda each: each.stat().st_mtime_ns, reverse=True):
                total += entry.stat().st_size
                if total > self._limit:
                    os.unlink(entry.path)


def enable(settings: Settings, placement: Placement) -> None:
    """Leaves JAX alone if the user has chosen a cache folder, or has turned the cache off."""
    import jax
    from jax._src import compilation_cache, compiler

    # Accelerator ranks tune a program together, so one that hits while another misses would hang.
    # They may use the cache only where they all see the same folder.
    unshared = settings.platform != "cpu" and settings.nodes > 1 and not placement.listen_on
    if unshared or jax.config.values["jax_compilation_cache_dir"]:
        return
    folder = Path(placement.cache, "compiled")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    their_store, their_write = compilation_cache.get_file_cache, getattr(compiler, "_cache_write", None)

    def open_store(path: str) -> Any:
        return (Store(folder), path) if path == str(folder) else their_store(path)

    def write(key: str, seconds: float, name: str, backend: Any, executable: Any, callbacks: Any) -> None:
        if not callbacks and jax.config.values["jax_compilation_cache_dir"] == str(folder):
            with suppress(Exception):  # Some programs cannot be serialised.
                compilation_cache.put_executable_and_time(key, name, executable, backend, int(seconds))

    vars(compilation_cache)["get_file_cache"] = open_store
    if (
        placement.rank
        and settings.platform == "cpu"
        and their_write
        and their_write.__code__.co_argcount == 6
    ):
        vars(compiler)["_cache_write"] = write
