"""A bundle as blobs named by their content, so that a node is sent only those that it lacks."""

import itertools
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..node.bundles import ARCHIVE
from ..protocol import blobs
from ..protocol.records import Blob

# Smaller files and arrays travel together.
_OWN_PIECE = 256 << 10
_ARCHIVE_FILE = ".archive"


@dataclass(frozen=True)
class ChunkedBundle:
    """A bundle, cut into pieces.

    Attributes:
        files: Each file of the bundle, as the digests of its pieces.
        pieces: For each digest, the file in the bundle, the offset and the size.
    """

    bundle: Path
    files: dict[str, list[str]]
    pieces: dict[str, tuple[str, int, int]]

    @classmethod
    def of(cls, bundle: Path, is_cut: bool = True) -> "ChunkedBundle":
        """Unless it `is_cut`, it is all one piece."""
        chunked = cls(bundle, {}, {})
        paths = sorted(
            path for path in bundle.rglob("*") if path.is_file() and path != bundle / _ARCHIVE_FILE
        )
        arrays = json.loads((bundle / "bundle.json").read_bytes())["blobs"]
        with zipfile.ZipFile(bundle / _ARCHIVE_FILE, "w", strict_timestamps=False) as archive:
            for path in paths:
                name, stat = path.relative_to(bundle).as_posix(), path.stat()
                if not is_cut or stat.st_size < _OWN_PIECE or stat.st_mode & 0o100:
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
