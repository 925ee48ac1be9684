"""Asks a backend for a job's news, from one thread, however many wait for it."""

import logging
import signal
import threading
import time
from collections.abc import Callable

from ..protocol.errors import BackendError, JaxtrainError, JobNotFound

_log = logging.getLogger(__name__)
# A backend that has failed every request for this long is reported to whoever is waiting.
_OUTAGE = 600.0
# Between two polls that nobody has asked for.
_PACE = 1.0


class Follower:
    """Polls one job's backend when asked to, and by itself once it follows the job.

    Args:
        job: Its id, which names the thread.
        read: Makes one poll.
        absorb: Takes in what a poll that nobody waits for has brought. Returns whether more can come.

    Attributes:
        problem: Why the last poll failed. It is tried again, ever more seldom.
    """

    def __init__(self, job: str, read: Callable[[], None], absorb: Callable[[], bool]) -> None:
        self._job, self._read, self._absorb = job, read, absorb
        self.problem: JaxtrainError | None = None
        self._failing_since = self._retry_at = 0.0
        self._changed = threading.Condition()
        self._asked = self._answered = 0
        self._is_following = self._is_running = self._has_succeeded = False
        self._crash: Exception | None = None

    @property
    def in_outage(self) -> bool:
        return self.problem is not None and time.monotonic() - self._failing_since > _OUTAGE

    def follow(self) -> None:
        """Keep polling until the job has ended."""
        with self._changed:
            if not self._is_following:
                self._is_following = True
                self._ask()

    def poll(self, patience: float | None) -> None:
        """Wait for a poll in the follower's thread, where an interrupt cannot lose what has been fetched.

        `patience` bounds the wait once the backend has answered at all.
        """
        with self._changed:
            number = self._ask()
            self._changed.wait_for(
                lambda: self._answered >= number, patience if self._has_succeeded else None
            )
            crash, self._crash = self._crash, None
        if crash:
            raise crash

    def poll_here(self) -> None:
        """For a quick `read`. An interrupt waits for it, since one in mid-read could leave a lock held."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            self._poll()
            return
        interrupts: list[int] = []
        try:
            signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
            self._poll()
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupts:
            raise KeyboardInterrupt

    def _ask(self) -> int:
        self._asked += 1
        self._changed.notify_all()
        if not self._is_running:
            threading.Thread(target=self._run, name=f"jaxtrain-follower-{self._job}", daemon=True).start()
            self._is_running = True
        return self._asked

    def _run(self) -> None:
        while True:
            with self._changed:
                is_asked = self._changed.wait_for(lambda: self._asked > self._answered, _PACE)
                number = self._asked
                if not (is_asked or self._is_following):
                    self._is_running = False
                    return
            try:
                if is_asked:
                    self._poll()
                else:
                    self._poll_unasked()
            except Exception as error:
                self._crash, self._is_following = error, False
            with self._changed:
                self._answered = number
                self._changed.notify_all()

    def _poll_unasked(self) -> None:
        try:
            if self._absorb():
                self._poll()
            self._is_following = self._absorb()
        except JaxtrainError as error:
            _log.info("A job is no longer followed: %s", error)
            self._is_following = False

    def _poll(self) -> None:
        if time.monotonic() < self._retry_at:
            return
        try:
            self._read()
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
            self.problem, self._has_succeeded = None, True
