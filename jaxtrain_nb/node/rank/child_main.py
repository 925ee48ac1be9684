"""The `__main__` of a process that a job starts with `spawn` or `forkserver`. The cell's names go into it."""

from typing import Any as _Any

from . import children as _children

_children.become_spawned()


def __getattr__(name: str) -> _Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return _children.unavailable(name, "it is not a plain function or class")
