"""A bundle as blobs named by their content, and the archives that a pod starts from."""

import base64
import io
import itertools
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...node.bundles import ARCHIVE
from ...node.hosts.pod.plan import PodPlan
from ...protocol import blobs
from ...protocol.records import Blob
from ..runtime import runtime_files

# A Secret takes 1 MiB, and the values of --env come on top of this.
MOST_IN_A_SECRET = 600_000
_WORTH_COMPRESSING = 8 << 20
# Linux takes 131,071 bytes an argument.
_ARGUMENT = 120_000
# Smaller files and arrays travel together.
_OWN_PIECE = 256 << 10
_ARCHIVE_FILE = ".archive"


@dataclass(frozen=True)
class ChunkedBundle:
    """`files` is as in `Run`. `pieces` gives each digest's file in the bundle, offset and size."""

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
            digest = str(blobs.describe(blobs.read_file(self.bundle / file, start, end - start)).digest)
            self.files[name].append(digest)
            self.pieces[digest] = (file, start, end - start)

    @property
    def size(self) -> int:
        return sum(size for _, _, size in self.pieces.values())

    def blob(self, digest: str) -> Blob:
        return Blob("", self.pieces[digest][2], digest)

    def read(self, blob: Blob) -> Iterator[bytes]:
        name, offset, size = self.pieces[str(blob.digest)]
        return blobs.read_file(self.bundle / name, offset, size)

    def in_secret(self) -> bytes | None:
        """This bundle as one archive, if that fits a Secret."""
        if self.size > _WORTH_COMPRESSING:
            return None
        packed = b""
        for digest in self.pieces:
            packed = _with(packed, {f"pieces/{digest}": b"".join(self.read(self.blob(digest)))})
            if len(packed) > MOST_IN_A_SECRET:
                return None
        return packed


@cache
def runner() -> bytes:
    return _with(b"", {f"runtime/{name}": text for name, text in runtime_files("pod").items()})


def with_plan(archive: bytes, plan: PodPlan) -> bytes:
    return _with(archive, {"plan.json": plan.encode()})


def as_arguments(archive: bytes) -> list[str]:
    text = base64.b64encode(archive).decode()
    return [text[start : start + _ARGUMENT] for start in range(0, len(text), _ARGUMENT)]


def _with(archive: bytes, files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as opened:
        for name, content in files.items():
            opened.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
