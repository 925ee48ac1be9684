"""`breakpoint()` and `--pdb` on a rank: pdb, with its lines coming through the backend's pipe."""

import os
import queue
import sys
import threading
import time
from bdb import BdbQuit
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

from ...protocol import records
from ...protocol.requests import Answer, Attending
from . import connection

# How long a first prompt waits for a sign of somebody: in a job that a cell started, and in any other.
_ATTENDED, _UNATTENDED = 60.0, 5.0
# The notebook says three times as often that it is still there.
_STILL_THERE = 60.0


class Debugger:
    """Opens a prompt at a breakpoint or after an error, and passes the user's lines to it.

    `hear` is called from another thread.

    Attributes:
        attended: Whether a cell is known to be waiting.
    """

    def __init__(self, emit: Callable[[records.Record], None], attended: bool) -> None:
        self._emit, self.attended = emit, attended
        self._heard: queue.SimpleQueue[Answer | Attending] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._number = self._moves = 0
        self._hits: Counter[str] = Counter()
        self._stop = ""
        self._alone = False
        self.is_waiting = False

    def install(self, may_use_pdb: bool) -> None:
        def stop_here(*_: Any, **__: Any) -> None:
            if os.environ.get("PYTHONBREAKPOINT") != "0":
                self._break(sys._getframe(1))

        sys.breakpointhook = stop_here
        if may_use_pdb or "pdb" in sys.modules:
            vars(__import__("pdb"))["set_trace"] = stop_here

    def input(self, prompt: object = "") -> str:
        """The built-in, on a session's rank. All ranks get the same line."""
        self._hits[records.INPUT] += 1
        self._stop, self._moves = f"{records.INPUT}{self._hits[records.INPUT]}", 0
        line = None if self._alone or os.getpid() != self._pid else self._ask(str(prompt))
        self._leave()
        if line is None:
            raise EOFError("Nobody was there to answer input().")
        return line

    def begin_cell(self, attended: bool) -> None:
        self.attended, self._alone = attended, False
        self._hits.clear()

    def hear(self, request: Answer | Attending) -> None:
        if self.is_waiting:
            self._heard.put(request)

    def give_up(self) -> None:
        """Leave the prompt, since the cell has been interrupted."""
        self._alone = True
        self._heard.put(Attending())

    def post_mortem(self, error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, BdbQuit | KeyboardInterrupt) or not traceback or not self._begin("failure"):
            return
        from .console import Console

        Console(self._ask, self._leave).examine(error, traceback)
        self._leave()

    def _break(self, frame: FrameType) -> None:
        if self._begin(f"{Path(frame.f_code.co_filename).name} line {frame.f_lineno}"):
            from .console import Console

            Console(self._ask, self._leave).set_trace(frame)

    def _begin(self, where: str) -> bool:
        self._hits[where] += 1
        self._stop, self._moves = f"{where}#{self._hits[where]}", 0
        return not self._alone and os.getpid() == self._pid

    def _ask(self, text: str) -> str | None:
        """The next line, or None if nobody answers."""
        with self._lock:
            self._number += 1
            self.is_waiting = True
            try:
                self._emit(records.Prompt(self._number, text[-30_000:], self._stop, self._moves))
                return self._wait()
            finally:
                self.is_waiting = False

    def _wait(self) -> str | None:
        deadline = time.monotonic() + (_ATTENDED if self.attended else _UNATTENDED)
        while not self._alone:
            try:
                heard = self._heard.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:  # Nobody has answered, which is dealt with below.
                break
            if isinstance(heard, Answer) and [connection.rank(), self._number] in heard.prompts:
                if heard.line is None:
                    break
                self._moves += heard.shared
                self.attended = True
                return heard.line
            deadline = time.monotonic() + _STILL_THERE
        else:
            return None
        self._alone = True
        if self._stop.startswith(records.INPUT):
            return None
        where = self._stop.partition("#")[0]
        what = (
            "The debugger was not opened" if where == "failure" else f"The breakpoint at {where} was passed"
        )
        self._emit(records.Warning(f"{what}, since nobody was there to answer. To debug, wait for the job."))
        return None

    def _leave(self) -> None:
        self._number += 1
        self._emit(records.Prompt(self._number))
