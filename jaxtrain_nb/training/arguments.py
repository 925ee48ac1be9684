"""Checks of the arguments that users give to the training helpers."""

import operator
from typing import Any


def whole_number(name: str, value: Any, minimum: int) -> int:
    """`value`, which may be a NumPy or JAX integer, as an `int` of at least `minimum`."""
    try:
        number = operator.index(value)
    except TypeError:
        found = repr(value) if isinstance(value, float | str | None) else f"a {type(value).__name__}"
        raise TypeError(f"{name} must be a whole number, but it is {found}.") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but it is {number}.")
    return number
