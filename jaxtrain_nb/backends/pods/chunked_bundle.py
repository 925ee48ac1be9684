"""A bundle as pieces named by their content, and the payload that rides in a manifest."""

import base64
import hashlib
import io
import itertools
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...node.blobs import ARCHIVE, chunks
from ...node.hosts.pod.contract import PodPlan
from ..runtime import runtime_files

# etcd takes 1.5 MB an object, and this grows by a third in base64.
MOST_IN_A_MANIFEST = 750_000
_WORTH_COMPRESSING = 8 << 20
# Linux takes 131,071 bytes an argument.
_ARGUMENT = 120_000
# Smaller files and arrays travel together.
_OWN_PIECE = 256 << 10
_ARCHIVE_FILE = ".archive"


@dataclass(frozen=True)
class ChunkedBundle:
    """`files` is as in `Order`. `pieces` gives each digest's file in the bundle, offset and size."""

    bundle: Path
    files: dict[str, list[str]]
    pieces: dict[str, tuple[str, int, int]]

    @classmethod
    def of(cls, bundle: Path) -> "ChunkedBundle":
        chunked = cls(bundle, {}, {})
        paths = sorted(
            path for path in bundle.rglob("*") if path.is_file() and path != bundle / _ARCHIVE_FILE
        )
        arrays = json.loads((bundle / "bundle.json").read_bytes())["blobs"]
        with zipfile.ZipFile(bundle / _ARCHIVE_FILE, "w", strict_timestamps=False) as archive:
            for path in paths:
                name, stat = path.relative_to(bundle).as_posix(), path.stat()
                if stat.st_size < _OWN_PIECE or stat.st_mode & 0o100:
                    archive.write(path, name)
                    continue
                # A file of several arrays is cut between them, so that changing one resends only it.
                large = [
                    (at, at + size)
                    for file, at, size in arrays
                    if f"blobs/{file}" == name and size >= _OWN_PIECE
                ]
                chunked._add(name, name, sorted({0, stat.st_size, *itertools.chain(*large)}))
        chunked._add(ARCHIVE, _ARCHIVE_FILE, [0, (bundle / _ARCHIVE_FILE).stat().st_size])
        return chunked

    def _add(self, name: str, file: str, cuts: list[int]) -> None:
        self.files[name] = []
        for start, end in itertools.pairwise(cuts):
            digest = hashlib.sha256()
            for part in self._read(file, start, end - start):
                digest.update(part)
            self.files[name].append(digest.hexdigest())
            self.pieces[digest.hexdigest()] = (file, start, end - start)

    @property
    def sizes(self) -> dict[str, int]:
        return {digest: size for digest, (_, _, size) in self.pieces.items()}

    def read(self, digest: str) -> Iterator[bytes]:
        return self._read(*self.pieces[digest])

    def _read(self, name: str, offset: int, size: int) -> Iterator[bytes]:
        with open(self.bundle / name, "rb") as file:
            file.seek(offset)
            yield from chunks(file.read, size)

    def in_manifest(self) -> bytes | None:
        """The runner and this bundle as one archive, if that fits a manifest."""
        if sum(self.sizes.values()) > _WORTH_COMPRESSING:
            return None
        packed = runner()
        for digest in self.pieces:
            packed = _with(packed, {f"pieces/{digest}": b"".join(self.read(digest))})
            if len(packed) > MOST_IN_A_MANIFEST:
                return None
        return packed


@cache
def runner() -> bytes:
    # Ray's half of the runner never runs in a pod.
    files = {f"runtime/{name}": text for name, text in runtime_files().items() if "/hosts/ray/" not in name}
    return _with(b"", files)


def payload(archive: bytes, plan: PodPlan) -> list[str]:
    text = base64.b64encode(_with(archive, {"plan.json": plan.encode()})).decode()
    return [text[start : start + _ARGUMENT] for start in range(0, len(text), _ARGUMENT)]


def _with(archive: bytes, files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as opened:
        for name, content in files.items():
            opened.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
