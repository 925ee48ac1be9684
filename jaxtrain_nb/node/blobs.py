"""A pod's scratch folder. Bundles are kept as pieces named by their SHA-256, so none is sent twice.

pieces/DIGEST    a piece, checked on arrival
orders/N         a pool's Nth job
jobs/ID/         a job's `bundle`, `result` and `verdict`; `held` while the result awaits collection
closed           the pool takes no more jobs
"""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# The name under which an order lists the archive of all the files that it does not list.
ARCHIVE = ""
CHUNK = 1 << 20


class Damaged(OSError):
    """Fewer or other bytes arrived than were sent."""


def chunks(read: Callable[[int], bytes], size: int) -> Iterator[bytes]:
    while size and (data := read(min(size, CHUNK))):
        size -= len(data)
        yield data


def file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_whole(path: Path, parts: Iterable[bytes], digest: str | None = None) -> None:
    """The file appears complete, and with that SHA-256, or not at all."""
    draft, seen = path.with_name(f".draft-{os.urandom(6).hex()}"), hashlib.sha256()
    try:
        with open(draft, "wb") as file:
            for part in parts:
                seen.update(part)
                file.write(part)
        if digest not in (None, seen.hexdigest()):
            raise Damaged("the data that arrived does not match its checksum")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.pieces, self.orders, self.jobs = root / "pieces", root / "orders", root / "jobs"
        self.closed = root / "closed"
        for folder in (self.pieces, self.orders, self.jobs):
            folder.mkdir(exist_ok=True)

    def missing(self, digests: Iterable[str]) -> list[str]:
        return [digest for digest in digests if not (self.pieces / digest).exists()]

    def add(self, digest: str, parts: Iterable[bytes]) -> None:
        write_whole(self.pieces / digest, parts, digest)

    def order_count(self) -> int:
        return sum(name.isdigit() for name in os.listdir(self.orders))

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """Whoever adds an order or closes the pool holds this. Gives False if another does."""
        with open(self.root / "claim", "wb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True

    def unpack(self, files: dict[str, list[str]], bundle: Path) -> None:
        import shutil
        import zipfile

        shutil.rmtree(bundle, ignore_errors=True)
        for folder in ("files", "blobs"):
            (bundle / folder).mkdir(parents=True)
        for name, digests in files.items():
            pieces, target = [self.pieces / digest for digest in digests], bundle / name
            for piece in pieces:
                piece.touch()
            if name == ARCHIVE:
                with zipfile.ZipFile(pieces[0]) as archive:
                    for member in archive.infolist():
                        path = archive.extract(member, bundle)
                        os.chmod(path, member.external_attr >> 16)
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if len(pieces) == 1 and name.startswith("blobs/"):  # Workers never write to these.
                os.link(pieces[0], target)
                continue
            with open(target, "wb") as whole:
                for piece in pieces:
                    with open(piece, "rb") as part:
                        shutil.copyfileobj(part, whole, CHUNK)

    def trim(self, keep: Iterable[str], spare: int) -> None:
        """Remove the pieces that were used longest ago, past `spare` bytes of them."""
        others = [self.pieces / name for name in set(os.listdir(self.pieces)) - set(keep) if name[0] != "."]
        for piece in sorted(others, key=lambda each: -each.stat().st_mtime_ns):
            spare -= piece.stat().st_size
            if spare < 0:
                piece.unlink()
