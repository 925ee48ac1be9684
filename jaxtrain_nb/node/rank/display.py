"""`display()` and matplotlib figures inside a job. Only bitmaps travel: markup from a job is never shown."""

import base64
import builtins
import importlib
import io
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ...protocol import records

_LARGEST = 2_000_000
_emit: Callable[[records.Record], None] | None = None


def install(emit: Callable[[records.Record], None], imports: Iterable[str]) -> None:
    global _emit
    _emit = emit
    vars(builtins)["display"] = display
    if any(name.partition(".")[0] == "IPython" for name in imports):
        for module in ("IPython.core.display_functions", "IPython.display", "IPython"):
            with suppress(ImportError):
                vars(importlib.import_module(module))["display"] = display


def display(*objects: Any, **ignored: Any) -> None:
    """Show images and figures under the cell; print anything else."""
    for each in objects:
        found = _bitmap(each)
        if found is None or _emit is None:
            print(each if isinstance(each, str) else repr(each))
        elif len(found[1]) > _LARGEST:
            _emit(records.Warning(f"An image over {_LARGEST // 10**6} MB was not shown. Make it smaller."))
        else:
            _emit(records.Display(found[0], base64.b64encode(found[1]).decode()))


def show_figures() -> None:
    """Show and close the open figures, as the end of a cell does."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for number in pyplot.get_fignums():
            display(pyplot.figure(number))


def _bitmap(value: Any) -> tuple[str, bytes] | None:
    if isinstance(value, type):
        return None
    if hasattr(value, "savefig"):
        buffer = io.BytesIO()
        value.savefig(buffer, format="png", bbox_inches="tight")
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(getattr(value, "figure", value))
        return "image/png", buffer.getvalue()
    for kind in ("png", "jpeg"):
        data = getattr(value, f"_repr_{kind}_", lambda: None)()
        if data := data[0] if isinstance(data, tuple) else data:
            return f"image/{kind}", base64.b64decode(data) if isinstance(data, str) else bytes(data)
    return None
