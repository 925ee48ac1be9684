"""The part of a checkpoint that is one rank's own: a line of JSON, and then the bytes of its arrays."""

import json
import math
import zlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .folders import Folder
from .manifests import Leaf


@dataclass(frozen=True)
class RankPart:
    """What one rank has that the others may not.

    Attributes:
        generators: The states of its global random generators.
        leaves: Those that differ from rank 0's. `arrays` has their contents, by `Leaf.array`.
    """

    generators: dict[str, Any]
    leaves: list[Leaf]
    arrays: dict[str, np.ndarray]


def file_name(rank: int) -> str:
    return f"rank-{rank}"


def checksum(entry: Leaf, array: np.ndarray | None) -> int:
    """What ranks compare, of a leaf that each of them holds whole."""
    described = zlib.crc32(repr(entry).encode())
    return described if array is None else zlib.crc32(_as_bytes(array), described)


def write(folder: Folder, step: int, rank: int, part: RankPart) -> None:
    head = json.dumps({"generators": part.generators, "leaves": [asdict(entry) for entry in part.leaves]})
    contents = [_as_bytes(part.arrays[entry.array]) for entry in part.leaves if entry.array]
    folder.place.write(f"{folder.name(step)}/{file_name(rank)}", b"".join([head.encode(), b"\n", *contents]))


def read(folder: Folder, step: int, rank: int) -> RankPart:
    content = b"".join(folder.place.read(f"{folder.name(step)}/{file_name(rank)}"))
    offset = content.index(b"\n") + 1
    head = json.loads(content[:offset])
    entries = [Leaf(**entry) for entry in head["leaves"]]
    arrays = {}
    for entry in entries:
        if entry.array:
            flat = np.frombuffer(content, np.dtype(entry.dtype), math.prod(entry.shape), offset)
            arrays[entry.array] = flat.reshape(entry.shape).copy()
            offset += flat.nbytes
    return RankPart(head["generators"], entries, arrays)


def _as_bytes(array: np.ndarray) -> memoryview:
    native = np.ascontiguousarray(array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None)
    return native.reshape(-1).view(np.uint8).data
