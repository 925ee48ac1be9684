"""Makes JAX arrays in the kernel without taking an accelerator."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

from ...compat import jax_private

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
def on_cpu(wide: bool = False) -> Iterator[None]:
    """Arrays made here are on the CPU but not committed to it. With `wide` they keep 64 bits."""
    import jax

    start_on_cpu()
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(RuntimeError):  # The notebook has started JAX without the CPU.
            stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        if wide:
            home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental
            stack.enter_context(home.enable_x64(True))
        yield
