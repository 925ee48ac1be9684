"""The files of large arrays. One that the last job had too is linked, and not written again.

NumPy cannot say whether an array has been written to, so it is compared with its file, byte for byte.
"""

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

_STEP = 1 << 19
_lock = threading.Lock()
_kept: dict[tuple[Any, Any, Any, Any], Path] = {}


def write(files: Mapping[Path, Any], keep: bool) -> None:
    """Store each array in its file. With `keep`, links to them take the place of the last call's."""
    with _lock:
        before, now = dict(_kept), {}
        for path, array in files.items():
            key = (array.ctypes.data, array.shape, array.strides, array.dtype)
            if not (key in before and _is_in(before[key], array) and _link(before[key], path)):
                with path.open("wb") as file:
                    arrays.write_blob(file, array)
            if keep and _link(path, kept := _own_folder(config.home()) / os.urandom(8).hex()):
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


def _is_in(path: Path, array: Any) -> bool:
    if not array.flags.c_contiguous or getattr(array, "mode", None):
        return False
    data = array.reshape(-1).view("uint8")

    def matches(part: range) -> bool:
        buffer = bytearray(_STEP)
        for start in part:
            size = os.preadv(file.fileno(), [buffer], start)
            if (buffer if size == _STEP else buffer[:size]) != data[start : start + _STEP].data:
                return False
        return True

    with suppress(OSError), path.open("rb") as file, ThreadPoolExecutor(2) as pool:
        return all(pool.map(matches, [range(first, len(data), 2 * _STEP) for first in (0, _STEP)]))
    return False
