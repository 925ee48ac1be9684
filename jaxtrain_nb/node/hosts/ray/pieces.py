"""Blobs that cross a Ray job's pipe while it runs. They go in pieces, so the head never holds a whole one."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ....protocol.blobs import BlobFolder, describe, read_file
from ....protocol.records import Blob
from ....protocol.typed import Tagged

PIECE_SIZE = 32 << 20
NOT_RUNNING = "not running"


class RayPiece(Tagged):
    """On any stream this line is followed by `length` bytes, from `offset` of a file of `size`.

    Attributes:
        name: On the way in, the blob's digest. On the way out, the `id` of what it answers.
        problem: Why the file could not be read.
    """

    name: str
    size: int = 0
    offset: int = 0
    length: int = 0
    problem: str | None = None


class RayPieceWanted(Tagged):
    """A request for one piece of a rank's blob.

    From the notebook. The rank's answer appears in the driver's folder, under `file_name(id)`.
    """

    id: str
    rank: int
    name: str
    offset: int


class RayPieceTaken(Tagged):
    id: str


def file_name(wanted: str) -> str:
    return f"piece-{bytes.fromhex(wanted).hex()}"


def cut(blob: Blob, parts: Iterable[bytes]) -> Iterator[bytes]:
    """The pieces of a blob that has a size and a digest, each with its line. There is at least one."""
    held, offset = bytearray(), 0

    def piece(data: bytearray) -> bytes:
        return RayPiece(str(blob.digest), blob.size or 0, offset, len(data)).encode() + data

    for part in parts:
        held += part
        while len(held) > PIECE_SIZE:
            yield piece(held[:PIECE_SIZE])
            del held[:PIECE_SIZE]
            offset += PIECE_SIZE
    yield piece(held)


def add(piece: RayPiece, data: bytes, folder: BlobFolder) -> None:
    """The blob appears with its last piece, if it matches its digest."""
    path = folder.path(piece.name)
    draft = path.with_name(f".part-{path.name}")
    with open(draft, "ab" if piece.offset else "wb") as file:
        file.write(data)
    if piece.offset + piece.length < piece.size:
        return
    if describe(read_file(draft)).digest == piece.name:
        draft.replace(path)
    else:
        draft.unlink()


def answer(wanted: RayPieceWanted, path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(wanted.offset)
            data, size = file.read(PIECE_SIZE), os.fstat(file.fileno()).st_size
    except OSError as error:
        return RayPiece(wanted.id, problem=error.strerror).encode()
    return RayPiece(wanted.id, size, wanted.offset, len(data)).encode() + data
