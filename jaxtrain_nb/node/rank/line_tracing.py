"""Gets control between two lines of a cell that is already running, and only when that is asked for."""

import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

# Brings a request to the main thread. By default it is ignored. Slurm also sends it, to every process,
# ahead of a job's time limit, so a handler must do nothing unless it was asked to.
SIGNAL = signal.SIGURG


class LineTracer:
    """Calls `on_line` before each line of the code whose globals are `namespace`.

    Attributes:
        frames: Those that are traced. A function that is called later is not.
    """

    def __init__(self, namespace: dict[str, Any], on_line: Callable[[FrameType], None]) -> None:
        self._namespace, self._on_line = namespace, on_line
        self._displaced: Any = None
        self.frames: list[FrameType] = []

    def start(self, frame: FrameType | None) -> None:
        """Trace `frame` and its callers. Call this in a handler of `SIGNAL`."""
        while frame:
            if frame.f_globals is self._namespace:
                self.frames.append(frame)
                frame.f_trace = self._trace
            frame = frame.f_back
        if self.frames:
            self._displaced = sys.gettrace()
            sys.settrace(lambda *_: None)

    def stop(self) -> None:
        """Give a debugger or a coverage tool its place back."""
        if self.frames:
            sys.settrace(self._displaced)
            self.frames.clear()

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "line" and self.frames:
            self._on_line(frame)
        return self._trace
