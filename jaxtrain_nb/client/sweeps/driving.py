"""Starts a sweep's waiting trials as places come free, from a thread of the user's own process."""

import atexit
import logging
import sys
import threading
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace

from ...backends import open_backend
from ...options.definitions import Options
from ...protocol.errors import JaxtrainError, JobNotFound, SubmitError
from ...protocol.wording import plural
from .. import submission, trackers
from ..feed import Feed
from . import capacity
from .folder import SweepFolder

_log = logging.getLogger(__name__)
# After a trial is refused. Its like would all be refused too, so in the end they are left waiting.
_PAUSES = (1, 2, 5, 15)


class SweepDriver:
    """Starts the trials of one sweep.

    `given` are the options that the user wrote.
    """

    def __init__(self, folder: SweepFolder, options: Options, given: Collection[str] = ()) -> None:
        self._folder = folder
        self._options = options
        self._given = given
        record = folder.record
        size = sum(item.size_bytes for item in record.inventory)
        self._places = capacity.places(options, open_backend(options), len(record.trials), size)
        self._trackers = trackers.prepare(options.track)
        self._running: dict[int, Feed] = {}
        self._last_start = time.monotonic()

    def start(self) -> None:
        """What keeps the first trial from starting is raised here."""
        with ExitStack() as stack:
            with self._folder.turn():
                if not stack.enter_context(self._folder.driver()):
                    raise SubmitError(f"Sweep {self._folder.record.name} is going on already.")
            (self._folder.path / "problem").unlink(missing_ok=True)
            self._adopt()
            self._start_one()
            threading.Thread(
                target=self._drive, args=(stack.pop_all(),), name="jaxtrain-sweep", daemon=True
            ).start()
        if self._options.notify:
            submission.watch_in_background(self._folder.record.id, self._options.notify)

    def _adopt(self) -> None:
        """Trials that an earlier driver started keep their places until they end."""
        folder = self._folder
        started = folder.count_started()
        if journal := folder.journal(started):  # It was killed just as it had started this one.
            self._note_start(started, journal.record.name)
        feeds = [Feed.of(each) for index in range(started + 1) if (each := folder.journal(index))]
        for feed in feeds:
            trackers.follow(feed, self._trackers)
        self._running = {-1 - n: feed for n, feed in enumerate(feeds) if not _has_ended(feed)}

    def _drive(self, lock: ExitStack) -> None:
        atexit.register(self._say_goodbye)
        pauses = iter(_PAUSES)
        with lock, suppress(JobNotFound):  # The sweep has been deleted.
            while self._waiting():
                try:
                    if self._start_one():
                        pauses = iter(_PAUSES)
                    else:
                        time.sleep(min(0.025 + (time.monotonic() - self._last_start) / 200, 0.5))
                except Exception as error:
                    _log.info("A trial was not started", exc_info=True)
                    if not (pause := next(pauses, None)):
                        (self._folder.path / "problem").write_text(str(error), errors="replace")
                        break
                    time.sleep(pause)
        atexit.unregister(self._say_goodbye)

    def _waiting(self) -> int:
        return 0 if self._folder.cancelled else len(self._folder.record.trials) - self._folder.count_started()

    def _start_one(self) -> bool:
        folder, options = self._folder, self._options
        self._running = {place: feed for place, feed in self._running.items() if not _has_ended(feed)}
        if len(self._running) >= len(self._places):
            return False
        place = next(place for place in range(len(self._places)) if place not in self._running)
        with folder.turn():
            if not self._waiting():
                return False
            index = folder.count_started()
            # In one folder, each trial would resume from another's checkpoints.
            storage = options.storage and f"{options.storage.rstrip('/')}/{folder.record.id}/{index + 1}"
            env = {**options.env, **self._places[place]}
            own = replace(
                options, name=folder.trial_name(index), storage=storage, env=env, track=(), notify=None
            )
            feed = submission.start(folder.capture(index), own, self._given)
            self._note_start(index, feed.journal.record.name)
        trackers.follow(feed, self._trackers)
        self._running[place], self._last_start = feed, time.monotonic()
        return True

    def _note_start(self, index: int, name: str) -> None:
        self._folder.note_start(index, name)
        if not self._waiting():
            self._folder.drop_bundle()

    def _say_goodbye(self) -> None:
        with suppress(JaxtrainError):  # The sweep has been deleted.
            if waiting := self._waiting():
                name = self._folder.record.name
                print(
                    f"Sweep {name} has {plural(waiting, 'trial')} waiting, and this process is ending. "
                    f"`jaxtrain resume {name}` goes on with it.",
                    file=sys.stderr,
                )


def _has_ended(feed: Feed) -> bool:
    try:
        return feed.refresh().status.finished
    except JobNotFound:  # A deleted trial frees its place.
        return True
