"""JAX's persistent compilation cache: on by default, bounded, and written by every rank.

JAX writes entries from rank 0 only, and not atomically. On CPUs the key differs between ranks, so
the others would compile every time, and a kill in mid-write would spoil an entry for good.
"""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...compat import jax_private
from ...protocol.files import write_whole
from ...protocol.settings import Placement, Settings

_log = logging.getLogger(__name__)
LIMIT = 1 << 30


class CompiledPrograms:
    """Files by key. Past the limit, those that were used longest ago are removed."""

    def __init__(self, folder: Path, limit: int = LIMIT) -> None:
        self._path, self._limit = folder, limit
        self._unchecked = limit

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):  # The program is compiled again.
            os.utime(self._path / key)
            return (self._path / key).read_bytes()
        return None

    def put(self, key: str, value: bytes) -> None:
        with suppress(OSError):  # A full disk costs a compile, not the job.
            self._path.mkdir(parents=True, exist_ok=True)
            write_whole(self._path / key, [value])
            self._unchecked += len(value)
            if self._unchecked > self._limit // 32:
                self._trim()

    def _trim(self) -> None:
        self._unchecked = total = 0
        with os.scandir(self._path) as entries:
            files = [each for each in entries if each.is_file()]  # On GPUs, JAX keeps a folder here too.
            for entry in sorted(files, key=lambda each: each.stat().st_mtime_ns, reverse=True):
                total += entry.stat().st_size
                if total > self._limit:
                    os.unlink(entry.path)


class _Reloader:
    """Loads what was just compiled, so that it makes no difference which ranks had an entry.

    In JAX 0.12, a collective hangs if one rank has loaded the program and another has compiled it.
    It stands in front of the store, which may lose an entry at any moment.
    """

    def __init__(self) -> None:
        self._store: Any = None
        self._thread = threading.local()

    def before(self, store: Any) -> "_Reloader":
        self._store, self._path = store, store._path
        return self

    def get(self, key: str) -> bytes | None:
        held: bytes | None = getattr(self._thread, "held", {}).get(key)
        return held or self._store.get(key)

    def put(self, key: str, value: bytes) -> None:
        getattr(self._thread, "held", {})[key] = value
        self._store.put(key, value)

    def load(self, compile: Callable[[], Any]) -> Any:
        self._thread.held = written = dict[str, bytes]()
        try:
            program = compile()
            return compile() if written else program
        finally:
            vars(self._thread).pop("held", None)


def enable(settings: Settings, placement: Placement) -> None:
    """A cache folder that the user has chosen keeps JAX's own store."""
    import jax

    ours = os.path.join(placement.cache, "compiled")
    chosen = jax.config.values["jax_compilation_cache_dir"]
    peers_on_cpus = settings.platform == "cpu" and settings.nodes > 1
    reloads = peers_on_cpus and jax.__version_info__ >= (0, 11)
    # Only rank 0 of accelerator ranks writes, so a cache is of use only where they all see its folder.
    unshared = settings.platform != "cpu" and settings.nodes > 1 and not placement.listen_on
    if settings.platform == "gpu" and settings.nodes > 1 and (chosen or not unshared):
        # Ranks share the tuning of a program, so one that misses the cache would wait for one that has hit.
        os.environ["XLA_FLAGS"] = (
            f"--xla_gpu_shard_autotuning=false {os.environ.get('XLA_FLAGS', '')}".strip()
        )
    if unshared or (chosen and not reloads):
        return
    if not jax_private.can_steer_cache():
        if reloads:
            jax.config.update("jax_enable_compilation_cache", False)
        return
    if not chosen:
        jax.config.update("jax_compilation_cache_dir", ours)
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    reloader = _Reloader()

    def choose(path: str, theirs: Callable[[], Any]) -> Any:
        store = CompiledPrograms(Path(ours)) if path == ours else theirs()
        return reloader.before(store) if reloads else store

    jax_private.wrap_cache_store(choose)
    if peers_on_cpus:
        jax_private.write_cache_on_every_rank(lambda error: _log.info("A program was not cached: %s", error))
    if reloads:
        jax_private.wrap_compiling(reloader.load)
