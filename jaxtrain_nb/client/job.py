"""The handle on a job."""

import os
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..history import changes, failures, reports, sources
from ..history.journal import Journal, Reader
from ..history.lines import Assembler
from ..history.record import JobRecord
from ..history.state import JobState
from ..options.definitions import checked
from ..protocol import records
from ..protocol.errors import BackendError, JobCancelled, JobFailed
from ..protocol.records import Status
from ..protocol.requests import Cancel, Stacks
from ..protocol.wording import duration_text, name_ranks, plural
from . import resumptions, trackers
from .feed import Feed

if TYPE_CHECKING:
    from .profiles import Profile

_BULK = (
    "output",
    "metrics",
    "usage",
    "display",
    "result",
    "stack",
    "blob",
    "changed",
    "wrote",
    "profiled",
    "incell",
    "submitted",
    "lacks",
    "names",
    "touched",
    "prompt",
)
_STOP_PATIENCE = 120.0
_STACK_PATIENCE = 20.0


class Job:
    """A job, running or finished. Get one from `%%jaxtrain`, `jt.submit`, `jt.attach` or `jt.jobs`.

    Only `result` and `pull` unpickle anything that the job sent.
    """

    def __init__(self, feed: Feed) -> None:
        self.feed = feed

    @property
    def record(self) -> JobRecord:
        return self.feed.journal.record

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def id(self) -> str:
        """Unique, and what the backend calls the job."""
        return self.record.id

    @property
    def storage(self) -> str | None:
        """Where the job's checkpoints go."""
        return self.record.storage

    @property
    def source(self) -> sources.JobSource | None:
        """The text of the cell, the code that it used and its small constants, with secrets masked.

        None if the job was started on another machine, or by a release that kept no source.
        """
        return sources.load(self.feed.journal)

    @property
    def arguments(self) -> dict[str, Any]:
        """The function's arguments, defaults included. What is no short literal is described in text."""
        return self.record.argument_values

    @property
    def status(self) -> Status:
        return self.feed.summary().status

    def state(self) -> JobState:
        """All that the dashboard knows. Its layout is not a stable interface."""
        return self.feed.refresh()

    def wait(self, timeout: float | None = None) -> "Job":
        """Wait until the job has succeeded, and return it. An interrupt only stops the waiting.

        Raises:
            JobFailed: It ran and failed.
            JobCancelled: It was stopped.
            TimeoutError: It is still going after `timeout` seconds, and carries on.
        """
        for state in self.updates(timeout):
            status = state.status
        if not status.finished:
            raise TimeoutError(f"Job {self.name} is still {status} after {duration_text(timeout or 0)}.")
        trackers.catch_up(self.feed)
        resumptions.announce(state)
        if status is Status.CANCELLED:
            reason = f": {state.end_reason}" if state.end_reason else ""
            raise JobCancelled(f"Job {self.name} was cancelled{reason}.")
        if status is Status.FAILED:
            raise JobFailed(f"Job {self.name} failed. {failures.explain(state.failures)}")
        return self

    def updates(self, timeout: float | None = None, attend: bool = True) -> Iterator[JobState]:
        """The state, again and again, until the job has finished or `timeout` has passed.

        With `attend`, a rank that is at a breakpoint gets its prompt meanwhile.
        """
        began = time.monotonic()
        while True:
            state = self.feed.refresh()
            finished = state.status.finished
            yield state
            waited = time.monotonic() - began
            if finished or (timeout is not None and waited >= timeout):
                return
            self.feed.check()
            if attend:
                self.feed.attend()
            # Quick at first, for short jobs; then seldom enough to take nothing from a long one.
            self.feed.wait(min(0.01 + waited / 200, 0.1))

    def result(self, rank: int = 0) -> Any:
        """Wait for the job, and return what a rank returned, with every array whole and on the host."""
        from ..shipping import results

        self._check_rank(rank)
        self.wait()
        try:
            return results.read_result(rank, self.record.nodes, lambda r: self.feed.fetch(r, "result"))
        except results.ResultError as error:
            raise JobFailed(f"The result of job {self.name} cannot be had: {error}") from error.__cause__

    def pull(self, *names: str, rank: int = 0) -> list[str]:
        """Wait for the job to end, in any way, and set in the notebook what its cell assigned or changed.

        Objects change in place, so every name for one sees it. The files that a cluster job wrote are
        copied into the working folder. What cannot come back is named on stderr, and costs nothing else.

        Args:
            *names: Only these variables, or paths from `files`.
            rank: Whose values. If a failure caught rank 0 at work, a rank that has more stands in for it.

        Returns:
            The names of the variables that were set.

        Raises:
            JobFailed: The job kept nothing, or one of `names` cannot come back.
            ValueError: Neither the job nor the notebook has one of `names`.
        """
        from .pulls import pulling

        self._check_rank(rank)
        for name in names:
            if not isinstance(name, str):
                raise TypeError(
                    f'job.pull takes names, as in job.pull("model"), not a {type(name).__name__}.'
                )
        self._finished()
        pulled = pulling.pull(self.feed, names, rank)
        if pulled.rank != rank:
            print(f"The values are rank {pulled.rank}'s, since rank {rank} was cut off.", file=sys.stderr)
        if names and pulled.problems:
            raise JobFailed("\n".join(pulled.problems.values()))
        for problem in [*pulled.cautions, *changes.abridged(list(pulled.problems.values()), 20)]:
            print(problem, file=sys.stderr)
        return pulled.names

    def files(self) -> dict[str, list[int]]:
        """Wait for the job to end, and give each path that it wrote on a cluster, with the ranks that did.

        Paths are relative to the job's working folder. A local job writes straight into the notebook's,
        so it has none to list.
        """
        return {path: sorted(writers) for path, writers in changes.files(self._finished()).items()}

    def logs(self, rank: int | None = None, follow: bool = False) -> Iterator[str]:
        """The lines of stdout and stderr.

        One rank's are exactly as printed, less the newline. With several ranks, each line starts
        with `[rank] `. With `follow`, new lines keep coming until the job ends.
        """
        self._check_rank(rank)
        labelled = rank is None and self.record.nodes > 1
        return (
            f"[{printer}] {line}" if labelled else line for printer, line in self.ranked_lines(rank, follow)
        )

    def ranked_lines(self, rank: int | None, follow: bool) -> Iterator[tuple[int, str]]:
        """The lines of `logs`, each with the rank that printed it."""
        reader, assembler = Reader(self.feed.journal), Assembler()
        for _ in self.updates(None if follow else 0):
            yield from assembler.feed(event for event in reader.read() if rank in (None, event.rank))
        yield from assembler.close()

    def metrics(self, rank: int | None = None) -> list[dict[str, Any]]:
        """Every `jt.report` so far, in time order, as dicts of `rank`, `step`, `time` and the values.

        Steps that were run again after a restart appear once, from the later attempt.
        """
        self._check_rank(rank)
        self.feed.refresh()
        events = [
            event
            for event in Reader(self.feed.journal).read()
            if isinstance(event.data, records.Metrics) and rank in (None, event.rank)
        ]
        state = self.feed.refresh()
        with self.feed.lock:
            rows = [
                {"rank": event.rank, "step": step, "time": when, **values}
                for event, (step, when, values) in reports.standing(events, state)
            ]
        return sorted(rows, key=lambda row: row["time"])

    def export(self, to: str) -> str:
        """Write the metrics so far to a tracker, with the arguments as parameters.

        Points that an earlier export or `--track` wrote there are not written again.

        Args:
            to: `tensorboard:FOLDER`, `mlflow` or `mlflow:URI`. An active MLflow run becomes the parent.

        Returns:
            TensorBoard's folder for this job, or the id of MLflow's run.

        Raises:
            BackendError: The tracker could not be written to.
        """
        return trackers.export(self.feed, trackers.parse(to))

    def rerun(self, **options: Any) -> "Job":
        """Start a new job with this one's code, values and options, and return it at once.

        Args:
            **options: Those of `jt.submit`, in place of this job's. `arg` replaces arguments by literals.
                The values of `env` are never stored, so give them again.

        Raises:
            SubmitError: Nothing was started.
        """
        from . import rerunning

        started: Any = rerunning.rerun(self.feed.journal, checked(options))
        return Job(started) if isinstance(started, Feed) else started

    def archive(self, path: str | os.PathLike[str]) -> Path:
        """Write one file with this job's code, values, options and versions, for `jaxtrain run FILE`.

        The file is code: whoever runs it runs whatever is in it.
        """
        from . import rerunning

        rerunning.write_archive(self.feed.journal, target := Path(path).expanduser())
        return target

    def profile(self, seconds: float = 5) -> "Profile":
        """Trace the running job for that long, and say where each rank's time goes."""
        from . import profiles

        return profiles.take(self.feed, seconds, partial(self.updates, attend=False))

    def events(self) -> list[dict[str, Any]]:
        """What happened and why, oldest first: dicts of `time`, `kind`, `rank`, `attempt` and details."""
        self.feed.refresh()
        return [
            {
                "time": event.time,
                "kind": event.kind,
                "rank": event.rank,
                "attempt": event.attempt,
                **(event.data.data if isinstance(event.data, records.Unknown) else asdict(event.data)),
            }
            for event in Reader(self.feed.journal).read()
            if event.kind not in _BULK
        ]

    def stacks(self) -> dict[int, str]:
        """Each rank's Python stack now, in notebook lines. Empty once the job has finished."""
        state = self.feed.refresh()
        if state.status.finished:
            return {}
        old = [rank.stack for rank in state.ranks]
        self.feed.pipe.send(Stacks())
        for state in self.updates(_STACK_PATIENCE, attend=False):
            new = {r.rank: r.stack.data.text for r in state.ranks if r.stack and r.stack is not old[r.rank]}
            if len(new) == len(old):
                break
        if state.status.finished:
            return new
        return {rank: new.get(rank, "This rank did not answer.") for rank in range(len(old))}

    def cancel(self) -> None:
        """Stop the job and wait until its compute is free. Its logs and metrics stay."""
        state = self.feed.refresh(patience=1)
        if state.status.finished:
            return
        # A source of its own needs no lock, which a poll may hold.
        if not state.failures or self.record.retries:
            self.feed.journal.note(records.Cancelling(), source=f"cancel-{os.urandom(4).hex()}")
        self.feed.pipe.send(Cancel())
        for state in self.updates(_STOP_PATIENCE, attend=False):
            if state.status.finished:
                return
        raise BackendError(
            f"Job {self.name} was told to stop, but has not. {self.feed.problem or ''}".strip()
        )

    def delete(self) -> None:
        """Cancel the job and remove every trace of it, except a `--storage` that was named.

        A session's cells go with it, also those from before a pause.
        """
        if self.feed.journal.exists():
            self.cancel()
            for journal in Journal.all() if self.record.is_session else ():
                if journal.record.session in (self.id, *self.record.resumes):
                    Job(Feed.of(journal)).delete()
            self.feed.remove()

    def _finished(self) -> JobState:
        for _ in self.updates():
            pass
        return self.feed.state

    def _check_rank(self, rank: int | None) -> None:
        if rank is not None and rank not in range(self.record.nodes):
            raise ValueError(
                f"Job {self.name} has {name_ranks(range(self.record.nodes))}, and no rank {rank!r}."
            )

    def __repr__(self) -> str:
        status = self.status if self.feed.journal.exists() else "deleted"
        return f"<Job {self.name}: {status}, {plural(self.record.nodes, 'node')}, {self.record.backend}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Job cannot travel. Put job.result() or job.storage in a variable, and use that")
