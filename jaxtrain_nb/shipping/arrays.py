"""NumPy and JAX arrays. Large ones stay out of the pickle, and are written from where they lie."""

import contextlib
import mmap
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, Any

from ..compat import jax_private
from . import unpacking
from .recipes import Reduction, Refusal

if TYPE_CHECKING:
    from .packing import Packer

_INLINE_BYTES = 2 << 10
_CHUNK_BYTES = 8 << 20
ALIGNMENT = 64
# On a worker, the NumPy array that each living JAX array of the bundle was made from, by its `id`.
arrived_as: dict[int, Any] = {}


def is_numpy(obj: Any) -> bool:
    """Whether this is a NumPy array that is nothing but its bytes."""
    np = sys.modules.get("numpy")
    return np is not None and type(obj) in (np.ndarray, np.memmap) and not obj.dtype.hasobject


def is_jax(obj: Any) -> bool:
    # By name, since `isinstance(obj, jax.Array)` is slow and this is asked of every object.
    return type(obj).__name__ in ("ArrayImpl", "PRNGKeyArray") and type(obj).__module__.startswith("jax")


def reduce_numpy(packer: "Packer", array: Any) -> Reduction:
    transposed = array.flags.f_contiguous and not array.flags.c_contiguous
    stored = array.T if transposed else array
    data = bytearray(stored.tobytes()) if array.nbytes < _INLINE_BYTES else packer.add_blob(stored)
    if array.dtype.type.__module__ != "numpy":
        packer.note_module(array.dtype.type.__module__)
    return _numpy_array, (data, array.dtype, stored.shape, transposed)


def _numpy_array(data: bytearray | int, dtype: Any, shape: tuple[int, ...], transposed: bool) -> Any:
    import numpy as np

    buffer = unpacking.current.get().blob(data) if isinstance(data, int) else data
    array = np.ndarray(shape, dtype, buffer)
    return array.T if transposed else array


def reduce_jax(packer: "Packer", array: Any) -> Reduction:
    import jax

    packer.note_module("jax")
    if array.is_deleted():
        raise Refusal("it was deleted, or donated to a jitted function. Use the array that the call returned")
    if type(array).__name__ == "PRNGKeyArray":
        data = packer.on_host(jax.random.key_data(array), array)
        return _key_array, (data, str(jax.random.key_impl(array)))
    return _jax_array, (packer.on_host(array, array), array.weak_type)


def _jax_array(host: Any, weak: bool) -> Any:
    if unpacking.current.get().homeward:
        return host
    array = on_device(host, weak)
    arrived_as[id(array)] = host
    weakref.finalize(array, arrived_as.pop, id(array), None).atexit = False
    return array


def on_device(host: Any, weak: bool) -> Any:
    import jax

    # No device is named, so the array is uncommitted and can join a computation on any mesh.
    if weak and host.ndim == 0:
        return jax.numpy.asarray(host.item())
    array = jax.device_put(host)
    return jax_private.weakly_typed(array) if weak else array


def _key_array(data: Any, impl: str) -> Any:
    import jax

    device = None
    if unpacking.current.get().homeward:
        with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
            device = jax.local_devices(backend="cpu")[0]
    with jax.default_device(device):
        return jax.random.wrap_key_data(jax.numpy.asarray(data), impl=impl)


def new_ref(array: Any) -> Any:
    if unpacking.current.get().homeward:
        return array
    import jax

    return jax.new_ref(array)


def to_host(array: Any) -> Any:
    """A JAX array that this process holds whole, as NumPy. On the CPU that is not a copy."""
    import numpy as np

    return np.asarray(array)


def without_key_type(array: Any) -> Any:
    import jax

    return jax.random.key_data(array) if type(array).__name__ == "PRNGKeyArray" else array


def same_bytes(first: Any, second: Any) -> bool:
    """Whether two NumPy arrays are alike bit for bit. It stops at the first chunk that differs."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return all(bytes(a) == bytes(b) for a, b in zip(chunks(first), chunks(second), strict=True))


def reduce_jitted(function: Any) -> Reduction | None:
    """A `jax.jit` function as a new call of `jax.jit`, which any version of JAX understands."""
    arguments = jax_private.jit_arguments(function)
    return (_jitted, arguments) if arguments else None


def _jitted(function: Any, options: dict[str, Any]) -> Any:
    import jax

    return jax.jit(function, **options)


def write_blob(file: IO[bytes], array: Any, write: Callable[[Any], object] | None = None) -> tuple[int, int]:
    """Append an array's bytes in C order, through `write` if given. Returns their offset and size."""
    file.write(bytes(-file.tell() % ALIGNMENT))
    offset = file.tell()
    for chunk in chunks(array):
        (write or file.write)(chunk)
        if getattr(array, "mode", None) in ("r", "r+", "w+"):
            # Let go of a memmap's pages. In mode "c" they may hold the only copy of a change.
            array._mmap.madvise(mmap.MADV_DONTNEED)
    return offset, array.nbytes


def chunks(array: Any) -> Iterator[Any]:
    import numpy as np

    if array.nbytes <= _CHUNK_BYTES or array.size == 1:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from chunks(array[0])
    else:
        rows = max(1, _CHUNK_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), rows):
            yield from chunks(array[start : start + rows])
