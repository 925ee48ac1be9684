"""Which rows of a global batch this process holds, and how they reach its devices."""

import functools
import sys
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..meshes import data_axis, is_global
from .conversion import for_device, named_leaves


class BatchLayout:
    """A batch's layout on a mesh: split along `data`, repeated along every other axis.

    Attributes:
        ranks: The processes that have a device in the mesh.
        rows: This process's positions in the global batch, ascending.
        span: The same, as a slice if they are adjacent.
        exclusive: Whether the processes hold equal shares with no row in common.
    """

    def __init__(self, mesh: Mesh, batch_size: int, caller: str = "jt.batches") -> None:
        axis = data_axis(mesh, caller)
        parts = mesh.shape[axis]
        if batch_size % parts:
            raise ValueError(
                f"batch_size is {batch_size}, which does not divide among the {parts} devices along the "
                f"mesh's {axis!r} axis. It is the global size: use {nearest_multiples(batch_size, parts)}."
            )
        self.batch_size = batch_size
        self._sharding = NamedSharding(mesh, PartitionSpec(axis))
        size = batch_size // parts
        indices: Any = self._sharding.devices_indices_map((batch_size,))
        starts = {device: index[0].start or 0 for device, index in indices.items()}
        held: dict[int, set[int]] = {}
        for device, start in starts.items():
            held.setdefault(device.process_index, set()).add(start)
        if jax.process_index() not in held:
            raise ValueError(f"Rank {jax.process_index()} has no device in the mesh given to {caller}.")
        mine = sorted(held[jax.process_index()])
        self.ranks = sorted(held)
        if len(held) > 1 and "keras" in sys.modules:
            _let_device_put_pass_global_arrays()
        self.exclusive = all(len(theirs) * len(held) == parts for theirs in held.values())
        self.rows = np.concatenate([np.arange(start, start + size) for start in mine])
        low, high = mine[0], mine[-1] + size
        self.span = slice(low, high) if high - low == len(self.rows) else self.rows
        self._pieces = {start: slice(i * size, (i + 1) * size) for i, start in enumerate(mine)}

    def assemble(self, local: Any) -> Any:
        """Global arrays from a pytree of this process's `rows`. Involves no other process."""
        return jax.tree.map(self.assemble_leaf, local)

    def assemble_leaf(self, local: np.ndarray) -> jax.Array:
        def piece(index: Any) -> np.ndarray:
            return local[self._pieces[index[0].start or 0]]

        return jax.make_array_from_callback((self.batch_size, *local.shape[1:]), self._sharding, piece)


def ready_for_device(share: Any) -> Any:
    """A pytree of NumPy arrays in the types that JAX gives them."""
    named, structure = named_leaves("data", share)
    return structure.unflatten([for_device(name, leaf) for name, leaf in named.items()])


@functools.cache
def _let_device_put_pass_global_arrays() -> None:
    """Keras calls `jax.device_put(array)` on every batch.

    JAX documents that as leaving an array where it is, but raises if it is on several processes.
    """
    own = jax.device_put

    @functools.wraps(own)
    def device_put(x: Any, *args: Any, **kwargs: Any) -> Any:
        return x if is_global(x) and not args and not kwargs else own(x, *args, **kwargs)

    jax.device_put = device_put


def nearest_multiples(number: int, of: int) -> str:
    below = number // of * of
    return f"{below} or {below + of}" if below else str(of)
