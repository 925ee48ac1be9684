"""A rank's result, as one file.

The file holds a marker line, the large arrays, the pickle, a JSON index and the index's length. The index
has a checksum of each part (`sums`) and of itself (`seal`); the first release wrote neither. A rank
stores only its own shards of an array that spans processes, so writing never waits for another rank.
The reader finds the other shards in the other ranks' files, at the same path in their results.
"""

import io
import json
import math
import os
import struct
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, cast

from ..protocol.files import drafting
from ..protocol.manifest import PackedSources
from . import arrays, paths, sources, unpacking
from .packing import CannotPack, Packer
from .recipes import Call, Refusal

FORMAT = 1
_MARKER = b"jaxtrain result\n"
_LENGTH = struct.Struct("<Q")


class ResultError(Exception):
    """A result cannot be stored, or cannot be rebuilt."""


class _ResultPacker(Packer):
    to_notebook = True

    def __init__(self, left_out: set[str]) -> None:
        super().__init__(vars(sys.modules["__main__"]), sources.Finder())
        self.left_out = left_out
        self.spread: list[tuple[Any, dict[str, Any]]] = []
        self.in_result = True

    def stays(self, namespace: dict[str, Any], name: str) -> bool:
        return name in self.left_out

    def on_host(self, data: Any, owner: Any) -> Any:
        if data.is_fully_addressable:
            return arrays.to_host(data)
        if not self.in_result:
            if data.is_fully_replicated and data.addressable_shards:
                return arrays.to_host(data.addressable_data(0))
            raise Refusal("parts of it are on other processes")
        record = shard_record(data, owner.dtype, self.add_blob)
        self.spread.append((owner, record))
        return Call(_assemble, len(self.spread) - 1, data.dtype)


def write_result(value: Any, path: Path) -> None:
    """Store this rank's result."""
    packer, count = _pack(value)
    records = {id(owner): record for owner, record in packer.spread}
    for where, obj in paths.walk(value, into_code=False) if records else ():
        if id(obj) in records:
            records[id(obj)]["paths"].append("result" + where)
    index = {
        "versions": versions_of(packer.modules),
        "globals": count,
        "spread": [record for _, record in packer.spread],
        **packer.manifest(),
    }
    try:
        write_file(path, index, packer.blobs, packer.stream.getvalue())
    except OSError as error:
        raise ResultError(f"The result could not be written to {path}: {error}") from error


def write_file(path: Path, index: dict[str, Any], blobs: list[Any], stream: bytes = b"") -> None:
    index = {"format": FORMAT, **index}
    # A link leads to a file in memory, which no draft can replace.
    with path.open("wb") if path.is_symlink() else drafting(path, 0o600) as file:
        file.write(_MARKER)
        index["blobs"], index["sums"] = [], {}
        for blob in blobs:
            summed = _Summed(file)
            offset, size = arrays.write_blob(file, blob, summed.write)
            index["blobs"].append((offset, size))
            index["sums"][f"{offset}+{size}"] = summed.sum
        offset, size = index["pickle"] = (file.tell(), file.write(stream))
        index["sums"][f"{offset}+{size}"] = zlib.crc32(stream)
        file.write(_LENGTH.pack(file.write(json.dumps({**index, "seal": _seal(index)}).encode())))


class _Summed:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.sum = file, 0

    def write(self, chunk: Any) -> None:
        self.sum = zlib.crc32(chunk, self.sum)
        self._file.write(chunk)


def _seal(index: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(index).encode())


def shard_record(data: Any, dtype: Any, add_blob: Callable[[Any], int]) -> dict[str, Any]:
    """Store this process's shards of an array, each once, and describe them."""
    shards = {}
    for shard in data.addressable_shards:
        box = tuple(part.indices(size)[:2] for part, size in zip(shard.index, data.shape, strict=True))
        if box not in shards:
            shards[box] = add_blob(arrays.to_host(shard.data))
    return {"shape": data.shape, "dtype": str(dtype), "shards": list(shards.items()), "paths": []}


def versions_of(modules: Iterable[str]) -> dict[str, str]:
    libraries = {name.partition(".")[0] for name in modules} - {*sys.stdlib_module_names, "jaxtrain_nb"}
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in sorted(libraries)}
    return {"python": sys.version.split()[0]} | {
        name: v for name, v in versions.items() if isinstance(v, str)
    }


def _pack(value: Any) -> tuple[_ResultPacker, int]:
    """Pack the value, then the globals that its code reads, less any that cannot travel."""
    left_out: set[str] = set()
    while True:
        packer = _ResultPacker(left_out)
        try:
            packer.pack("result", value)
            packer.in_result = False
            return packer, len([packer.pack_global(namespace, name) for namespace, name in packer.pending()])
        except CannotPack as error:
            if (packer.in_result and error.label == "result") or error.label in left_out:
                raise ResultError(f"{error} Leave it out of what the job returns.") from error
            left_out.add(error.label)


