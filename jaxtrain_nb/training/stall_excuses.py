"""Excusing a save or a restore from stall detection, for as long as it gets on."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .context import JobContext

# How long work may show no progress. Copying a large state off the devices shows none.
QUIET_SECONDS = 10.0
_MOST_QUIET_SECONDS = 120.0
_SLOW_COPY_BYTES_A_SECOND = 100e6
_LOOKS = 5
_log = logging.getLogger(__name__)


@contextmanager
def excused(
    job: JobContext | None, reason: str, size: int, measure: Callable[[], int] = lambda: 0
) -> Iterator[Callable[[], None]]:
    """Mark the rank as busy during the block. Gives a function to call at each piece of progress.

    Args:
        size: The bytes that are to be moved.
        measure: A number that changes while work elsewhere gets on.
    """
    allowed = min(QUIET_SECONDS + size / _SLOW_COPY_BYTES_A_SECOND, _MOST_QUIET_SECONDS)
    over, last = threading.Event(), time.monotonic()

    def progress() -> None:
        nonlocal last
        last = time.monotonic()

    # On a thread of its own, since a frozen file system would stop it too.
    def keep_measuring() -> None:
        before = 0
        while not over.wait(allowed / _LOOKS):
            try:
                now = measure()
            except Exception as error:  # Files come and go while they are counted.
                _log.info("The progress of %s was not measured: %s", reason, error)
                continue
            if now != before:
                before = now
                progress()

    def keep_judging(job: JobContext) -> None:
        while not over.wait(QUIET_SECONDS / _LOOKS):
            job.set_busy(reason if time.monotonic() - last < allowed else None)

    if job is None:
        yield progress
        return
    job.set_busy(reason)
    judge = threading.Thread(target=keep_judging, args=(job,), name="jaxtrain-pause", daemon=True)
    judge.start()
    threading.Thread(target=keep_measuring, name="jaxtrain-pause", daemon=True).start()
    try:
        yield progress
    finally:
        over.set()
        judge.join()
        job.set_busy(None)
