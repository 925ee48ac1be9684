"""Makes JAX arrays in the kernel without taking an accelerator. Stored pickles name these functions."""

from collections.abc import Callable
from typing import Any

from . import arrays
from .placements import on_cpu, start_on_cpu


def device_array(host: Any, weak: bool, key_implementation: str | None) -> Any:
    import jax

    with on_cpu():
        array = arrays.on_device(host, weak)
        return jax.random.wrap_key_data(array, impl=key_implementation) if key_implementation else array


def new_ref(array: Any) -> Any:
    import jax

    with on_cpu():
        return jax.new_ref(array)


def remade_mesh(remake: Callable[[], Any], abstract: Any) -> Any:
    """A mesh of `jt.mesh`, over the notebook's devices if its axes fit them."""
    start_on_cpu()
    try:
        return remake()
    except ValueError:  # They do not fit, and the mesh comes without devices.
        return abstract
