"""Digests of NumPy arrays, and the files of large ones. A file that the last job had too is linked."""

import atexit
import os
import shutil
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..options import config
from ..shipping import arrays

# A larger array is read in pieces of this size, on several threads.
_PIECE_BYTES = 32 << 20
_MOST_THREADS = 8
_lock = threading.Lock()
_kept: dict[bytes, Path] = {}


def digest(array: Any) -> bytes:
    """Of all of an array's bytes, in the order of its memory. NumPy cannot say if it has changed."""
    import xxhash

    stored = arrays.in_memory_order(array)
    if stored.nbytes <= _PIECE_BYTES or not stored.flags.c_contiguous or getattr(stored, "mode", None):
        whole = xxhash.xxh3_128()
        for chunk in arrays.chunks(stored):
            whole.update(chunk)
            arrays.release_pages(stored)
        return whole.digest()
    data = stored.reshape(-1).view("uint8").data
    pieces = [data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES)]
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        return xxhash.xxh3_128_digest(b"".join(pool.map(xxhash.xxh3_128_digest, pieces)))


def write(files: Mapping[Path, Any], digests: Mapping[Any, bytes], keep: bool) -> None:
    """Store each array in its file. With `keep`, links to them take the place of the last call's.

    `digests` has those that are known already, by `arrays.place_of`.
    """
    with _lock:
        before, now = dict(_kept), {}
        for path, array in files.items():
            key = (digests.get(arrays.place_of(array)) or digest(array)) if keep else b""
            if not (key in before and _link(before[key], path)):
                with path.open("wb") as file:
                    arrays.write_blob(file, array)
            if (
                keep
                and key not in now
                and _link(path, kept := _own_folder(config.home()) / os.urandom(8).hex())
            ):
                now[key] = kept
        forget()
        _kept.update(now)


def forget() -> None:
    while _kept:
        _kept.popitem()[1].unlink(missing_ok=True)


def _link(origin: Path, target: Path) -> bool:
    with suppress(OSError):  # Another disk, or one without hard links.
        os.link(origin, target)
        return True
    return False


def _own_folder(home: Path) -> Path:
    folder = home / "cache" / "arrays" / f"{os.uname().nodename}.{os.getpid()}"
    if not folder.exists():
        import psutil

        folder.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
        for other in folder.parent.glob(f"{os.uname().nodename}.[0-9]*"):
            if not psutil.pid_exists(int(other.suffix[1:])):  # Its kernel was killed.
                shutil.rmtree(other, ignore_errors=True)
        folder.mkdir(parents=True)
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
