"""NumPy and JAX arrays. Large ones stay out of the pickle, and are written from where they lie."""

import contextlib
import hashlib
import pickle
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import IO, TYPE_CHECKING, Any

from ..compat import jax_private, python_private
from . import placements, unpacking
from .recipes import Reduction, Refusal

if TYPE_CHECKING:
    from .packing import Packer

_INLINE_BYTES = 2 << 10
_CHUNK_BYTES = 8 << 20
ALIGNMENT = 64
# A copy from a device may take this long, and a second more for each so many bytes.
_COPY_SECONDS, _SLOWEST_COPY = 60.0, 20e6
# On a worker, the NumPy array that each living JAX array of the bundle was made from, by its `id`.
arrived_as: dict[int, Any] = {}


def is_numpy(obj: Any) -> bool:
    """Whether this is a NumPy array that is nothing but its bytes."""
    np = sys.modules.get("numpy")
    return np is not None and type(obj) in (np.ndarray, np.memmap) and not obj.dtype.hasobject


def is_jax(obj: Any) -> bool:
    # By name, since `isinstance(obj, jax.Array)` is slow and this is asked of every object.
    return type(obj).__name__ in ("ArrayImpl", "PRNGKeyArray") and type(obj).__module__.startswith("jax")


def is_ndarray(obj: Any) -> bool:
    """Whether this is a NumPy array of any kind, such as a masked one."""
    np = sys.modules.get("numpy")
    return np is not None and issubclass(type(obj), np.ndarray)


def is_object_array(obj: Any) -> bool:
    np = sys.modules.get("numpy")
    return np is not None and type(obj) is np.ndarray and obj.dtype == object


def is_ref(obj: Any) -> bool:
    return type(obj).__name__ == "Ref" and type(obj).__module__.startswith("jax")


def form_of(array: Any) -> tuple[Any, ...]:
    """All about an array but its elements, as a tuple of atoms."""
    return str(array.dtype), getattr(array, "weak_type", False), *array.shape


def placement_of(array: Any) -> str:
    """How a JAX array lies on a mesh, which travels with it. Empty if it is on none."""
    sharding = array.sharding
    return f"{sharding.mesh} {sharding.spec}" if hasattr(sharding, "mesh") else ""


def memory_order(array: Any) -> tuple[int, ...] | None:
    """A NumPy array's axes from the slowest to the fastest; or None if its memory has gaps or repeats."""
    if array.flags.c_contiguous:
        return tuple(range(array.ndim))
    order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return order if array.transpose(order).flags.c_contiguous else None


def in_memory_order(array: Any) -> Any:
    order = memory_order(array)
    return array if order is None or array.flags.c_contiguous else array.transpose(order)


def place_of(array: Any) -> tuple[Any, ...]:
    """Two living NumPy arrays have the same place if they are the same bytes of memory."""
    return array.ctypes.data, array.shape, array.strides, array.dtype


def reduce_numpy(packer: "Packer", array: Any) -> Reduction:
    order, stored = memory_order(array), in_memory_order(array)
    data = bytearray(stored.tobytes()) if array.nbytes < _INLINE_BYTES else packer.add_blob(stored)
    if array.dtype.type.__module__ != "numpy":
        packer.note_module(array.dtype.type.__module__)
    return _laid_out_array, (data, array.dtype, array.shape, None if order is None else array.strides)


def _laid_out_array(data: bytearray | int, dtype: Any, shape: tuple[int, ...], strides: Any) -> Any:
    import numpy as np

    buffer = unpacking.current.get().blob(data) if isinstance(data, int) else data
    # Wrapped, or the array would count as a view of the bytes that were read.
    wrapped: Any = pickle.PickleBuffer(buffer) if is_ndarray(buffer) else buffer
    return np.ndarray(shape, dtype, wrapped, strides=strides if all(shape) else None)


def _numpy_array(data: bytearray | int, dtype: Any, shape: tuple[int, ...], transposed: bool) -> Any:
    """Stored results name this."""
    array = _laid_out_array(data, dtype, shape, None)
    return array.T if transposed else array


def reduce_jax(packer: "Packer", array: Any) -> Reduction:
    import jax

    packer.note_module("jax")
    if array.is_deleted():
        raise Refusal("it was deleted, or donated to a jitted function. Use the array that the call returned")
    make: Callable[..., Any]
    if type(array).__name__ == "PRNGKeyArray":
        data = packer.on_host(jax.random.key_data(array), array)
        make, arguments = _key_array, (data, str(jax.random.key_impl(array)))
    else:
        make, arguments = _jax_array, (packer.on_host(array, array), array.weak_type)
    remake = None if packer.to_notebook else placements.remake_of(getattr(array.sharding, "mesh", None))
    if remake is None:
        return make, arguments
    return _array_on_mesh, (*arguments, remake, tuple(array.sharding.spec))


def _array_on_mesh(host: Any, kind: bool | str, remake: Callable[[], Any], spec: tuple[Any, ...]) -> Any:
    """An array that the notebook placed on a mesh. Stored pickles name this function.

    `kind` is the implementation of a key, or else whether the array is weakly typed.
    """
    import jax

    try:
        sharding = jax.NamedSharding(remake(), jax.P(*spec))
    except ValueError as error:
        warnings.warn(f"An array of shape {host.shape} arrives on one device: {error}", stacklevel=1)
        return _key_array(host, kind) if isinstance(kind, str) else _jax_array(host, kind)
    try:
        sharding.shard_shape(host.shape)
    except Exception:  # JAX's releases have different errors for a size that does not divide.
        warnings.warn(
            f"An array of shape {host.shape} cannot be split as {sharding.spec} over the job's mesh "
            f"{dict(sharding.mesh.shape)}, so every device holds all of it.",
            stacklevel=1,
        )
        sharding = jax.NamedSharding(sharding.mesh, jax.P())
    with keeping_width(host.dtype):
        array = jax.make_array_from_callback(host.shape, sharding, host.__getitem__)
        if isinstance(kind, str):
            return jax.random.wrap_key_data(array, impl=kind)
        array = jax_private.weakly_typed(array) if kind else array
    return _noting_origin(array, host) if sharding.is_fully_replicated else array


