"""Stops a cell between two of its lines, so that another thread can read its variables.

Within a line they may be torn: `step(params)` has donated the old weights, and the new are not assigned.
"""

import signal
import threading
from types import FrameType
from typing import Any

from ..line_tracing import SIGNAL, LineTracer


class CellFreezer:
    """Stops the thread that runs the cell, for good.

    Made on the thread that runs the cell. Signals reach only the main one, so no other can be stopped.
    """

    def __init__(self, namespace: dict[str, Any]) -> None:
        # A function's locals are not kept, but stopping in it is as good as an interrupt there.
        self._tracer = LineTracer(namespace, self._hold)
        self._thread = threading.get_ident()
        self._possible = threading.current_thread() is threading.main_thread()
        self._stopped = threading.Event()
        self._is_wanted = False
        if self._possible:
            signal.signal(SIGNAL, self._arm)

    def note_end(self) -> None:
        if threading.get_ident() == self._thread:
            self._stopped.set()

    def stop(self, patience: float) -> None:
        """For good. A cell that is in a long call stops when that returns, which may be never."""
        # It may be about to meet the error that a quicker rank has met, and should then stop at that.
        if not self._stopped.wait(patience) and self._possible:
            self._is_wanted = True
            signal.pthread_kill(self._thread, SIGNAL)
            self._stopped.wait(patience)

    def _arm(self, _: int, frame: FrameType | None) -> None:
        if self._is_wanted:
            self._tracer.start(frame)

    def _hold(self, _: FrameType) -> None:
        self._stopped.set()
        threading.Event().wait()
