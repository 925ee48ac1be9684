"""Keeps a tracker equal to a job's metrics. A ledger in the job's folder says how far each has got.

No tracker can take a point back. If a retry has replaced points that were written, the run is written anew.
"""

import atexit
import hashlib
import re
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from ...history import reports
from ...history.journal import Reader
from ...protocol import records
from ...protocol.errors import BackendError, JaxtrainError, JobNotFound
from ...protocol.events import Event
from ...protocol.files import locked
from ...protocol.masking import without_credentials
from ...protocol.typed import Stored
from ..feed import Feed
from . import names
from .targets import Point, Target

_MODULES = {"tensorboard": "tensorboard_files", "mlflow": "mlflow_runs", "wandb": "wandb_runs"}
_ROWS_AT_ONCE = 5000
# How long the end of a job waits for a tracker that makes no progress.
_PATIENCE = 15.0
# Tries after the job has ended.
_LAST_TRIES = 2
_Rows = list[tuple[Event[records.Metrics], records.Row]]


@dataclass(frozen=True)
class _Ledger(Stored):
    """How much of a job has been written to one tracker.

    Attributes:
        mark: What the tracker needs to go on, as the one item of a list.
        next_seq: For each source, its first record that has not been written.
        highest: For each series and attempt, the highest step that was written.
        names: What the tracker calls each series.
        totals: For each source, the sum of the hashes of the points that were written.
    """

    mark: list[Any] = field(default_factory=list)
    next_seq: dict[str, int] = field(default_factory=dict)
    highest: dict[str, dict[str, int]] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    totals: dict[str, int] = field(default_factory=dict)


class _Exporter:
    def __init__(self, feed: Feed, target: Target) -> None:
        self.feed, self.target = feed, target
        key = hashlib.sha256(str(target).encode(errors="replace")).hexdigest()[:12]
        self._path = feed.journal.folder / f"tracker-{key}.json"
        self._reader = Reader(feed.journal)
        self._unwritten: list[Event[records.Metrics]] = []
        self._run: Any = None
        # How things stood when the tracker was last compared with the metrics.
        self._compared: object = None
        self.progressed = time.monotonic()

    def export(self) -> tuple[str, bool]:
        """Write what is new. Returns where it went, and whether the job had ended."""
        ended = self.feed.refresh().status.finished
        with locked(self._path.with_suffix(".lock")):
            ledger = self._open()
            self._write_news(ledger)
            if self._is_outdated(ledger, ended):
                self._run.discard()
                self._write_news(self._begin())
            if ended:
                state = self.feed.refresh()
                self._run.end(state.status, state.ended)
        return self._run.place, ended

    def _write_news(self, ledger: _Ledger) -> None:
        self._unwritten += [e for e in self._reader.read() if isinstance(e.data, records.Metrics)]
        rows = self._standing([e for e in self._unwritten if e.seq >= ledger.next_seq.get(e.source, 0)])
        self._name_series(rows, ledger)
        points: list[Point] = []
        for number, (event, row) in enumerate(rows, 1):
            points += _new_points(event, row, ledger)
            ledger.next_seq[event.source] = event.next_seq
            if number == len(rows) or (len(points) >= _ROWS_AT_ONCE and rows[number][0] is not event):
                self._run.write(points)
                self._save(ledger)
                points = []
        self._unwritten = []

    def _standing(self, events: list[Event[records.Metrics]]) -> _Rows:
        state = self.feed.refresh()
        with self.feed.lock:
            return list(reports.standing(events, state))

    def _is_outdated(self, ledger: _Ledger, ended: bool) -> bool:
        """This reads the whole journal. So it looks only once a retry has caught up, and at the end."""
        attempt = self.feed.refresh().attempt
        caught_up = {name for name, highest in ledger.highest.items() if str(attempt) in highest}
        moment = attempt, caught_up, ended
        if attempt == 1 or (self._compared and (moment == self._compared or not (caught_up or ended))):
            return False
        events = [
            event
            for event in Reader(self.feed.journal).read()
            if isinstance(event.data, records.Metrics) and event.seq < ledger.next_seq.get(event.source, 0)
        ]
        total = sum(
            _hash(_series(event.rank, name), step, value)
            for event, (step, _, values) in self._standing(events)
            for name, value in values.items()
        )
        if total != sum(ledger.totals.values()):
            return True
        self._compared = moment
        return False

    def _open(self) -> _Ledger:
        ledger = _Ledger.load(self._path) or _Ledger()
        known = self._run is not None and ledger.mark == [self._run.mark]
        if self._run is None:
            module = import_module(f"{__package__}.{_MODULES[self.target.kind]}")
            self._run = module.Run(self.target, self.feed.journal.record)
        if not known and not (ledger.mark and self._run.reopen(ledger.mark[0])):
            return self._begin()
        return ledger

    def _begin(self) -> _Ledger:
        self._reader, self._unwritten = Reader(self.feed.journal), []
        self._run.create()
        self._save(ledger := _Ledger())
        return ledger

    def _name_series(self, rows: _Rows, ledger: _Ledger) -> None:
        """The names are saved before any point is written, so that a second try uses the same."""
        reported = {(event.rank, name) for event, (_, _, values) in rows for name in values}
        wanted = {_series(rank, name): _series(rank, name) if rank else name for rank, name in reported}
        if new := names.assign(wanted, ledger.names, self._run.fit):
            ledger.names.update(new)
            self._save(ledger)

    def _save(self, ledger: _Ledger) -> None:
        replace(ledger, mark=[self._run.mark]).store(self._path)
        self.progressed = time.monotonic()

    def explain(self, error: object) -> str:
        cause = without_credentials(" ".join(str(error).split()))[:400]
        name = self.feed.journal.record.name
        return f"The metrics of job {name} could not be written to {self.target}: {cause}"


