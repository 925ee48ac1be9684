"""Checks of the arguments that users give to the training helpers."""

import functools
import operator
from datetime import timedelta
from typing import Any

from ..protocol.durations import duration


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


@functools.lru_cache(maxsize=16)
def seconds(name: str, value: str | timedelta) -> float:
    """A duration with its unit. A bare number in text could as well mean steps."""
    try:
        if isinstance(value, timedelta) or value.strip().lower().endswith(("d", "h", "m", "s")):
            return duration(value)
    except ValueError:  # Explained below.
        pass
    raise ValueError(f'{name} must be a whole number, or a duration such as "10m", but it is {value!r}.')
