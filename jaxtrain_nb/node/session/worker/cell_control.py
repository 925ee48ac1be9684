"""Holds and stops a running cell, at the leader's word.

Between two statements, the ranks wait for each other at a gate, so that none runs on past another's
error. An interrupt holds each at the top of a loop, until they are all in the same iteration.
"""

import ast
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from ...rank.line_tracing import SIGNAL, LineTracer
from .. import cell_messages
from .devices import Devices
from .lockstep import Lockstep
from .undo import UndoLog

_Definition = ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom


class Halted(BaseException):
    """Ends the cell on a rank whose peer has failed."""


class CellControl:
    """Holds and stops one cell on this rank.

    `obey` and `close` are called from another thread, and the rest from the main one.
    """

    def __init__(
        self,
        cell: str,
        namespace: dict[str, Any],
        has_peers: bool,
        emit: Callable[[cell_messages.AboutCell], None],
    ) -> None:
        self._cell = cell
        self._tracer = LineTracer(namespace, self._on_line)
        self._has_peers = has_peers
        self._emit = emit
        self._lockstep = Lockstep(cell, namespace, emit)
        self.undo = UndoLog(namespace, self._halt, self._before_in_loop)
        self._changed = threading.Condition()
        self._devices: Devices | None = None
        self._gated = has_peers
        self._previous: ast.stmt | None = None
        self._goes = self._least_ticks = 0
        self._holding = self._halting = self._stopping = self._may_go_on = self._running = False
        self._offsets: dict[FrameType, int] = {}
        self.is_closed = False

    @property
    def has_stopped_it(self) -> bool:
        return self._holding or self._halting or self._stopping

    def rewrite(self, statement: ast.stmt) -> ast.stmt:
        return self.undo.rewrite(statement) if self._has_peers else statement

    def run(self, code: Callable[[], Any], devices: Devices) -> Any:
        self._devices = devices
        signal.signal(SIGNAL, self._on_signal)
        try:
            self._running = True
            return code()
        finally:
            self._running = False
            self._tracer.stop()
            self._offsets.clear()

    def before(self, statement: ast.stmt | None) -> None:
        previous, self._previous = self._previous, statement
        if self._may_go_on and not self._running:
            self._wait_after_handler()
        elif self._gated and statement and previous and not isinstance(previous, _Definition):
            with self._changed:
                goes = self._goes
                self._emit(cell_messages.AtGate(self._cell))
                self._changed.wait_for(lambda: self._goes > goes or not self._gated or self.has_stopped_it)
                passed = self._goes > goes and self._gated
            if passed:
                self.undo.clear()
            elif self._halting and self._gated:
                self._halt()
        if self._holding or self._stopping:
            self._stop()
        if self._has_peers:
            self.undo.note(statement)

    def _before_in_loop(self, statement: ast.stmt) -> None:
        self._lockstep.before(statement)
        if self._stopping and self._running:  # The signal may come only after the step has been launched.
            self._stop()

    def _wait_after_handler(self) -> None:
        """The cell has caught its KeyboardInterrupt. It goes on once all ranks have, or is stopped again."""
        assert self._devices
        self._tracer.stop()
        self._offsets.clear()
        if not self._devices.drain(lambda: self._may_go_on, lambda: None):
            return
        with self._changed:
            goes, self._holding, self._stopping = self._goes, False, not self._may_go_on
            self._emit(cell_messages.Handled(self._cell))
            self._changed.wait_for(lambda: self._goes > goes or self._stopping)
            self._may_go_on, self._running = False, True
        if not self._stopping:
            self.undo.clear()

    def obey(self, order: cell_messages.AboutCell) -> None:
        with self._changed:
            match order:
                case cell_messages.Go():
                    self._goes, self._least_ticks = self._goes + 1, order.ticks
                    self._gated &= order.together or self._holding
                case cell_messages.Halt():
                    self._halting, self.undo.limit = True, order.ticks
                case cell_messages.Hold():
                    self._holding = True
                case cell_messages.Stop():
                    self._stopping, self._may_go_on = True, order.may_go_on
            self._lockstep.obey(order)
            self._changed.notify_all()
        if isinstance(order, cell_messages.Hold | cell_messages.Stop):
            self._signal()

    def close(self) -> None:
        """The cell is over for the others, wherever this rank is."""
        self.is_closed = True
        self.obey(cell_messages.Stop(self._cell))

    def _signal(self) -> None:
        if self._running:
            signal.pthread_kill(threading.main_thread().ident or 0, SIGNAL)

    def _halt(self) -> None:
        self._running = False
        raise Halted

    def _stop(self) -> None:
        self._running = False
        raise Halted if self._halting else KeyboardInterrupt

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        if not self._running or frame is None:
            return
        if self._stopping and frame.f_code.co_name == "emit":  # Half a message would spoil the rest.
            threading.Timer(0.01, self._signal).start()
        elif self._stopping:
            self._stop()
        elif self._holding and not self._offsets:
            self._tracer.start(frame)
            self._offsets = {each: each.f_lasti for each in self._tracer.frames}

    def _on_line(self, frame: FrameType) -> None:
        went_back, self._offsets[frame] = frame.f_lasti <= self._offsets[frame], frame.f_lasti
        if went_back and self.undo.ticks >= self._least_ticks:
            self._hold(frame)

    def _hold(self, frame: FrameType) -> None:
        assert self._devices
        if self._devices.drain(
            lambda: not self._stopping, lambda: self._emit(cell_messages.Draining(self._cell)), 0.02
        ):
            with self._changed:
                goes, place = self._goes, f"{frame.f_code.co_filename}:{frame.f_lineno}"
                self._emit(cell_messages.Held(self._cell, place, self.undo.ticks))
                self._changed.wait_for(lambda: self._goes > goes or self._stopping)
        if self._stopping:
            self._stop()
