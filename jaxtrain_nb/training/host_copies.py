"""Takes a state's arrays off the devices, so that the loop can go on while they are written."""

from typing import Any, NamedTuple

import jax
import numpy as np

from . import leaves
from .manifests import Leaf

# Up to this size, an array that is replicated over the ranks is not taken to be the same on all.
_COMPARED_BYTES = 1 << 20


class _Shards(NamedTuple):
    """This rank's parts of an array, each with its device."""

    shape: tuple[int, ...]
    sharding: Any
    parts: list[tuple[Any, np.ndarray]]


def storable(entries: list[Leaf], values: list[Any]) -> dict[str, Any]:
    """By `Leaf.array`: a JAX array for Orbax to take from the devices, or an unchanging NumPy array."""
    arrays, to_copy = {}, []
    for entry, leaf in zip(entries, values, strict=True):
        if entry.array is None:
            continue
        if isinstance(leaf, jax.ShapeDtypeStruct | jax.core.Tracer):
            raise TypeError(
                f"{leaves.label(entry.path)} has a shape but no values. Call jt.save outside jit, on real "
                "arrays."
            )
        array = jax.random.key_data(leaf) if entry.kind == "key" else leaf
        if not isinstance(array, jax.Array):
            array = np.array(array)
        elif _is_held_by_each_rank(array):
            array = array if array.is_fully_addressable else array.addressable_data(0)
            array.copy_to_host_async()
            to_copy.append(entry.array)
        arrays[entry.array] = array
    return arrays | {name: np.asarray(arrays[name]) for name in to_copy}


def _is_held_by_each_rank(array: jax.Array) -> bool:
    if array.is_fully_addressable:
        return jax.process_count() > 1 or array.is_fully_replicated
    return array.is_fully_replicated and array.nbytes <= _COMPARED_BYTES


def of(arrays: dict[str, Any]) -> dict[str, Any] | None:
    """The result of `storable` with no JAX array in it, or None if Orbax has to take some now.

    On CPUs, a NumPy view of a shard costs nothing, and JAX does not reuse its memory. Another
    thread may have 64-bit types turned off, so it could not rebuild those.
    """
    split = {name: array for name, array in arrays.items() if isinstance(array, jax.Array)}
    for array in split.values():
        device = array.addressable_shards[0].device if array.addressable_shards else None
        if device is None or device.platform != "cpu" or array.dtype.itemsize > 4:
            return None
        if array.sharding.memory_kind != device.default_memory().kind:
            return None
    return arrays | {
        name: _Shards(
            array.shape,
            array.sharding,
            [(shard.device, np.asarray(shard.data)) for shard in array.addressable_shards],
        )
        for name, array in split.items()
    }


def rebuilt(copies: dict[str, Any]) -> dict[str, Any]:
    """What `of` was given."""
    return {name: _rebuilt(copy) if isinstance(copy, _Shards) else copy for name, copy in copies.items()}


def _rebuilt(shards: _Shards) -> jax.Array:
    parts = [jax.device_put(part, device) for device, part in shards.parts]
    return jax.make_array_from_single_device_arrays(shards.shape, shards.sharding, parts)
