"""The handle on a sweep."""

import math
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from ...capture.describing import suggestion, value_of
from ...options.definitions import checked
from ...protocol.errors import BackendError, JobCancelled, JobFailed, JobNotFound, SubmitError
from ...protocol.wording import duration_text, number_text, plural, table
from .. import resumptions, stored_options, trackers
from ..feed import Feed
from ..job import Job
from . import trial_files
from .driving import SweepDriver
from .folder import SweepFolder

_ACTIVE = ("queued", "starting", "running")
_OWN_COLUMNS = ("job", "status", "step", "seconds", "error")


class Sweep:
    """One job for each setting. Get one from `jt.sweep`, `--sweep` or `jt.attach`."""

    def __init__(self, folder: SweepFolder) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        # None stands for a trial whose job has been deleted.
        self._jobs: list[Job | None] = []
        self._ended: dict[int, str] = {}
        self._has_told_of_files = False

    @property
    def name(self) -> str:
        return self._folder.record.name

    @property
    def id(self) -> str:
        return self._folder.record.id

    @property
    def jobs(self) -> list[Job]:
        """The trials that have started, in the grid's order."""
        return [job for job in self._started() if job and job.feed.journal.exists()]

    @property
    def finished(self) -> bool:
        """Whether no trial is running, and none is about to be started."""
        driven = self._driven()  # First, since the driver's last act is to start a trial.
        statuses = self.statuses()
        return not any(status in _ACTIVE or (driven and status == "waiting") for status in statuses)

    def statuses(self) -> list[str]:
        """Each trial's: that of its job, or else waiting, cancelled or deleted."""
        found = []
        for index, job in enumerate(self._started()):
            status = self._ended.get(index, "deleted")
            if job and index not in self._ended:
                with suppress(JobNotFound):  # The trial's job has been deleted.
                    status = job.status.value
                if status not in _ACTIVE:
                    self._ended[index] = status
            found.append(status)
        rest = "cancelled" if self._folder.cancelled else "waiting"
        return found + [rest] * (len(self._folder.record.trials) - len(found))

    def wait(self, timeout: float | None = None) -> "Sweep":
        """Wait until every trial has ended, in any way, and return the sweep. An interrupt stops none.

        Raises:
            JobCancelled: The sweep was cancelled.
            BackendError: Trials are waiting, and nothing will start them until `resume`.
            TimeoutError: It is still going after `timeout` seconds, and carries on.
        """
        if not list(self.updates(timeout))[-1]:
            raise TimeoutError(
                f"Sweep {self.name} has {self.progress()} after {duration_text(timeout or 0)}."
            )
        trackers.catch_up(*(job.feed for job in self.jobs))
        self._announce()
        if self._folder.cancelled:
            raise JobCancelled(f"Sweep {self.name} was cancelled: {self.progress()}.")
        if notices := self.notices():
            raise BackendError(notices[0])
        return self

    def updates(self, timeout: float | None = None) -> Iterator[bool]:
        """`finished`, again and again, until it is true or `timeout` has passed."""
        began = time.monotonic()
        while True:
            finished = self.finished
            yield finished
            waited = time.monotonic() - began
            if finished or (timeout is not None and waited >= timeout):
                return
            for index, job in enumerate(self._jobs):
                if job and index not in self._ended:
                    job.feed.check()
            # The trials need the cores, and the end is not near while some have yet to start.
            time.sleep(
                0.25 if len(self._jobs) < len(self._folder.record.trials) else min(0.05 + waited / 500, 0.5)
            )

    def best(self, metric: str, mode: Literal["min", "max"] = "min") -> Job:
        """Wait for the trials, and give the one that succeeded with the best last value of a metric."""
        if mode not in ("min", "max"):
            raise ValueError(f'mode must be "min" or "max", not {mode!r}.')
        for _ in self.updates():
            pass
        for notice in self.notices():
            print(notice, file=sys.stderr)
        self._announce()
        lasts = {job: _lasts(job) for job in self.jobs if job.status == "succeeded"}
        if not lasts:
            first = next(filter(None, map(_error, self.jobs)), "")
            raise JobFailed(
                f"No trial of sweep {self.name} has succeeded: {self.progress()}. {first}".strip()
            )
        names = sorted({name for last in lasts.values() for name in last})
        if metric not in names:
            known = f"They reported {', '.join(names)}." if names else "Report it with jt.report."
            raise ValueError(
                f"No trial that succeeded reported `{metric}`.{suggestion(metric, names)} {known}"
            )
        values = {
            job: last[metric] for job, last in lasts.items() if not math.isnan(last.get(metric, math.nan))
        }
        if not values:
            raise ValueError(f"Every trial that succeeded ended with NaN for `{metric}`.")
        return (min if mode == "min" else max)(values, key=values.__getitem__)

    def table(self) -> list[dict[str, Any]]:
        """A row for each trial as it is now, for `pandas.DataFrame`.

        The columns are `job`, `status`, the swept arguments, each metric's last value, `step`, `seconds`
        and `error`. A name that is taken gets `arg.` or `metric.` in front.
        """
        record = self._folder.record
        columns = {name: f"arg.{name}" if name in _OWN_COLUMNS else name for name in record.swept}
        statuses, jobs = self.statuses(), self._started()
        rows = []
        for index, (trial, status) in enumerate(zip(record.trials, statuses, strict=True)):
            job = jobs[index] if index < len(jobs) else None
            row: dict[str, Any] = {
                "job": job.name if job else self._folder.trial_name(index),
                "status": status,
            }
            shown = trial["arguments"]
            row |= {
                column: value_of(shown[name]) if name in shown else None for name, column in columns.items()
            }
            ending: dict[str, Any] = dict.fromkeys(("step", "seconds", "error"))
            if job and job.feed.journal.exists():
                summary = job.feed.summary()
                taken = {*row, *ending}
                row |= {f"metric.{n}" if n in taken else n: value for n, value in _lasts(job).items()}
                took = summary.started and (summary.ended or time.time()) - summary.started
                ending = {"step": summary.step, "seconds": took and round(took, 2), "error": _error(job)}
            elif job:
                row["status"] = "deleted"
            rows.append(row | ending)
        return rows

    def copy_files(self, folder: str | os.PathLike[str] | None = None) -> dict[str, Path]:
        """Wait for the trials, and copy the files that each wrote into a subfolder with its name.

        Args:
            folder: By default, one with the sweep's name in the working folder.

        Returns:
            For the name of each trial that wrote any, its subfolder.
        """
        for _ in self.updates():
            pass
        root = Path(os.path.abspath(os.path.expanduser(folder or trial_files.folder_name(self.name))))
        places = {job: root / trial_files.folder_name(job.name) for job in self.jobs}
        return {job.name: place for job, place in places.items() if trial_files.copy(job, place)}

    def cancel(self) -> None:
        """Start no more trials, stop those that run, and wait until their compute is free."""
        if any(status in (*_ACTIVE, "waiting") for status in self.statuses()):
            self._folder.cancel()
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(Job.cancel, self.jobs))

    def delete(self) -> None:
        """Cancel the sweep, and remove it with all its jobs."""
        if self._folder.path.exists():
            self.cancel()
            for job in self.jobs:
                job.delete()
            self._folder.remove()

    def resume(self, **options: Any) -> "Sweep":
        """Have this process start the waiting trials, after the one that did so has gone or given up.

        Args:
            **options: What is never stored, such as `env`, and any that should change, such as `parallel`.
        """
        given = checked(options)
        if self._folder.cancelled:
            raise SubmitError(f"Sweep {self.name} was cancelled, so it has no trials left to start.")
        if self.unstarted():
            record = self._folder.record
            restored = stored_options.restored(f"Sweep {self.name}", record.options, record.withheld, given)
            SweepDriver(self._folder, restored, given).start()
        return self

    def progress(self) -> str:
        """Such as "3 succeeded, 1 failed, 2 running, 6 waiting"."""
        counts = Counter(self.statuses())
        order = ("succeeded", "failed", "cancelled", "deleted", *reversed(_ACTIVE), "waiting")
        return ", ".join(f"{counts[status]} {status}" for status in order if counts[status])

    def notices(self) -> list[str]:
        """Why waiting trials are not being started, if so."""
        if self._folder.cancelled or self._driven() or not (waiting := len(self.unstarted())):
            return []
        why = "The process that was starting its trials has ended."
        with suppress(FileNotFoundError):  # None was refused.
            why = f"The next was refused: {(self._folder.path / 'problem').read_text()}"
        return [
            f"Sweep {self.name} has {plural(waiting, 'trial')} waiting. {why} "
            f"Go on with sweep.resume() or `jaxtrain resume {self.name}`."
        ]

    def unstarted(self) -> list[tuple[str, str, dict[str, str]]]:
        """The name, the status and the arguments, as texts, of each trial that has no job."""
        folder = self._folder
        status, trials = "cancelled" if folder.cancelled else "waiting", folder.record.trials
        indices = range(folder.count_started(), len(trials))
        return [(folder.trial_name(index), status, trials[index]["arguments"]) for index in indices]

    def _announce(self) -> None:
        """Say which trials resumed from another job's checkpoint, and where the trials' files are."""
        # Folding their records takes time, so it is spared where their code cannot restore.
        if "restore" in self._folder.record.source:
            resumptions.announce(*(job.state() for job in self.jobs))
        if not self._has_told_of_files and (example := trial_files.example(self.jobs)):
            self._has_told_of_files = True
            print(
                f"The trials wrote files, such as {example}, each in a folder of its own. "
                f"`jt.attach({self.name!r}).copy_files()` copies them here.",
                file=sys.stderr,
            )

    def _started(self) -> list[Job | None]:
        with self._lock:
            for index in range(len(self._jobs), self._folder.count_started()):
                journal = self._folder.journal(index)
                self._jobs.append(Job(Feed.of(journal)) if journal else None)
            return list(self._jobs)

    def _driven(self) -> bool:
        if self._folder.count_started() == len(self._folder.record.trials):
            return False
        with self._folder.turn(), self._folder.driver() as free:
            return not free

    def __repr__(self) -> str:
        if not self._folder.path.exists():
            return f"<Sweep {self.name}: deleted>"
        rows = self.table()
        names = dict.fromkeys(name for row in rows for name in row)
        heads = [name for name in names if any(row.get(name) is not None for row in rows)]
        heads.sort(key=lambda name: name in _OWN_COLUMNS[2:])
        lines = [table([heads, *([_cell(row.get(name)) for name in heads] for row in rows[:100])])]
        lines += [f"[{len(rows) - 100:,} more rows are in sweep.table()]"] if len(rows) > 100 else []
        return "\n".join([f"Sweep {self.name}: {self.progress()}", *lines, *self.notices()])

    def __reduce__(self) -> Any:
        raise TypeError("a Sweep cannot travel. Put sweep.best(METRIC).arguments in a variable, and use that")


def find(name: str) -> Sweep:
    """By its name or its id. Looking starts no trial."""
    for folder in SweepFolder.all():
        if name in (folder.record.name, folder.record.id):
            return Sweep(folder)
    raise JobNotFound(f"There is no sweep named {name} on this machine.")


def halted() -> list[str]:
    """A notice for each sweep whose waiting trials nothing will start."""
    return [notice for each in SweepFolder.all() if each.bundle.exists() for notice in Sweep(each).notices()]


def forget_empty() -> None:
    """Remove the sweeps that have no job left, and none to start."""
    for folder in SweepFolder.all():
        if not folder.bundle.exists() and not Sweep(folder).jobs:
            folder.remove()


def _lasts(job: Job) -> dict[str, float]:
    """Each metric's last value: the mean over the ranks, as a comparison shows it."""
    summary = job.feed.summary()
    return summary.metrics if summary.means is None else summary.means


def _error(job: Job) -> str | None:
    if job.status != "failed":
        return None
    failures = job.state().failures
    return next((each.first_line for each in failures if each.attempt == failures[-1].attempt), None)


def _cell(value: Any) -> str:
    return "" if value is None else number_text(value) if isinstance(value, float) else str(value)[:120]
