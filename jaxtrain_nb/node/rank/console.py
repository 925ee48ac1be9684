"""pdb for one rank of several. What is typed there must never start a collective, or wait for ever."""

import gc
import io
import pdb
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from types import FrameType, TracebackType
from typing import Any

import jax

from .checks import alone
from .tracebacks import is_ours, is_users_file

_PATIENCE = 10.0
_LOOKS = ("p", "pp", "a", "args", "display", "whatis")


class Console(pdb.Pdb):
    """The debugger's command line on one rank.

    `ask` shows text, and gives the next line, or None for nobody. `leave` hears that the code goes on.
    """

    def __init__(self, ask: Callable[[str], str | None], leave: Callable[[], None]) -> None:
        self._printed = io.StringIO()
        super().__init__(stdin=self, stdout=self._printed, nosigint=True, readrc=False)  # type: ignore[arg-type]
        self.prompt, self.use_rawinput = "", False
        self._ask, self._leave = ask, leave

    def examine(self, error: BaseException, frames: TracebackType) -> None:
        self.reset()
        self.message("".join(traceback.format_exception_only(error)).rstrip())
        self.interaction(None, frames)

    def readline(self) -> str:
        text = self._printed.getvalue()
        self._printed.seek(0)
        self._printed.truncate()
        line = self._ask(text)
        if line is None:
            self.clear_all_breaks()
        return f"{'continue' if line is None else line}\n"

    def error(self, msg: str) -> None:
        """Of an exception, pdb shows the last line, which for JAX's is a note about tracebacks."""
        raised = sys.exc_info()[1]
        super().error(f"{type(raised).__name__}: {raised}" if getattr(raised, "__notes__", None) else msg)

    def emptyline(self) -> bool:
        return False

    def get_stack(self, frame: FrameType | None, frames: TracebackType | None) -> Any:
        """Without our own frames, and at the innermost one of the user's."""
        stack = [
            each for each in super().get_stack(frame, frames)[0] if not is_ours(each[0].f_code.co_filename)
        ]
        theirs = [index for index, each in enumerate(stack) if is_users_file(each[0].f_code.co_filename)]
        stack = stack or super().get_stack(frame, frames)[0]
        return stack, theirs[-1] if theirs and frame is None else len(stack) - 1

    def canonic(self, filename: str) -> str:
        return filename if filename.startswith("Cell ") else super().canonic(filename)

    def stop_here(self, frame: FrameType) -> bool:
        if any(getattr(each, "__code__", None) is frame.f_code for each in gc.callbacks):
            return False  # JAX has one, and it may run between any two lines.
        return not is_ours(frame.f_code.co_filename) and super().stop_here(frame)

    def set_continue(self) -> None:
        super().set_continue()
        self._leave()

    def set_quit(self) -> None:
        super().set_quit()
        self._leave()

    def onecmd(self, line: str) -> bool:
        word = self.parseline(line)[0]
        if word in ("debug", "interact", "run", "restart", "commands"):
            self.error(f"`{word}` does not work on a rank")
        elif word and word not in _LOOKS and hasattr(self, f"do_{word}") and not _assigns(line, word):
            return super().onecmd(line)
        else:
            self._look(f"!{line}" if word and _assigns(line, word) else line)
        return False

    def _look(self, line: str) -> None:
        def work() -> None:
            with alone.on_this_thread(), jax.default_device(jax.local_devices()[0]):
                pdb.Pdb.onecmd(self, line)

        streams = sys.stdin, sys.displayhook
        thread = threading.Thread(target=work, name="jaxtrain-debugger", daemon=True)
        with redirect_stdout(self._printed), redirect_stderr(self._printed):
            thread.start()
            thread.join(_PATIENCE)
        if thread.is_alive():
            sys.stdin, sys.displayhook = streams
            self.error(f"No answer after {_PATIENCE:g} s. The value may be waiting for another rank.")


def _assigns(line: str, word: str) -> bool:
    """As in `n = 3`, where pdb would see its command."""
    return line.lstrip()[len(word) :].lstrip().startswith(("=", ".", "["))
