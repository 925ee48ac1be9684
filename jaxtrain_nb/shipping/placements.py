"""Devices, meshes and shardings, which name hardware that the other side does not have.

In the kernel, what comes back is placed on the CPU.
"""

import contextlib
import functools
import importlib.util
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..compat import jax_private
from .recipes import Reduction, Refusal

# For each mesh that can travel, the call that makes it again over the other side's devices.
remakes: dict[Any, Callable[[], Any]] = {}
_KEPT_ON_CPU = (
    "JAX had not started in this notebook, so it now runs on the CPU here and leaves accelerators to jobs. "
    "To use one in the notebook, restart the kernel and call jax.devices() before you fetch a job's values."
)


@dataclass(frozen=True)
class RemoteDevice:
    """What a job's `jax.Device` comes back as."""

    id: int
    process_index: int
    platform: str
    device_kind: str
    text: str

    def __repr__(self) -> str:
        return self.text


def start_on_cpu() -> None:
    """JAX starts all its backends at once, so asking it for the CPU's devices would take the GPU too."""
    import jax

    if jax_private.may_have_started_a_backend():
        return
    chosen = jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", "cpu")
    try:
        jax.devices()
    finally:
        jax.config.update("jax_platforms", chosen)
    if chosen != "cpu" and any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):
        print(_KEPT_ON_CPU, file=sys.stderr)


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """Arrays made here are on the CPU but not committed to it."""
    import jax

    start_on_cpu()
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(RuntimeError):  # The notebook has started JAX without the CPU.
            stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        yield


def is_placement(obj: Any) -> bool:
    """Whether this names the devices of this process."""
    jax = sys.modules.get("jax")
    if jax is None or not (type(obj).__module__ or "").startswith("jax"):
        return False
    if isinstance(obj, jax.sharding.NamedSharding):
        obj = obj.mesh
    return isinstance(obj, jax.Device | jax.sharding.Mesh | jax.sharding.Sharding)


def data_axis(names: Sequence[Any]) -> Any:
    """The axis of a mesh along which batches are split, or None if it has none."""
    for name in "data", "batch":
        if name in names:
            return name
    return names[0] if len(names) == 1 and names[0] != "model" else None


def build_mesh(sizes: dict[Any, int], axis_types: tuple[Any, ...]) -> Any:
    """A mesh over all devices. The last axis varies fastest, which keeps it within a node where it fits."""
    import jax
    import numpy as np

    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    shape = tuple(sizes.values())
    one_slice = len({getattr(device, "slice_index", 0) for device in devices}) == 1
    if devices[0].platform == "tpu" and one_slice:
        from jax.experimental import mesh_utils

        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    else:
        grid = np.array(devices).reshape(shape)
    return jax.sharding.Mesh(grid, tuple(sizes), axis_types=axis_types)


def stretched_mesh(sizes: dict[Any, int], type_names: tuple[str, ...]) -> Any:
    """The other side's mesh, over the devices here. Stored pickles name this function.

    Its data axis, or else its first, takes the devices that the other axes leave.
    """
    import jax

    axis = data_axis(list(sizes)) or next(iter(sizes))
    others = math.prod(size for name, size in sizes.items() if name != axis)
    if jax.device_count() % others:
        raise ValueError(
            f"the mesh {sizes} needs a multiple of {others} devices, but there are {jax.device_count()}. "
            "Change its sizes, or the job's --nodes, --gpu or --devices"
        )
    axis_types = tuple(jax.sharding.AxisType[name] for name in type_names)
    mesh = build_mesh({**sizes, axis: jax.device_count() // others}, axis_types)
    remakes.setdefault(mesh, functools.partial(stretched_mesh, sizes, type_names))
    return mesh


def remake_of(mesh: Any) -> Callable[[], Any] | None:
    """The call that makes this mesh again in a job. Only a mesh over all devices has one."""
    import jax

    if mesh in remakes:
        return remakes[mesh]
    if not isinstance(mesh, jax.sharding.Mesh) or mesh.empty or set(mesh.devices.flat) != set(jax.devices()):
        return None
    return functools.partial(stretched_mesh, dict(mesh.shape), tuple(kind.name for kind in mesh.axis_types))


def reduce_placement(obj: Any, to_notebook: bool) -> Reduction:
    """Going out, a mesh over all devices becomes one over all of the job's. Coming home, any is abstract."""
    import jax

    mesh = obj.mesh if isinstance(obj, jax.sharding.NamedSharding) else obj
    remake = None if to_notebook else remake_of(mesh)
    if not to_notebook and remake is None:
        raise Refusal("it names devices of the process that made it")
    if mesh is not obj:
        return jax.sharding.NamedSharding, (mesh, obj.spec)
    if remake:
        return operator.call, (remake,)
    if isinstance(obj, jax.sharding.Mesh):
        return jax.sharding.AbstractMesh, (obj.axis_sizes, obj.axis_names, obj.axis_types)
    if isinstance(obj, jax.Device):
        return RemoteDevice, (obj.id, obj.process_index, obj.platform, obj.device_kind, repr(obj))
    return str, (repr(obj),)
