"""JAX's persistent compilation cache: on by default, bounded, and written by every rank.

JAX writes entries from rank 0 only, and not atomically. On CPUs the key differs between ranks, so
the others would compile every time, and a kill in mid-write would spoil an entry for good.
"""

import inspect
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...protocol.settings import Placement, Settings

LIMIT = 1 << 30
_WRITE_PARAMETERS = ("cache_key", "compile_time_secs", "module_name", "backend", "executable")


class CompiledPrograms:
    """Files by key. Past the limit, those that were used longest ago are removed."""

    def __init__(self, folder: Path, limit: int = LIMIT) -> None:
        self._path, self._limit = folder, limit
        self._unchecked = limit
        self._thread = threading.local()

    @contextmanager
    def holding(self) -> Iterator[dict[str, bytes]]:
        """Meanwhile, what this thread puts can be had again whatever happens to the file."""
        self._thread.held = held = dict[str, bytes]()
        try:
            yield held
        finally:
            vars(self._thread).pop("held", None)

    def _held(self) -> dict[str, bytes]:
        return getattr(self._thread, "held", {})

    def get(self, key: str) -> bytes | None:
        if key in self._held():
            return self._held()[key]
        with suppress(OSError):
            os.utime(self._path / key)
            return (self._path / key).read_bytes()
        return None

    def put(self, key: str, value: bytes) -> None:
        self._held()[key] = value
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
    peers_on_cpus = settings.platform == "cpu" and settings.nodes > 1
    if peers_on_cpus and not _can_replace_writing(compiler):
        return
    folder = os.path.join(placement.cache, "compiled")
    store = CompiledPrograms(Path(folder))
    jax.config.update("jax_compilation_cache_dir", folder)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    their_store = compilation_cache.get_file_cache

    def open_store(path: str) -> Any:
        return (store, path) if path == folder else their_store(path)

    vars(compilation_cache)["get_file_cache"] = open_store
    if peers_on_cpus:
        _write_on_every_rank(folder)
        if jax.__version_info__ >= (0, 11):
            _run_only_loaded_programs(store)


def _can_replace_writing(compiler: Any) -> bool:
    theirs = getattr(compiler, "_cache_write", None)
    return callable(theirs) and tuple(inspect.signature(theirs).parameters)[:5] == _WRITE_PARAMETERS


def _write_on_every_rank(folder: str) -> None:
    import jax
    from jax._src import compilation_cache, compiler

    theirs = compiler._cache_write

    def write(key: str, seconds: float, name: str, backend: Any, executable: Any, *callbacks: Any) -> None:
        if jax.config.values["jax_compilation_cache_dir"] != folder:
            theirs(key, seconds, name, backend, executable, *callbacks)
        elif not any(callbacks):  # A JAX that passes them cannot load a program that has some.
            with suppress(Exception):  # Some programs cannot be serialised.
                compilation_cache.put_executable_and_time(key, name, executable, backend, int(seconds))

    vars(compiler)["_cache_write"] = write


def _run_only_loaded_programs(store: CompiledPrograms) -> None:
    """Load what was just compiled, so that it makes no difference which ranks had an entry.

    In JAX 0.12, a collective hangs if one rank has loaded the program and another has compiled it.
    """
    from jax._src import compiler

    theirs = compiler.compile_or_get_cached

    def load(*args: Any, **kwargs: Any) -> Any:
        with store.holding() as written:
            executable = theirs(*args, **kwargs)
            return theirs(*args, **kwargs) if written else executable

    vars(compiler)["compile_or_get_cached"] = load
