"""Asks a backend for a job's news: one request at a time in a process, however many handles the job has."""

import signal
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path

from ..history.journal import Journal
from ..protocol.errors import BackendError, JaxtrainError, JobNotFound

# A backend that has failed every request for this long is reported to whoever is waiting.
_OUTAGE = 600.0

_pollers: "weakref.WeakValueDictionary[Path, Poller]" = weakref.WeakValueDictionary()
_lock = threading.Lock()


class Poller:
    """Polls one job's backend for all of its handles in this process.

    Attributes:
        problem: Why the last poll failed. It is tried again, ever more seldom.
        followed: Whether a thread keeps polling in the background.
    """

    def __init__(self) -> None:
        self.problem: JaxtrainError | None = None
        self.followed = self._has_answered = False
        self._failing_since = self._retry_at = 0.0
        self._thread: threading.Thread | None = None
        self._crash: Exception | None = None

    @staticmethod
    def of(journal: Journal) -> "Poller":
        with _lock:
            return _pollers.setdefault(journal.folder / journal.record.id, Poller())

    @property
    def in_outage(self) -> bool:
        return self.problem is not None and time.monotonic() - self._failing_since > _OUTAGE

    def poll(self, read: Callable[[], None]) -> None:
        if time.monotonic() < self._retry_at:
            return
        try:
            read()
        except JobNotFound:  # The reader of the journal says so.
            return
        except (JaxtrainError, OSError) as error:
            now = time.monotonic()
            self._failing_since = self._failing_since if self.problem else now
            self._retry_at = now + min(0.5 + (now - self._failing_since) / 4, 10)
            unstored = BackendError(
                f"Its records cannot be stored: {error}. JAXTRAIN_HOME chooses their folder."
            )
            self.problem = error if isinstance(error, JaxtrainError) else unstored
        else:
            self.problem, self._has_answered = None, True

    def poll_here(self, read: Callable[[], None]) -> None:
        """For a quick `read`. An interrupt waits for it, since one in mid-read could leave a lock held."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            self.poll(read)
            return
        interrupts: list[int] = []
        try:
            signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
            self.poll(read)
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupts:
            raise KeyboardInterrupt

    def poll_aside(self, read: Callable[[], None], patience: float | None) -> None:
        """In another thread, where an interrupt cannot lose what has been fetched.

        `patience` bounds the wait once the backend has answered at all.
        """

        def work() -> None:
            try:
                self.poll(read)
            except Exception as error:
                self._crash = error
            finally:
                done.set()

        with _lock:
            if not (self._thread and self._thread.is_alive()):
                self._done = done = threading.Event()
                self._thread = threading.Thread(target=work, name="jaxtrain-poll", daemon=True)
                self._thread.start()
            done = self._done
        done.wait(patience if self._has_answered else None)
        crash, self._crash = self._crash, None
        if crash:
            raise crash
