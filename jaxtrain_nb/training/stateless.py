"""Tells a function, which a checkpoint need not hold, from something callable that has state."""

import dataclasses
import functools
import types
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from . import leaves, randomness

_DEEPEST = 8


def is_stateless(value: Any) -> bool:
    """Whether it is a function, and leads to no array, model or random generator."""
    if isinstance(value, type | np.ufunc | jax.numpy.ufunc):
        return True
    parts = _parts_of_function(value) if callable(value) else None
    return parts is not None and not _hold_state(parts, 1)


def _parts_of_function(value: Any) -> list[Any] | None:
    """What it closes over or is bound to. None if it is no function."""
    if isinstance(value, types.FunctionType):
        return [*map(cell_contents, value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
    if isinstance(value, types.MethodType | types.BuiltinFunctionType):
        owner = value.__self__
        is_fixed = owner is None or isinstance(owner, type | types.ModuleType) or _is_frozen(owner)
        return [owner] if is_fixed else None
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords] if is_stateless(value.func) else None
    if isinstance(value, jax.custom_jvp | jax.custom_vjp):
        return [value.fun]
    if type(value).__module__.startswith(("jax.", "jaxlib.", "functools", "numpy")):
        return [value.__wrapped__] if hasattr(value, "__wrapped__") else None
    return [value] if _is_frozen(value) else None


def _hold_state(values: Iterable[Any], depth: int) -> bool:
    return depth <= _DEEPEST and any(_holds_state(value, depth) for value in values)


def _holds_state(value: Any, depth: int) -> bool:
    if isinstance(value, jax.Array | np.ndarray) or leaves.is_ref(value) or randomness.is_generator(value):
        return True
    if leaves.is_nnx(value) or leaves.is_keras(value):
        return True
    if isinstance(value, type | types.ModuleType):
        return False
    if isinstance(value, dict):
        return _hold_state(value.values(), depth + 1)
    if isinstance(value, list | tuple):
        return _hold_state(value, depth + 1)
    parts = _parts_of_function(value) if callable(value) and not _is_frozen(value) else None
    return _hold_state(getattr(value, "__dict__", {}).values() if parts is None else parts, depth + 1)


def _is_frozen(value: Any) -> bool:
    """A frozen dataclass; or a module of Flax Linen, which freezes itself."""
    if any(base.__module__ == "flax.linen.module" for base in type(value).__mro__):
        return True
    return dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]


def cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # It has no value yet.
        return None
