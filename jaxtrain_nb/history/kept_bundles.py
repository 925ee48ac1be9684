"""The bundles that are kept so that jobs can be run again.

A job's folder has its own links to the files. A large one is stored once for all jobs, by its digest.
When all that is kept grows past a bound, the oldest jobs give theirs up.
"""

import itertools
import mmap
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..options import quantities
from ..protocol.files import locked
from ..protocol.wording import size_text
from ..shipping import program
from .journal import Journal, private_folder

# The folder in a job's own, and that of the shared files in `JAXTRAIN_HOME`.
KEPT = "kept"
LIMIT_VARIABLE = "JAXTRAIN_RERUN_LIMIT"
_DEFAULT_LIMIT = 5_000_000_000
_SHARED_BYTES = 256 << 10


def tidy() -> None:
    """Remove the large files that no job has a link to any more."""
    with locked(_store() / ".lock"):
        _shared_bytes()


def files_in(bundle: Path) -> Iterator[Path]:
    """Those of the program. The others are about one run, and hold its keys."""
    yield from (bundle / program.MANIFEST, bundle / program.VALUES)
    for folder, _, names in itertools.chain(os.walk(bundle / "files"), os.walk(bundle / "blobs")):
        yield from (Path(folder, name) for name in names)


def add(journal: Journal, bundle: Path) -> str | None:
    """Returns why it was not done."""
    sizes = {path: path.stat().st_size for path in files_in(bundle)}
    limit = _limit()
    if (size := sum(sizes.values())) > limit:
        return f"its values are {size_text(size)}, and {LIMIT_VARIABLE} keeps at most {size_text(limit)}"
    with locked(_store() / ".lock"):
        shared = {entry.inode(): Path(entry) for entry in os.scandir(_store()) if len(entry.name) == 32}
        for path, size in sizes.items():
            target = journal.folder / KEPT / path.relative_to(bundle)
            target.parent.mkdir(parents=True, exist_ok=True)
            if size < _SHARED_BYTES:
                shutil.copy(path, target)
            else:
                os.link(shared.get(path.stat().st_ino) or _shared_copy(path, bundle), target)
        own = sum(size for size in sizes.values() if size < _SHARED_BYTES)
        # Its name says all, so that the bound is checked without opening a file for each job.
        (_store() / f"{time.time_ns()} {own} {journal.record.id} {journal.folder.name}").touch()
        _trim(limit)
    return None


def _shared_copy(path: Path, bundle: Path) -> Path:
    import xxhash

    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        stored = _store() / xxhash.xxh3_128_hexdigest(content, seed=path.stat().st_mode & 0o100)
    if not stored.exists() and path.is_relative_to(bundle / "files"):  # The job may write to that one.
        shutil.copy(path, draft := stored.with_name(".draft"))
        draft.rename(stored)
    elif not stored.exists():
        os.link(path, stored)
    return stored


def _trim(limit: int) -> None:
    entries = sorted(name.split(" ") for name in os.listdir(_store()) if " " in name)
    own = sum(int(size) for _, size, _, _ in entries)
    for entry in entries[:-1]:
        if own + _shared_bytes() <= limit:
            return
        _, size, job, folder = entry
        if (private_folder("jobs") / folder / f"{job}.lock").exists():
            shutil.rmtree(private_folder("jobs") / folder / KEPT, ignore_errors=True)
        (_store() / " ".join(entry)).unlink()
        own -= int(size)


def _shared_bytes() -> int:
    """Of the files that jobs still use. The others are removed."""
    total = 0
    for entry in os.scandir(_store()):
        if len(entry.name) == 32 and " " not in entry.name:
            status = entry.stat()
            if status.st_nlink == 1:
                os.unlink(entry)
            else:
                total += status.st_size
    return total


def _limit() -> int:
    with suppress(KeyError, ValueError):  # No size is set, so the default holds.
        return int(quantities.size_in_bytes(os.environ[LIMIT_VARIABLE]))
    return min(_DEFAULT_LIMIT, shutil.disk_usage(_store()).total // 10)


def _store() -> Path:
    return private_folder(KEPT)
