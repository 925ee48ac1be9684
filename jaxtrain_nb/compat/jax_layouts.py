"""JAX's private names for choosing how a program's results lie. Importing this does not import JAX."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from . import find, report_missing

UNSTEADY = "a step may move the arrays of jt.shard_model, and then compiles twice"
_HOME = "jax._src.interpreters.pxla"


@dataclass(frozen=True, eq=False)
class Slot:
    """An argument or a result of a program. `path` is such as `params['w']`, and may be empty."""

    path: str
    shape: tuple[int, ...]
    dtype: Any
    sharding: Any


def choose_result_shardings(
    choose: Callable[[list[Slot], list[Slot]], list[Any]],
) -> Callable[[], None] | None:
    """`choose(arguments, results)` gives a sharding or None for each result of a program being compiled.

    It is heeded where the program leaves the choice to XLA. Returns the call that removes the hook.
    """
    lower = find(f"{_HOME}:lower_sharding_computation", UNSTEADY)
    if lower is None:
        return None
    signature = inspect.signature(lower)

    @functools.wraps(lower)
    def lower_with_choices(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        try:
            program, given = call.args[0], call.arguments["out_shardings"]
            names = program.jaxpr.debug_info
            arguments = _slots(names.arg_names, program.in_avals, call.arguments["in_shardings"])
            results = _slots(names.result_paths, program.out_avals, given)
            is_one_operation = len(program.eqns) <= 1 and not any(
                each.params.get("jaxpr") for each in program.eqns
            )
        except (AttributeError, KeyError, TypeError, ValueError):
            report_missing(f"the parameters of {_HOME}.lower_sharding_computation", UNSTEADY)
            return lower(*args, **kwargs)
        if is_one_operation:  # Such as `w.T` outside `jit`, which is no step.
            return lower(*args, **kwargs)
        call.arguments["out_shardings"] = tuple(
            chosen if chosen is not None and _is_open(own, chosen) else own
            for own, chosen in zip(given, choose(arguments, results), strict=True)
        )
        return lower(*call.args, **call.kwargs)

    vars(sys.modules[_HOME])["lower_sharding_computation"] = lower_with_choices
    return functools.partial(setattr, sys.modules[_HOME], "lower_sharding_computation", lower)


def _is_open(own: Any, chosen: Any) -> bool:
    """Along an explicit axis, the sharding is a part of the result's type."""
    import jax

    return (
        type(own).__name__ == "UnspecifiedValue"
        and jax.sharding.AxisType.Explicit not in chosen.mesh.axis_types
    )


def _slots(paths: Sequence[str] | None, types: Sequence[Any], shardings: Sequence[Any]) -> list[Slot]:
    if not isinstance(paths, Sequence) or len(paths) != len(types):
        paths = [""] * len(types)
    return [
        Slot(path or "", getattr(kind, "shape", ()), getattr(kind, "dtype", None), sharding)
        for path, kind, sharding in zip(paths, types, shardings, strict=True)
    ]
