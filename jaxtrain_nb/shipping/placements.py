"""Devices, meshes and shardings, which name hardware that the other side does not have."""

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .recipes import Reduction, Refusal

# The call that made each of `jt.mesh`'s meshes, so that a job can make it again over its own devices.
remakes: dict[Any, Callable[[], Any]] = {}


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


def is_placement(obj: Any) -> bool:
    """Whether this names the devices of this process."""
    jax = sys.modules.get("jax")
    if jax is None or not (type(obj).__module__ or "").startswith("jax"):
        return False
    if isinstance(obj, jax.sharding.NamedSharding):
        obj = obj.mesh
    return isinstance(obj, jax.Device | jax.sharding.Mesh | jax.sharding.Sharding)


def reduce_placement(obj: Any, homeward: bool) -> Reduction:
    """Going out, a mesh from `jt.mesh` is made again over the job's devices. Coming home, any is abstract."""
    import jax

    mesh = obj.mesh if isinstance(obj, jax.sharding.NamedSharding) else obj
    if not homeward and mesh not in remakes:
        raise Refusal("it names devices of the process that made it")
    if mesh is not obj:
        return jax.sharding.NamedSharding, (mesh, obj.spec)
    if not homeward:
        return operator.call, (remakes[mesh],)
    if isinstance(obj, jax.sharding.Mesh):
        return jax.sharding.AbstractMesh, (obj.axis_sizes, obj.axis_names, obj.axis_types)
    if isinstance(obj, jax.Device):
        return RemoteDevice, (obj.id, obj.process_index, obj.platform, obj.device_kind, repr(obj))
    return str, (repr(obj),)
