"""How ranks choose one coming `jt.save` call: to stop at after a SIGTERM, or to save at by the clock."""

import threading

from .agreement import gather


class StopPoint:
    """Counts this rank's `jt.save` calls, at no cost in communication until one has to be chosen."""

    def __init__(self, channel: str) -> None:
        self._channel = channel
        # Held for the count alone. A save waits for other ranks, and with the lock held it would
        # deadlock with one whose `choose` is waiting for ours.
        self._lock = threading.Lock()
        self._calls = 0
        self._last_call: int | None = None

    @property
    def is_reached(self) -> bool:
        return self._last_call is not None and self._calls >= self._last_call

    def choose(self) -> None:
        """Agree on the first call that no rank has begun. Runs on every rank, in a side thread."""
        with self._lock:
            if self._last_call is None:
                self._last_call = max(gather("stopping", self._calls, channel=self._channel)) + 1

    def count_call(self) -> bool:
        """Count a call, and say whether it is the chosen one."""
        with self._lock:
            self._calls += 1
            return self.is_reached


class Alarm(StopPoint):
    """Chooses a call once some seconds have passed on every rank."""

    def __init__(self, seconds: float, channel: str) -> None:
        super().__init__(channel)
        self.seconds = seconds
        self._timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self._ring)
        self._timer.daemon = True
        self._timer.start()

    def cancel(self) -> None:
        self._timer.cancel()

    def _ring(self) -> None:
        # The ranks meet first, so that no loop waits at the lock for another rank's clock.
        gather("stopping", None, channel=self._channel)
        self.choose()
