"""What a job shows: `display()`, figures and a cell's last value. Markup from a job is never shown."""

import ast
import base64
import builtins
import importlib
import importlib.util
import io
import itertools
import logging
import pprint
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from ...protocol import records
from ...protocol.manifest import Manifest
from ...shipping import sources
from .tracebacks import shorten

_log = logging.getLogger(__name__)
_LARGEST = 2_000_000
_LONGEST_TEXT = 4000
_MOST_ITEMS = 200
_emit: Callable[[records.Record], None] | None = None


def install(emit: Callable[[records.Record], None], imports: Iterable[str]) -> None:
    global _emit
    _emit = emit
    vars(builtins)["display"] = display
    sys.meta_path.insert(0, _TextBars())
    if any(name.partition(".")[0] == "IPython" for name in imports):
        for module in ("IPython.core.display_functions", "IPython.display", "IPython"):
            with suppress(ImportError):  # The node has no IPython.
                vars(importlib.import_module(module))["display"] = display


class _TextBars:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "tqdm.notebook":
            return None
        return importlib.util.spec_from_file_location(name, Path(__file__).with_name("text_bars.py"))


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


def show_last_value(value: Any, manifest: Manifest) -> None:
    """Show what the program returned, if it is a cell's last expression and no semicolon follows."""
    if value is None or _emit is None:
        return
    try:
        if not _ends_in_bare_expression(manifest):
            return
        if hasattr(type(value), "savefig") or any(
            hasattr(type(value), f"_repr_{k}_") for k in ("png", "jpeg")
        ):
            display(value)
        else:
            _emit(records.Display("text/plain", as_text(value)))
    except Exception as error:
        _log.warning("jaxtrain: the cell's value could not be shown: %r", error)


def _ends_in_bare_expression(manifest: Manifest) -> bool:
    if manifest["entry"] or not manifest["cell"]:
        return False
    source = sources.Source(manifest["cell"], manifest["sources"][manifest["cell"]])
    if not (body := sources.parse(source).body):
        return False
    last = body[-1]
    line = sources.split_lines(source.text)[(last.end_lineno or 1) - 1]
    return isinstance(last, ast.Expr) and not line.encode()[last.end_col_offset :].lstrip().startswith(b";")


def as_text(value: Any) -> str:
    return shorten(pprint.pformat(_abridged(value, itertools.count()), sort_dicts=False), _LONGEST_TEXT)


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def _abridged(value: Any, taken: Iterator[int]) -> Any:
    """Only so much of a large container is looked at, for the time that its whole text would take."""
    kind = type(value)
    if kind in (str, bytes):
        return _Text(repr(value[: _LONGEST_TEXT + 1]))
    if kind not in (list, tuple, set, dict):
        return _Text(repr(value))
    items: list[Any] = []
    for item in value:
        if next(taken) >= _MOST_ITEMS:
            items.append((_Text("..."), _Text("...")) if kind is dict else _Text("..."))
            break
        items.append((item, _abridged(value[item], taken)) if kind is dict else _abridged(item, taken))
    return kind(items)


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
