"""IPython on a rank, for its magics, `!commands`, help and rich output.

It does not run the cells, since a session must be able to hold and undo each of their statements.
Only a program that uses IPython imports this.
"""

import builtins
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
from IPython.core import magic_arguments
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

from ...training.agreement import gather
from . import outputs

# IPython repeats a timed statement until that takes this long.
_TIMEIT_SECONDS = 0.2


class _Publisher(DisplayPublisher):
    def publish(self, data: Any, metadata: Any = None, *_: Any, **how: Any) -> None:  # type: ignore[override]
        kind = "update_display_data" if how.get("update") else "display_data"
        outputs.publish(kind, data, metadata or {}, (how.get("transient") or {}).get("display_id"))

    def clear_output(self, wait: bool = False) -> None:
        outputs.clear(wait)


class RankShell(InteractiveShell):
    """An IPython shell whose variables are those of `__main__`, and whose output goes into records."""

    # By this name, libraries such as pandas tell a notebook from a terminal.
    kernel = None

    @classmethod
    def start(cls, main: ModuleType, folder: Path) -> "RankShell":
        config = Config()
        config.HistoryManager.enabled = False
        folder.mkdir(exist_ok=True)
        own: dict[str, Any] = {name: vars(main)[name] for name in ("_", "__", "___") if name in vars(main)}
        shell: RankShell = cls.instance(
            config=config, user_module=main, ipython_dir=str(folder), display_pub_class=_Publisher
        )
        vars(main).update(own)
        shell.set_hook("show_in_pager", lambda _, data, *__, **___: print(_text_of(data)))
        shell.formatters["image/png"].for_type_by_name("matplotlib.figure", "Figure", outputs.figure_as_png)
        shell._timeit = shell.find_cell_magic("timeit")
        shell.register_magic_function(shell._timeit_alike, "line_cell", "timeit")
        vars(builtins).update(get_ipython=shell.get_ipython, __shell__=shell)
        if (pandas := sys.modules.get("pandas")) and pandas.get_option("display.max_columns") == 0:
            pandas.set_option("display.max_columns", 20)  # It was imported before this, as in a terminal.
        return shell

    _timeit: Callable[..., Any]

    @property
    def formatters(self) -> Any:
        assert self.display_formatter
        return self.display_formatter.formatters

    def init_virtualenv(self) -> None:
        """The worker's `sys.path` is as it should be."""

    def init_user_ns(self) -> None:
        """IPython's other names, such as `Out`, would count as the session's variables."""
        self.user_ns["_dh"] = self.user_ns_hidden["_dh"] = [Path.cwd()]

    def enable_gui(self, gui: str | None = None) -> None:
        """A rank has no windows."""

    def system(self, command: str) -> None:  # type: ignore[override]
        self.user_ns["_exit_code"] = subprocess.run(self.var_expand(command, depth=1), shell=True).returncode

    def showtraceback(self, *_: Any, **__: Any) -> None:
        """As when a `_repr_html_` fails."""
        sys.__excepthook__(*sys.exc_info())  # type: ignore[arg-type]

    def capture_cell(self, line: str) -> None:
        """`%%capture`, for the rest of the cell."""
        asked = magic_arguments.parse_argstring(self.find_cell_magic("capture"), line)
        capturing = capture_output(not asked.no_stdout, not asked.no_stderr, not asked.no_display)
        captured = outputs.until_end.enter_context(capturing)
        if asked.output:
            self.user_ns[asked.output] = captured

    def _timeit_alike(self, line: str, cell: str | None = None) -> Any:
        """`%timeit`, with as many calls on every rank, since they may hold collectives."""
        magics: Any = self._timeit.__self__  # type: ignore[attr-defined]
        options, code = magics.parse_options(
            line, "n:r:tcp:qov:", posix=False, strict=False, preserve_non_opts=True
        )
        if "n" not in options:
            loops = 1
            while max(gather("%timeit", self._seconds_for(loops, code, cell))) < _TIMEIT_SECONDS:
                loops *= 10
            line = f"-n {loops} {line}"
        return self._timeit(f"-q {line}" if jax.process_index() else line, cell)

    def _seconds_for(self, loops: int, code: str, cell: str | None) -> float:
        return float(self._timeit(f"-q -o -r 1 -n {loops} {code}", cell).best * loops)


def _text_of(page: Any) -> str:
    return str(page["text/plain"] if isinstance(page, dict) else page)