class ResultFile:
    """An open file of a result or a snapshot, whose parts are checked as they are read."""

    def __init__(self, path: Path, rank: int) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                if file.read(len(_MARKER)) != _MARKER:
                    raise ValueError("it is not a result file")
                end = file.seek(-_LENGTH.size, os.SEEK_END)
                (length,) = _LENGTH.unpack(file.read())
                if length > end:
                    raise ValueError("it is incomplete")
                file.seek(end - length)
                self.index: dict[str, Any] = json.loads(file.read(length))
            seal = self.index.pop("seal", None)
            is_sealed = seal is not None or "sums" in self.index
            if is_sealed and self.index.get("format", FORMAT) == FORMAT and seal != _seal(self.index):
                raise ValueError("it is damaged")
        except (OSError, ValueError) as error:
            raise ResultError(f"Rank {rank}'s result at {path} cannot be read: {error}") from error
        if self.index["format"] != FORMAT:
            raise ResultError(
                f"Rank {rank}'s result has format {self.index['format']}, but this version of jaxtrain-nb "
                f"reads format {FORMAT}. Read it with the version that submitted the job."
            )

    def read(self, offset: int, size: int, into: Any = None) -> Any:
        import numpy as np

        buffer = np.empty(size, np.uint8) if into is None else into
        with self.path.open("rb") as file:
            file.seek(offset)
            if file.readinto(buffer.data) != size:
                raise ResultError(f"The result at {self.path} is incomplete.")
        if "sums" in self.index and zlib.crc32(buffer.data) != self.index["sums"][f"{offset}+{size}"]:
            raise ResultError(f"The result at {self.path} is damaged: it does not match its checksum.")
        return buffer

    def blob(self, number: int, into: Any = None) -> Any:
        offset, size = self.index["blobs"][number]
        return self.read(offset, size, into)


class _FetchFailed(Exception):
    """Carries the caller's own error past the handler for errors of unpickling."""


class _ResultUnpacker(unpacking.Unpacker):
    to_notebook = True

    def __init__(self, rank: int, nodes: int, fetch: Callable[[int], Path]) -> None:
        self.rank = rank
        self.nodes = nodes
        self._fetch = fetch
        self.own = ResultFile(fetch(rank), rank)
        self._files = {rank: self.own}
        stream = io.BytesIO(self.own.read(*self.own.index["pickle"]))
        super().__init__(
            stream, cast(PackedSources, self.own.index), unpacking.new_namespace(), self.own.blob
        )

    def file(self, rank: int) -> ResultFile:
        if rank not in self._files:
            try:
                path = self._fetch(rank)
            except Exception as error:
                raise _FetchFailed from error
            self._files[rank] = ResultFile(path, rank)
        return self._files[rank]


def read_result(rank: int, nodes: int, fetch: Callable[[int], Path]) -> Any:
    """Rebuild a rank's result. `fetch(r)` gives rank r's file, and is called only for those needed."""
    with _ResultUnpacker(rank, nodes, fetch) as unpacker:
        return _load(unpacker)


def _load(unpacker: _ResultUnpacker) -> Any:
    try:
        value = unpacker.load()
    except ResultError:
        raise
    except _FetchFailed as failure:
        raise failure.__cause__ or failure from None
    except Exception as error:
        reason = unpacking.explain(error, unpacker.own.index["versions"], "the job")
        raise ResultError(
            f"Rank {unpacker.rank}'s result cannot be loaded here: {reason} "
            "Install what it needs and ask again, or have the job return plain arrays and containers."
        ) from error
    for _ in range(unpacker.own.index["globals"]):
        try:
            unpacker.load()
        except ResultError:
            raise
        except Exception:
            # The value is whole. A function in it that reads a lost global raises NameError when called.
            break
    return value


def join(wanted: dict[str, Any], dtype: Any, parts: Iterable[tuple[ResultFile, dict[str, Any]]]) -> Any:
    """An array from ranks' files and their records of it, taking only as many as it needs; or else None."""
    import numpy as np

    whole: Any = np.empty(wanted["shape"], dtype)
    boxes: list[list[list[int]]] = []
    for file, record in parts:
        for box, blob in record["shards"]:
            if any(_overlap(box, other) for other in boxes):
                continue  # a replica
            boxes.append(box)
            part = whole[(*(slice(*edges) for edges in box), ...)]
            if part.flags.c_contiguous:
                file.blob(blob, part.reshape(-1).view(np.uint8))
            else:
                part[...] = file.blob(blob).view(dtype).reshape(part.shape)
        if sum(math.prod(stop - start for start, stop in box) for box in boxes) == whole.size:
            return whole
    return None


def _assemble(number: int, dtype: Any) -> Any:
    unpacker = unpacking.current.get()
    assert isinstance(unpacker, _ResultUnpacker)
    wanted = unpacker.own.index["spread"][number]
    lacking = []

    def parts() -> Iterator[tuple[ResultFile, dict[str, Any]]]:
        for rank in sorted(range(unpacker.nodes), key=lambda rank: rank != unpacker.rank):
            file = unpacker.file(rank)
            if record := wanted if rank == unpacker.rank else counterpart(wanted, file):
                yield file, record
            else:
                lacking.append(rank)

    if (whole := join(wanted, dtype, parts())) is not None:
        return whole
    where = f"`{wanted['paths'][0]}`" if wanted["paths"] else "An array in the result"
    others = f"rank {', '.join(map(str, lacking))}" if lacking else "the other ranks"
    raise ResultError(
        f"{where} ({wanted['dtype']}{wanted['shape']}) is sharded across processes, and {others} did not "
        f"return the same array in the same place. Return it on every rank, or gather it first with "
        f"`jax.experimental.multihost_utils.process_allgather(x, tiled=True)`."
    )


def _overlap(first: list[list[int]], second: list[list[int]]) -> bool:
    return all(a[0] < b[1] and b[0] < a[1] for a, b in zip(first, second, strict=True))


def counterpart(wanted: dict[str, Any], file: ResultFile) -> dict[str, Any] | None:
    matches = [
        record
        for record in file.index["spread"]
        if set(record["paths"]) & set(wanted["paths"])
        and (record["shape"], record["dtype"]) == (wanted["shape"], wanted["dtype"])
    ]
    return matches[0] if len(matches) == 1 else None
