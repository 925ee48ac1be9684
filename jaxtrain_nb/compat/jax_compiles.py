"""JAX's private names for seeing what is being compiled. Importing this does not import JAX."""

import sys
import traceback
from dataclasses import dataclass
from types import FrameType
from typing import Any

from . import report_missing

EVENT = "/jax/core/compile/backend_compile_duration"


@dataclass(frozen=True)
class JitCall:
    """A call of a jitted function. `static` has the positions and the names of its static arguments."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    static: tuple[int | str, ...]
    frame: FrameType


def call_being_compiled() -> JitCall | None:
    """Call it from a listener to `EVENT`. None if the program is not one of `jax.jit`."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "cache_miss" and frame.f_globals.get("__name__") == "jax._src.pjit":
            try:
                known = frame.f_locals
                static = (*known["jit_info"].static_argnums, *known["jit_info"].static_argnames)
                return JitCall(known["fun"], known["args"], known["kwargs"], static, frame)
            except (KeyError, AttributeError):
                report_missing("the variables of jax._src.pjit's cache_miss", "recompiling goes unnoticed")
    return None
