"""What a program shows: `display()`, figures and a cell's last value.

IPython formats them if the program uses it. Otherwise they are bitmaps or text.
"""

import ast
import base64
import builtins
import importlib.util
import itertools
import logging
import pprint
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...protocol import records
from ...protocol.errors import SetupError
from ...protocol.manifest import Manifest
from ...shipping import sources
from . import outputs
from .tracebacks import shorten

if TYPE_CHECKING:
    from .shell import RankShell

_log = logging.getLogger(__name__)
_LONGEST_TEXT = 4000
_MOST_ITEMS = 200
_shell: "RankShell | None" = None
_last_values: list[Any] = ["", "", ""]


def install(emit: Callable[[records.Record], None]) -> None:
    from . import timing

    outputs.emit = emit
    vars(builtins).update(display=display, __timing__=timing)
    sys.meta_path.insert(0, _TextBars())


def shell(folder: Path) -> "RankShell":
    """IPython's, which is started if need be. It keeps its files in `folder`."""
    from .shell import RankShell

    global _shell
    _shell = _shell or RankShell.start(sys.modules["__main__"], folder)
    return _shell


@contextmanager
def showing(manifest: Manifest, folder: Path) -> Iterator["RankShell | None"]:
    """Run the program in this, and show its value there."""
    if use := manifest.get("ipython"):
        try:
            shell(folder)
        except ImportError as error:
            if use != "wanted":
                raise SetupError(f"cannot import IPython ({error}). Add `--pip ipython`") from None
    outputs.is_plain = use == "plain"
    if outputs.is_plain:
        from . import live_bars

        live_bars.install()
        sys.displayhook = _show_as_result
    with outputs.until_end, outputs.until_value:
        yield _shell


class _TextBars:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "tqdm.notebook":
            return None
        return importlib.util.spec_from_file_location(name, Path(__file__).with_name("text_bars.py"))


def display(*objects: Any, **options: Any) -> Any:
    """Show images and figures under the cell. Without IPython, anything else is printed."""
    if _shell:
        return importlib.import_module("IPython.display").display(*objects, **options)
    for each in objects:
        if outputs.emit and (found := _bitmap(each)):
            outputs.publish("display_data", dict([found]), {}, None)
        else:
            print(each if isinstance(each, str) else repr(each))
    return None


def show_figures() -> None:
    """Show and close the open figures, as the end of a cell does."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for number in pyplot.get_fignums():
            display(pyplot.figure(number))
            pyplot.close(number)


def show_last_value(value: Any, manifest: Manifest, rank: int) -> None:
    """Show what the program returned, if it is a cell's last expression and no semicolon follows."""
    outputs.until_value.close()
    if value is None or outputs.emit is None:
        return
    try:
        if not _ends_in_bare_expression(manifest):
            return
        if outputs.is_plain:
            _remember(value)
        if rank:
            return
        if outputs.is_plain:
            sys.displayhook(value)  # `%%capture` replaces it.
        elif hasattr(type(value), "savefig") or any(
            hasattr(type(value), f"_repr_{k}_") for k in ("png", "jpeg")
        ):
            display(value)
        else:
            outputs.emit(records.Display("text/plain", as_text(value)))
    except Exception as error:
        _log.warning("jaxtrain: the cell's value could not be shown: %r", error)


def _remember(value: Any) -> None:
    """As `_`, unless the user has assigned that."""
    variables, names = vars(sys.modules["__main__"]), ("_", "__", "___")
    are_ours = all(variables.get(name, last) is last for name, last in zip(names, _last_values, strict=True))
    _last_values[:] = [value, *_last_values[:2]]
    if are_ours and _shell:
        _shell.push(dict(zip(names, _last_values, strict=True)), interactive=False)


def _show_as_result(value: Any) -> None:
    assert _shell and _shell.display_formatter
    data, metadata = _shell.display_formatter.format(value)
    if data:
        outputs.publish("execute_result", data, metadata, None)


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
        return "image/png", outputs.figure_as_png(value)
    for kind in ("png", "jpeg"):
        data = getattr(value, f"_repr_{kind}_", lambda: None)()
        if data := data[0] if isinstance(data, tuple) else data:
            return f"image/{kind}", base64.b64decode(data) if isinstance(data, str) else bytes(data)
    return None
