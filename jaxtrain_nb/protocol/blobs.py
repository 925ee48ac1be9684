"""Bytes between machines. On any stream a blob is its `Blob` line, and then that many bytes."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from .files import write_whole
from .records import Blob

CHUNK = 1 << 20


class Damaged(OSError):
    """Fewer or other bytes arrived than were sent."""


def chunks(read: Callable[[int], bytes], size: int | None = None) -> Iterator[bytes]:
    """Up to `size` bytes, or all that there are."""
    while size != 0 and (data := read(min(size or CHUNK, CHUNK))):
        size = size and size - len(data)
        yield data


def read_file(path: Path, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
    with open(path, "rb") as file:
        file.seek(offset)
        yield from chunks(file.read, size)


def describe(parts: Iterable[bytes], name: str = "") -> Blob:
    digest, size = hashlib.sha256(), 0
    for part in parts:
        digest.update(part)
        size += len(part)
    return Blob(name, size, digest.hexdigest())


def verified(parts: Iterable[bytes], blob: Blob) -> Iterator[bytes]:
    """The same parts, and after the last one `Damaged`, unless they were that blob."""
    digest, size = hashlib.sha256(), 0
    for part in parts:
        digest.update(part)
        size += len(part)
        yield part
    if blob.size not in (None, size):
        raise Damaged(f"{size:,} of {blob.size:,} bytes arrived")
    if blob.digest not in (None, digest.hexdigest()):
        raise Damaged("the data that arrived does not match its checksum")


def send(write: Callable[[bytes], object], blob: Blob, parts: Iterable[bytes]) -> None:
    write(blob.encode())
    for part in parts:
        write(part)


def digests_in(files: dict[str, list[str]]) -> list[str]:
    """The blobs that a bundle travels as, given those of each of its files."""
    return list(dict.fromkeys(digest for pieces in files.values() for digest in pieces))


class BlobFolder:
    """Blobs by digest, so that none is sent twice. Each is checked as it arrives."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def path(self, digest: str | None) -> Path:
        # A name from another machine is never used as it came.
        return self.folder / (bytes.fromhex(digest or "").hex() or "none")

    def missing(self, digests: Iterable[str]) -> list[str]:
        return [digest for digest in digests if not self.path(digest).exists()]

    def add(self, blob: Blob, parts: Iterable[bytes]) -> None:
        write_whole(self.path(blob.digest), verified(parts, blob))

    def trim(self, keep: Iterable[str], spare: int) -> None:
        """Remove those that were used longest ago, past `spare` bytes of them."""
        others = [self.folder / name for name in set(os.listdir(self.folder)) - set(keep) if name[0] != "."]
        for blob in sorted(others, key=lambda each: -each.stat().st_mtime_ns):
            spare -= blob.stat().st_size
            if spare < 0:
                blob.unlink()