def _series(rank: int | None, name: str) -> str:
    """A text that only this series has. Rank 0 may itself report a `rank-1/loss`."""
    return f"rank-{rank or 0}/{name}" if rank or re.match(r"rank-\d+/", name) else name


def _new_points(event: Event[records.Metrics], row: records.Row, ledger: _Ledger) -> list[Point]:
    """Steps that a retry runs again are not written again. Most often their values are the same."""
    step, when, values = row
    points = []
    for name, value in values.items():
        series = _series(event.rank, name)
        highest = ledger.highest.setdefault(series, {})
        if all(step > top for attempt, top in highest.items() if int(attempt) < event.attempt):
            highest[str(event.attempt)] = max(step, highest.get(str(event.attempt), step))
            points.append(Point(ledger.names[series], step, when, float(value)))
            ledger.totals[event.source] = ledger.totals.get(event.source, 0) + _hash(series, step, value)
    return points


def _hash(series: str, step: int, value: float) -> int:
    return int.from_bytes(hashlib.blake2b(ascii((series, step, value)).encode(), digest_size=8).digest())


def export(feed: Feed, target: Target) -> str:
    exporter = _Exporter(feed, target)
    try:
        return exporter.export()[0]
    except JaxtrainError:
        raise
    except Exception as error:  # A tracker lets through the errors of its database or HTTP library.
        raise BackendError(exporter.explain(error)) from None


class _Follower(threading.Thread):
    def __init__(self, exporter: _Exporter) -> None:
        super().__init__(name="jaxtrain-tracker", daemon=True)
        self.exporter, self.hurry = exporter, threading.Event()
        self.warned = False

    def run(self) -> None:
        began, tries_left = time.monotonic(), _LAST_TRIES
        with suppress(JobNotFound):  # The job has been deleted.
            while tries_left:
                try:
                    if self.exporter.export()[1]:
                        break
                except JobNotFound:  # Likewise.
                    break
                except Exception as error:
                    self.warn(error)
                    tries_left -= self.exporter.feed.refresh().status.finished
                self.hurry.wait(min(1 + (time.monotonic() - began) / 30, 10))
        _followers.remove(self)

    def warn(self, cause: object) -> str:
        exporter, journal = self.exporter, self.exporter.feed.journal
        message = (
            f"{exporter.explain(cause).rstrip('.')}. The job is not affected, and "
            f'job.export("{exporter.target}") writes what is missing.'
        )
        if not self.warned:
            self.warned = True
            with suppress(JobNotFound, OSError), journal.lock():  # The caller still gets the message.
                journal.note(records.Warning(message), source="trackers")
        return message


_followers: list[_Follower] = []


def follow(feed: Feed, targets: Sequence[Target]) -> None:
    """Export in the background, until the job has ended."""
    for target in targets:
        _followers.append(follower := _Follower(_Exporter(feed, target)))
        follower.start()


def catch_up(*feeds: Feed) -> None:
    """Wait for the last points of jobs that have ended, unless their tracker has stopped answering."""
    folders: set[Path] = {feed.journal.folder for feed in feeds}
    late = [each for each in list(_followers) if each.exporter.feed.journal.folder in folders]
    for follower in late:
        follower.hurry.set()
    began = time.monotonic()
    for follower in late:
        while follower.is_alive() and not follower.warned:
            follower.join(0.05)
            if time.monotonic() > max(began, follower.exporter.progressed) + _PATIENCE:
                print(follower.warn("it has not answered yet"), file=sys.stderr)


@atexit.register
def _at_exit() -> None:
    feeds = []
    for follower in list(_followers):
        exporter, name = follower.exporter, follower.exporter.feed.journal.record.name
        with suppress(JaxtrainError):  # `job.export` can write the rest later.
            if exporter.feed.refresh(patience=1).status.finished:
                feeds.append(exporter.feed)
            else:
                advice = f"`jaxtrain export {name} {exporter.target}` writes the rest"
                print(
                    f"Job {name} goes on, but its tracking ends with this process. {advice}.", file=sys.stderr
                )
    catch_up(*feeds)
