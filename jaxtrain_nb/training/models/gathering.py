"""`jt.gather`: arrays that are split over the ranks, whole on each."""

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from . import trees


def gather(x: Any, mask: Any = None) -> Any:
    """Any pytree, with its arrays whole and as NumPy's, on every rank.

    Every rank makes the same call. Typed PRNG keys stay JAX's.

    Args:
        x: A pytree, such as a batch's predictions or a model. A Keras model gives a dict of its weights.
        mask: The mask that `jt.batches(..., remainder="pad")` gave with the batch. The filler rows are
            then dropped from every array but single numbers.

    Example:
        `predictions.append(jt.gather(predict(model, batch), mask))`
    """
    kept = None if mask is None else np.asarray(whole(mask))
    if kept is not None and (kept.ndim != 1 or kept.dtype != bool):
        raise ValueError(
            f"mask must have one bool for each row, as jt.batches gives it, "
            f"but it is {kept.dtype}{list(kept.shape)}."
        )

    def visit(keys: tuple[Any, ...], leaf: Any) -> Any:
        array = whole(leaf)
        if kept is None or not getattr(array, "shape", ()):
            return array
        if len(array) != len(kept):
            raise ValueError(
                f"x{jax.tree_util.keystr(keys)} has {len(array)} rows, but the mask has {len(kept)}. "
                "Gather it in a call of its own, with no mask."
            )
        return array[kept]

    return jax.tree.map_with_path(visit, trees.as_pytree(x))


def whole(array: Any) -> Any:
    """A JAX array as NumPy's. Anything else comes back as it is."""
    if isinstance(array, jax.core.Tracer):
        raise TypeError("jt.gather was called inside jit, grad or scan. Call it on the function's result.")
    if not isinstance(array, jax.Array):
        return array
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(whole(jax.random.key_data(array)), impl=jax.random.key_impl(array))
    if array.is_fully_replicated:
        return np.array(array.addressable_data(0))
    # Read from a replicated copy, since JAX would keep the NumPy array on the original.
    return np.array(replicated(array).addressable_data(0))


def replicated(array: Any) -> Any:
    """A copy of a split array, whole on each of its devices."""
    if not isinstance(array.sharding, NamedSharding):
        from jax.experimental import multihost_utils

        is_local = array.is_fully_addressable
        return jax.device_put(
            np.asarray(array) if is_local else multihost_utils.process_allgather(array, True)
        )
    mesh: Any = array.sharding.mesh
    with jax.set_mesh(mesh):
        return _replicator(mesh)(array)


@functools.lru_cache(maxsize=8)
def _replicator(mesh: Any) -> Any:
    return jax.jit(lambda array: array, out_shardings=NamedSharding(mesh, PartitionSpec()))
