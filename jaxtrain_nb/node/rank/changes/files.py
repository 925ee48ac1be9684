"""Finds the files that a job wrote under its working folder, and packs them."""

import logging
import os
import stat
import zipfile
from pathlib import Path

from ....protocol.files import drafting

_log = logging.getLogger(__name__)
MOST_FILES = 5000
# A file's size, the time of its last write in nanoseconds, and its inode.
Stamp = tuple[int, int, int]


def scan(folder: Path, ours: list[Path]) -> dict[str, Stamp]:
    """Every plain file by its relative path. Links are not followed."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__" and Path(parent, name) not in ours]
        for path in (Path(parent, name) for name in names):
            try:
                status = path.lstat()
            except OSError:  # Another rank has just removed it.
                continue
            if stat.S_ISREG(status.st_mode):
                found[path.relative_to(folder).as_posix()] = status.st_size, status.st_mtime_ns, status.st_ino
    return found


def pack(folder: Path, files: dict[str, Stamp], room: float, archive: Path) -> set[str]:
    """Store as many as fit, the small before the large. Returns their paths."""
    kept = set()
    with drafting(archive, 0o600) as file, zipfile.ZipFile(file, "w", strict_timestamps=False) as packed:
        for name in sorted(files, key=lambda name: (files[name][0], name))[:MOST_FILES]:
            if files[name][0] > room:
                break
            try:
                packed.write(folder / name, name)
            except (FileNotFoundError, PermissionError, UnicodeError) as error:
                _log.info("%r was not kept: %s", name, error)
                continue
            room -= files[name][0]
            kept.add(name)
    return kept
