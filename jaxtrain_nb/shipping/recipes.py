"""Stand-ins that let a reducer say what the loading side should do, and in which order."""

from collections.abc import Callable
from typing import Any

Reduction = tuple[Any, ...]


class Call:
    """Unpickles as `function(*args)`. Packed twice, it is still called once."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.reduction = (function, args)

    def __reduce__(self) -> Reduction:
        return self.reduction


class Later:
    """Unpickles as the list that `decide` returns when the pickler gets this far."""

    def __init__(self, decide: Callable[[], list[Any]]) -> None:
        self._decide = decide

    def __reduce__(self) -> Reduction:
        return list, (self._decide(),)


class Refusal(Exception):
    """A value must not be sent. The message says why, and what to do."""


def is_plain(value: Any, depth: int = 3) -> bool:
    """Whether a value is small built-in data, which cannot lead back to a class."""
    kind = type(value)
    if kind in (str, bytes):
        return len(value) <= 1024
    if kind in (tuple, list, set, frozenset, dict):
        if depth == 0 or len(value) > 64:
            return False
        return all(
            is_plain(item, depth - 1) for item in ((*value, *value.values()) if kind is dict else value)
        )
    return value is None or kind in (bool, int, float, complex)
