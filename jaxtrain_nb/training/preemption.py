"""How ranks that are told to stop choose the one `jt.save` call at which all of them do."""

import threading

from .agreement import gather


class StopPoint:
    """Counts this rank's `jt.save` calls, at no cost in communication until a SIGTERM."""

    def __init__(self) -> None:
        # Held for the count alone. A save waits for other ranks, and with the lock held it would
        # deadlock with one whose `choose` is waiting for ours.
        self._lock = threading.Lock()
        self._calls = 0
        self._last_call: int | None = None

    def choose(self) -> None:
        """Agree on the first call that no rank has begun. Runs on every rank, in a side thread."""
        with self._lock:
            if self._last_call is None:
                self._last_call = max(gather("stopping", self._calls, channel="preemption")) + 1

    def count_call(self) -> bool:
        """Count a call, and say whether the ranks stop at it."""
        with self._lock:
            self._calls += 1
            return self._last_call is not None and self._calls >= self._last_call
