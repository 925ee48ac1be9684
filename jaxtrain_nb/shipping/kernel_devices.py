"""Makes JAX arrays in the kernel without taking an accelerator. Stored pickles name these functions."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..compat import jax_private
from . import arrays

_KEPT_ON_CPU = (
    "JAX had not started in this notebook, so it now runs on the CPU here and leaves accelerators to jobs. "
    "To use one in the notebook, restart the kernel and call jax.devices() before the first pull."
)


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
    except ValueError:
        return abstract
