"""Files in the safetensors format, on a disk or in a bucket, of which a slice can be read alone."""

import json
import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..inputs.conversion import aligned
from ..places import Bucket, Disk, cause_of

INDEX = "model.safetensors.index.json"
SINGLE_FILE = "model.safetensors"
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(jnp.bfloat16),
    "C64": np.dtype(np.complex64),
    "F8_E4M3": np.dtype(jnp.float8_e4m3fn),
    "F8_E5M2": np.dtype(jnp.float8_e5m2),
    **{f"F{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
}
_LONGEST_HEADER = 100_000_000
_BLOCK_BYTES = 16 << 20


@dataclass(frozen=True)
class Tensor:
    """Where a tensor lies in its file."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class WeightFile:
    """One file, which is checked as it is opened.

    Bytes are read straight into memory that a device can take over. The reader of `safetensors` maps
    the file and copies each slice twice, and it cannot reach a bucket.

    Attributes:
        tensors: By name.
    """

    def __init__(self, place: Disk | Bucket, name: str) -> None:
        self._place, self._name, self._label = place, name, f"{place}/{name}"
        self._store: Any = None
        if not place.exists(name):
            raise FileNotFoundError(f"{self._label} does not exist. Every node must be able to read it.")
        try:
            if isinstance(place, Disk):
                _validate(self._label)
            self.tensors = self._read_header()
        except (ValueError, KeyError, TypeError, AttributeError, EOFError) as error:
            raise ValueError(
                f"{self._label} is cut short or is no safetensors file ({error}). Copy or download it again."
            ) from None

    def read(self, name: str, index: tuple[slice, ...]) -> np.ndarray:
        """A slice of a tensor. Of a slice of columns, the rows pass through memory a block at a time."""
        tensor = self.tensors[name]
        shape = tensor.shape or (1,)
        spans = [
            range(*each.indices(size)) for each, size in zip(index or (slice(None),), shape, strict=True)
        ]
        part = aligned(tuple(map(len, spans)), tensor.dtype)
        row_bytes = math.prod(shape[1:]) * tensor.dtype.itemsize
        start = tensor.offset + spans[0].start * row_bytes
        if part.shape[1:] == shape[1:]:
            self._read_into(part, start)
        else:
            step = max(1, _BLOCK_BYTES // row_bytes)
            for first in range(0, len(part), step):
                block = np.empty((min(step, len(part) - first), *shape[1:]), tensor.dtype)
                self._read_into(block, start + first * row_bytes)
                part[first : first + step] = block[:, *index[1:]]
        return part if tensor.shape else part.reshape(())

    def _read_header(self) -> dict[str, Tensor]:
        length = int.from_bytes(self._read_into(np.empty(8, np.uint8), 0).tobytes(), "little")
        if length > _LONGEST_HEADER:
            raise ValueError("it has no header")
        header = json.loads(self._read_into(np.empty(length, np.uint8), 8).tobytes())
        header.pop("__metadata__", None)
        tensors = {}
        for name, entry in header.items():
            if entry["dtype"] not in DTYPES:
                raise NotImplementedError(
                    f"{name} in {self._label} is of type {entry['dtype']}, which jaxtrain cannot read."
                )
            begin, end = entry["data_offsets"]
            tensors[name] = Tensor(tuple(entry["shape"]), DTYPES[entry["dtype"]], 8 + length + begin)
            if end - begin != tensors[name].nbytes:
                raise ValueError(f"the size of {name} does not fit its shape")
        # The last byte, so that every rank notices a cut file, whichever part it reads.
        end = max((each.offset + each.nbytes for each in tensors.values()), default=8 + length)
        self._read_into(np.empty(1, np.uint8), end - 1)
        return tensors

    def _read_into(self, array: np.ndarray, offset: int) -> np.ndarray:
        target = array.reshape(-1).view(np.uint8)
        if isinstance(self._place, Disk):
            with open(self._label, "rb") as file:
                file.seek(offset)
                count = file.readinto(target.data)
        else:
            count = 0
            for first in range(0, len(target), _BLOCK_BYTES):
                block = target[first : first + _BLOCK_BYTES]
                found = self._download(offset + first, len(block))
                block[: len(found)] = np.frombuffer(found, np.uint8)
                count += len(found)
        if count < len(target):
            raise EOFError(f"{self._name} ends before byte {offset + len(target)}")
        return array

    def _download(self, offset: int, count: int) -> bytes:
        import tensorstore

        if self._store is None:
            self._store = tensorstore.KvStore.open(self._place.spec("")).result()
        try:
            return bytes(
                self._store.read(self._name, byte_range=slice(offset, offset + count)).result().value
            )
        except ValueError as error:
            if cause_of(error).startswith("OUT_OF_RANGE"):
                return b""
            raise OSError(f"{self._label}: {cause_of(error)}") from None


def _validate(path: str) -> None:
    try:
        import safetensors
    except ModuleNotFoundError:
        raise ModuleNotFoundError("jt.load_weights needs safetensors.", name="safetensors") from None
    try:
        with safetensors.safe_open(path, "numpy"):
            pass
    except safetensors.SafetensorError as error:
        raise ValueError(error) from None


def header_of(tensors: dict[str, Any]) -> bytes:
    """What a file begins with, if the bytes of these arrays follow in their order."""
    codes = {dtype: code for code, dtype in DTYPES.items()}
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}  # `transformers` asks for it.
    offset = 0
    for name, array in tensors.items():
        span = [offset, offset + array.nbytes]
        header[name] = {"dtype": codes[array.dtype], "shape": array.shape, "data_offsets": span}
        offset += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
