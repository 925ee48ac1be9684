"""Files that others read while we write: whole or absent, and locked."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from zipfile import ZipFile

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def drafting(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that appears at `path` complete, or not at all."""
    draft = path.with_name(f".draft-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, parts: Iterable[bytes]) -> None:
    with drafting(path) as file:
        file.writelines(parts)


def require_room(folder: Path, size: int) -> None:
    """Fail as a write of that size would, but without filling the disk for everybody first."""
    usage = shutil.disk_usage(folder)
    if usage.total and size > usage.free:  # Some mounts know neither number.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """For a file that nobody changes. Some disks, such as AFS and BeeGFS, limit hard links."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@contextmanager
def locked(path: Path, wait: bool = True, mode: str = "ab") -> Iterator[bool]:
    """Exclude other threads and processes. Without `wait`, gives False if another has the lock."""
    with open(path, mode) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            yield False
            return
        try:
            yield True
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough if the user's code has forked meanwhile.


def is_locked(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:  # Nobody has ever taken the lock.
        pass
    return False


def open_late(path: Path) -> BinaryIO:
    """Open a file that another machine may have just made.

    NFS remembers for up to a minute that a file was not there, unless its folder is opened again.
    """
    with suppress(FileNotFoundError):  # It is tried again below.
        return open(path, "rb")
    os.listdir(path.parent)
    return open(path, "rb")


def extract(archive: "ZipFile", folder: Path, most: int = 0o755) -> None:
    """Unpack all of it. `ZipFile` drops the files' modes, and this keeps them, up to `most`."""
    for member in archive.infolist():
        os.chmod(archive.extract(member, folder), member.external_attr >> 16 & most | 0o600)
