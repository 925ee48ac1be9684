"""Device meshes: making one, and finding the one that the user means."""

import functools
import math
import operator
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ..compat import jax_private
from ..shipping import placements

_last: Mesh | None = None


def mesh(**axes: int) -> Mesh:
    """A mesh over the devices of every process.

    The axes are automatic, so plain `jax.jit` code needs no sharding annotations. The last axis
    varies fastest, which keeps it within a node where it fits.

    Args:
        **axes: Each axis's size, in order. One may be -1, for all the devices that are left.
            With none, there is one axis named `data`.

    Example:
        `jt.mesh(data=-1, model=2)`
    """
    global _last
    sizes = _sizes(axes or {"data": -1}, jax.device_count())
    _last = _build(sizes)
    placements.remakes[_last] = functools.partial(mesh, **axes)
    return _last


def current_mesh() -> Mesh:
    """The active mesh, else the last that `mesh` made, else one `data` axis over all devices."""
    for candidate in (*jax_private.active_meshes(), _last):
        if isinstance(candidate, Mesh) and not candidate.empty:
            return candidate
    return _over_all(jax.devices()[0])


@functools.lru_cache(maxsize=1)
def _over_all(first_device: object) -> Mesh:
    """Kept, since `jt.shard` asks at every step. A backend that is started again has other devices."""
    return _build({"data": jax.device_count()})


def _sizes(axes: dict[str, int], devices: int) -> dict[str, int]:
    call = "jt.mesh(" + ", ".join(f"{name}={size!r}" for name, size in axes.items()) + ")"
    for name, size in axes.items():
        if isinstance(size, bool) or not isinstance(size, int | np.integer) or size == 0 or size < -1:
            raise ValueError(f"{call}: {name} must be a positive whole number, or -1 for the rest.")
    sizes = {name: operator.index(size) for name, size in axes.items()}
    inferred = [name for name, size in sizes.items() if size == -1]
    if len(inferred) > 1:
        raise ValueError(f"{call}: only one axis can be -1. Give the others a size.")
    known = math.prod(size for size in sizes.values() if size != -1)
    available = f"there are {devices} ({jax.process_count()} process(es) x {jax.local_device_count()})"
    if inferred and devices % known:
        raise ValueError(
            f"{call} needs a multiple of {known} devices, but {available}. "
            "Change the sizes, or the job's --nodes, --gpu or --devices."
        )
    if inferred:
        sizes[inferred[0]] = devices // known
    elif known != devices:
        raise ValueError(
            f"{call} covers {known} device(s), but {available}. Let one axis take the rest, as in "
            "data=-1, or change the job's --nodes, --gpu or --devices."
        )
    return sizes


def _build(sizes: dict[str, int]) -> Mesh:
    built: Mesh = placements.build_mesh(sizes, (AxisType.Auto,) * len(sizes))
    return built


def data_axis(mesh: Mesh, caller: str) -> str:
    """The axis along which `caller` splits its arrays."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, such as jt.mesh() makes, not {mesh!r}.")
    axis: str | None = placements.data_axis(mesh.axis_names)
    if axis is None:
        raise ValueError(
            f"{caller} splits arrays along a mesh axis named 'data' or 'batch', but the mesh has "
            f"{dict(mesh.shape)}. Rename an axis, or add data=1 to give every device the whole batch."
        )
    return axis


def is_global(value: Any) -> bool:
    """Whether this is an array whose devices are on several processes."""
    is_array = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return is_array and not value.is_fully_addressable


def constrain(array: Any, sharding: NamedSharding) -> Any:
    """Lay out an array that is being traced, on a mesh with axes of either type."""
    types = dict(zip(sharding.mesh.axis_names, sharding.mesh.axis_types, strict=True))
    explicit = {name for name, kind in types.items() if kind == AxisType.Explicit}
    if explicit:
        array = jax.sharding.reshard(array, _along(sharding, explicit))
    if len(explicit) < len(types):
        array = jax.lax.with_sharding_constraint(array, _along(sharding, types.keys() - explicit))
    return array


def axes_in(entry: Any) -> tuple[str, ...]:
    """The mesh axes that one entry of a `PartitionSpec` names."""
    if entry is None:
        return ()
    return tuple(entry) if isinstance(entry, tuple | list) else (entry,)


def _along(sharding: NamedSharding, axes: set[str]) -> NamedSharding:
    kept = [tuple(axis for axis in axes_in(entry) if axis in axes) or None for entry in sharding.spec]
    return NamedSharding(sharding.mesh, PartitionSpec(*kept))
