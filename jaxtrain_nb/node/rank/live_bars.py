"""Draws tqdm's bars as outputs that are updated in place, since a notebook cannot move its cursor up."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax

from . import outputs

# The outputs of this cell's bars that have been erased. The next bar takes one over.
_erased: list[str] = []


class _Nowhere(io.TextIOBase):
    encoding = "utf-8"

    def write(self, text: str) -> int:
        return len(text)


def install() -> None:
    """Call this before each cell that is shown as a plain one."""
    _erased.clear()
    with suppress(ImportError):  # No bar can be made then.
        from tqdm.std import tqdm  # type: ignore[import-untyped]

        if isinstance(original := vars(tqdm)["status_printer"], staticmethod):
            tqdm.status_printer = lambda bar, file: _printer(bar, file) or original(file)


def _printer(bar: Any, file: Any) -> Callable[[str], None] | None:
    if not outputs.is_plain or file not in (sys.__stderr__, sys.__stdout__):
        return None
    bar.fp = _Nowhere()
    output: str | None = None

    def draw(line: str) -> None:
        nonlocal output
        if jax.process_index() or not (line or output):
            return
        output = output or (_erased.pop() if _erased else None)
        kind = "update_display_data" if output else "display_data"
        output = output or f"bar-{os.urandom(6).hex()}"
        outputs.publish(kind, {"text/plain": line} if line else {}, {}, output)
        if not line:
            _erased.append(output)
            output = None

    return draw
