"""Cheap ways to tell later whether an array, or other bulk data, is still what it was."""

import hashlib
import itertools
import time
import weakref
import zlib
from typing import Any

from .. import arrays
from ..blob_maps import BlobMaps
from . import parts

_SAMPLES = 256


class ArrayMark:
    """Keeps no device memory alive, and reads no array that came through the bundle's maps."""

    def __init__(self, array: Any, maps: BlobMaps) -> None:
        self._maps = maps
        self._same = weakref.ref(array)
        self._host = arrays.arrived_as.get(id(array))
        self._span = maps.span_of(array) if arrays.is_numpy(array) else None
        self._place = _place(array) if self._span or _is_read_only_file(array) else None
        self._digest = None if self._place or self._host is not None else _digest(array)

    def matches(self, array: Any) -> bool:
        """`array` has the shape and dtype of the first."""
        if arrays.is_jax(array):
            if array is self._same():
                return True
            # A jitted function gives new arrays even for what it only read.
            if not is_ready(array) or not (array.is_fully_addressable or array.is_fully_replicated):
                return False
            if self._host is not None:
                return arrays.same_bytes(on_host(array), self._host)
        elif self._place:
            return _place(array) == self._place and (not self._span or self._maps.is_intact(*self._span))
        return _digest(array) == self._digest


def _place(array: Any) -> tuple[Any, ...]:
    return array.ctypes.data, array.strides


def _is_read_only_file(array: Any) -> bool:
    while arrays.is_numpy(array) and arrays.is_numpy(array.base):
        array = array.base
    return getattr(array, "mode", None) == "r"


def _digest(array: Any) -> bytes:
    digest = hashlib.sha256()
    for chunk in arrays.chunks(on_host(array)):
        digest.update(chunk)
    return digest.digest()


def on_host(array: Any) -> Any:
    """An array that this process holds whole, or a key's data, as NumPy."""
    if not arrays.is_jax(array):
        return array
    data = arrays.without_key_type(array)
    return arrays.to_host(data if data.is_fully_addressable else data.addressable_data(0))


def is_ready(array: Any, deadline: float = 0.0) -> bool:
    """Whether a JAX array can be read by then. One that waits for a rank that has failed never can."""
    try:
        while not array.is_deleted():
            if (data := arrays.without_key_type(array)).is_ready():
                data.block_until_ready()
                return True
            if time.monotonic() >= deadline:
                break
            time.sleep(0.002)
    except RuntimeError:  # Its computation has failed.
        return False
    return False


def sample(obj: Any) -> str:
    """A little of some bulk data, the same on both sides, to notice that the notebook's is another."""
    import numpy as np

    if arrays.is_numpy(obj) or arrays.is_jax(obj):
        host = on_host(obj)
        picked = host.flat[np.linspace(0, host.size - 1, min(host.size, _SAMPLES), dtype=np.int64)]
        return f"{host.dtype} {host.shape} {zlib.crc32(picked.tobytes())}"
    if type(obj) in (str, bytes):
        return f"{len(obj)} {zlib.crc32(ascii(obj[:: len(obj) // _SAMPLES + 1]).encode())}"
    if (container := parts.container_type(obj)) is None:
        return f"{type(obj).__name__} {getattr(obj, 'shape', '')}"
    some = () if container is set else itertools.islice(parts.parts_of(obj), _SAMPLES)
    atoms = [(step, value) for step, value in some if type(value) in parts.ATOMS]
    return f"{container.__name__} {container.__len__(obj)} {zlib.crc32(ascii(atoms).encode())}"
