"""The jobs on record, for a process that is asked about them for days. It reads only what has changed."""

import logging
import os
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path

from ..history.glance import glance
from ..history.job_files import Summary
from ..history.journal import Journal
from ..options.config import home
from ..protocol.errors import JaxtrainError, JobNotFound
from . import listing
from .feed import Feed
from .job import Job

_log = logging.getLogger(__name__)
# Some file systems keep times to the second, so a folder that changed this lately may change unseen.
_COARSEST_CLOCK = 2.0
_PATIENCE = 0.3


class Catalog:
    """A cache of the jobs on record, and of their rows in the list."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._handles: weakref.WeakValueDictionary[str, Job] = weakref.WeakValueDictionary()
        self._journals: dict[str, Journal] = {}
        self._rows: dict[str, listing.Row] = {}
        self._unfinished: dict[str, Job] = {}
        self._askers: dict[str, threading.Thread] = {}
        self._scanned: tuple[Path, float] | None = None

    def job(self, job_id: str) -> Job:
        """The one handle that all views of the job share, so that its records are folded once."""
        job = self._handles.get(job_id)
        if job is None:
            journal = Journal.with_id(job_id)
            if journal is None:
                raise JobNotFound(f"No job with the id {job_id} is on record here.")
            job = self.adopt(Job(Feed.of(journal)))
        return job

    def adopt(self, job: Job) -> Job:
        return self._handles.setdefault(job.id, job)

    def rows(self) -> list[listing.Row]:
        """As `listing.rows`, in no order. A slow backend or a long history holds up only its own row."""
        with self._lock:
            self._scan()
            asked = [self._ask(job) for job in list(self._unfinished.values())]
        deadline = time.monotonic() + _PATIENCE
        for thread in filter(None, asked):
            thread.join(max(deadline - time.monotonic(), 0))
        with self._lock:
            return list(filter(listing.is_shown, self._rows.values()))

    def _scan(self) -> None:
        folder, changed = home() / "jobs", 0.0
        with suppress(FileNotFoundError):  # There are no jobs yet.
            changed = folder.stat().st_mtime
        if self._scanned == (folder, changed):
            return
        self._scanned = (folder, changed) if abs(time.time() - changed) > _COARSEST_CLOCK else None
        present = set(Journal.folders())
        for path, journal in list(self._journals.items()):
            if path not in present or not os.path.exists(f"{path}/{journal.record.id}.lock"):
                for each in (self._rows, self._unfinished, self._askers):
                    each.pop(journal.record.id, None)
                del self._journals[path]
        for path in present - self._journals.keys():
            try:
                if opened := Journal.open(Path(path)):
                    self._add(opened)
                    self._journals[path] = opened
            except JaxtrainError as error:
                _log.info("A job is left out of the list: %s", error)

    def _add(self, journal: Journal) -> None:
        job = Job(Feed.of(journal))
        if Summary.of(journal):
            self._rows[job.id] = listing.row(job)
        else:
            unknown: listing.Row = {"started": None, "step": None, "metrics": {}, "problem": None}
            self._rows[job.id] = {**listing.facts(job), **unknown, **glance(journal)}
            self._unfinished[job.id] = self.adopt(job)

    def _ask(self, job: Job) -> threading.Thread | None:
        """None while the last question is unanswered."""
        if job.id in self._askers and self._askers[job.id].is_alive():
            return None
        thread = threading.Thread(target=self._update, args=(job,), name="jaxtrain-listing", daemon=True)
        self._askers[job.id] = thread
        thread.start()
        return thread

    def _update(self, job: Job) -> None:
        try:
            row = listing.row(job)
        except JobNotFound:  # It was deleted, and the next scan drops its row.
            return
        except Exception as error:  # No one job may spoil the list.
            row = listing.unreadable(job, error)
        with self._lock:
            if job.id in self._rows:
                self._rows[job.id] = row
            if row["ended"] is not None:
                self._unfinished.pop(job.id, None)
                self._askers.pop(job.id, None)