def _jax_array(host: Any, weak: bool) -> Any:
    if unpacking.current.get().to_notebook:
        return host
    return _noting_origin(on_device(host, weak), host)


def _noting_origin(array: Any, host: Any) -> Any:
    arrived_as[id(array)] = host
    weakref.finalize(array, arrived_as.pop, id(array), None).atexit = False
    return array


def on_device(host: Any, weak: bool) -> Any:
    import jax

    # No device is named, so the array is uncommitted and can join a computation on any mesh.
    with keeping_width(host.dtype):
        if weak and host.ndim == 0 and jax.numpy.result_type(type(host.item())) == host.dtype:
            return jax.numpy.asarray(host.item())
        array = jax.device_put(host)
        return jax_private.weakly_typed(array) if weak else array


def keeping_width(dtype: Any) -> contextlib.AbstractContextManager[Any]:
    """An array that was made with 64 bits keeps them, whatever the setting is here and now."""
    if dtype.itemsize <= (8 if dtype.kind == "c" else 4):
        return contextlib.nullcontext()
    return using_64_bits(True)


def using_64_bits(is_on: bool) -> contextlib.AbstractContextManager[Any]:
    """For this thread alone. Before JAX 0.8, that was experimental."""
    import jax.experimental

    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental
    context: contextlib.AbstractContextManager[Any] = home.enable_x64(is_on)
    return context


def _key_array(data: Any, impl: str) -> Any:
    import jax

    with placements.on_cpu() if unpacking.current.get().to_notebook else contextlib.nullcontext():
        return jax.random.wrap_key_data(jax.numpy.asarray(data), impl=impl)


def new_ref(array: Any) -> Any:
    if unpacking.current.get().to_notebook:
        return array
    import jax

    return jax.new_ref(array)


def to_host(array: Any) -> Any:
    """A JAX array that this process holds whole, as NumPy. On the CPU that is not a copy."""
    import numpy as np

    return np.asarray(array)


def copy_to_host(array: Any) -> Any:
    """As `on_host`, while the devices may be stuck. JAX does not keep this copy on the array.

    Raises:
        TimeoutError: The device does not hand it over.
    """
    import jax

    data = without_key_type(array)
    if data.is_fully_replicated:
        data = data.addressable_data(0)
    shards = [shard.data for shard in data.addressable_shards]
    alias = jax.make_array_from_single_device_arrays(data.shape, data.sharding, shards)
    copy: Future[Any] = Future()

    def work() -> None:
        try:
            copy.set_result(to_host(alias))
        except Exception as error:
            copy.set_exception(error)

    threading.Thread(target=work, name="jaxtrain-copy", daemon=True).start()
    patience = _COPY_SECONDS + data.nbytes / _SLOWEST_COPY
    try:
        return copy.result(patience)
    except TimeoutError:
        raise TimeoutError(f"a device did not hand over a finished array in {patience:.0f} s") from None


class DeviceBlob:
    """A JAX array among a packer's blobs. It is on the host only while it is being written."""

    def __init__(self, array: Any) -> None:
        self.array, self.nbytes = array, array.nbytes


def without_key_type(array: Any) -> Any:
    import jax

    return jax.random.key_data(array) if type(array).__name__ == "PRNGKeyArray" else array


def on_host(array: Any) -> Any:
    """An array that this process holds whole, or a key's data, as NumPy."""
    if not is_jax(array):
        return array
    data = without_key_type(array)
    return to_host(data if data.is_fully_addressable else data.addressable_data(0))


def is_sharded(array: Any) -> bool:
    """Whether this is a JAX array of which other processes hold parts that this one does not."""
    if not is_jax(array) or array.is_deleted() or array.is_fully_addressable:
        return False
    return not (array.is_fully_replicated and array.addressable_shards)


def is_on_host(array: Any) -> bool:
    """Whether a JAX array can be read whole now, with no wait and no copy from a device."""
    if not is_ready(array) or not array.is_fully_replicated or not array.sharding.addressable_devices:
        return False
    return all(device.platform == "cpu" for device in array.sharding.addressable_devices)


def is_ready(array: Any, deadline: float = 0.0) -> bool:
    """Whether a JAX array can be read by then. One that waits for a rank that has failed never can."""
    try:
        while not array.is_deleted():
            if (data := without_key_type(array)).is_ready():
                data.block_until_ready()
                return True
            if time.monotonic() >= deadline:
                break
            time.sleep(0.002)
    except RuntimeError:  # Its computation has failed.
        return False
    return False


def sha256(array: Any) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks(array):
        digest.update(chunk)
    return digest.digest()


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
    if isinstance(array, DeviceBlob):
        array = copy_to_host(array.array)
    file.write(bytes(-file.tell() % ALIGNMENT))
    offset = file.tell()
    for chunk in chunks(array):
        (write or file.write)(chunk)
        release_pages(array)
    return offset, array.nbytes


def release_pages(array: Any) -> None:
    """Let go of a memmap's pages. In mode "c" they may hold the only copy of a change."""
    if getattr(array, "mode", None) in ("r", "r+", "w+"):
        python_private.drop_pages(array)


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
