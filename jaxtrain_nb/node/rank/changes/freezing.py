"""Stops a cell between two of its lines, so that another thread can read its variables.

Within a line they may be torn: `step(params)` has donated the old weights, and the new are not assigned.
"""

import signal
import sys
import threading
from types import FrameType
from typing import Any

# By default it is ignored. Slurm also sends it, to every process, ahead of a job's time limit.
_SIGNAL = signal.SIGURG


class Freezer:
    """Stops the thread that runs the cell, for good.

    Made on the thread that runs the cell. Signals reach only the main one, so no other can be stopped.
    """

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace, self._thread = namespace, threading.get_ident()
        self._possible = threading.current_thread() is threading.main_thread()
        self._stopped = threading.Event()
        self._is_wanted = False
        if self._possible:
            signal.signal(_SIGNAL, self._arm)

    def note_end(self) -> None:
        if threading.get_ident() == self._thread:
            self._stopped.set()

    def stop(self, patience: float) -> None:
        """For good. A cell that is in a long call stops when that returns, which may be never."""
        # It may be about to meet the error that a quicker rank has met, and should then stop at that.
        if not self._stopped.wait(patience) and self._possible:
            self._is_wanted = True
            signal.pthread_kill(self._thread, _SIGNAL)
            self._stopped.wait(patience)

    def _arm(self, _: int, frame: FrameType | None) -> None:
        if not self._is_wanted:
            return
        sys.settrace(lambda *_: None)
        while frame:
            # A function's locals are not kept, but stopping in it is as good as an interrupt there.
            if frame.f_globals is self._namespace:
                frame.f_trace = self._hold
            frame = frame.f_back

    def _hold(self, _: FrameType, event: str, __: Any) -> Any:
        if event == "line":
            self._stopped.set()
            threading.Event().wait()
        return self._hold
