"""Devices, meshes and shardings, which name hardware that the other side does not have.

In the kernel, what comes back is placed on the CPU.
"""

import contextlib
import importlib.util
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..compat import jax_private
from .recipes import Reduction, Refusal

# The call that made each of `jt.mesh`'s meshes, so that a job can make it again over its own devices.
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


def reduce_placement(obj: Any, to_notebook: bool) -> Reduction:
    """Going out, a mesh from `jt.mesh` is made again over the job's devices. Coming home, any is abstract."""
    import jax

    mesh = obj.mesh if isinstance(obj, jax.sharding.NamedSharding) else obj
    if not to_notebook and mesh not in remakes:
        raise Refusal("it names devices of the process that made it")
    if mesh is not obj:
        return jax.sharding.NamedSharding, (mesh, obj.spec)
    if not to_notebook:
        return operator.call, (remakes[mesh],)
    if isinstance(obj, jax.sharding.Mesh):
        return jax.sharding.AbstractMesh, (obj.axis_sizes, obj.axis_names, obj.axis_types)
    if isinstance(obj, jax.Device):
        return RemoteDevice, (obj.id, obj.process_index, obj.platform, obj.device_kind, repr(obj))
    return str, (repr(obj),)
