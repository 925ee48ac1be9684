"""The pure fold from a job's records to what people see.

Records may arrive repeated and in any order: each source's are applied once, in sequence, and the
outcome does not depend on how the sources interleave. Memory is bounded however long the job runs.
"""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

from ..protocol import records
from ..protocol.events import Event
from ..protocol.records import Status
from .alignment import Alignment
from .failures import FailureGroup, group, reconciled
from .lines import Line, Tail, gap_notice
from .record import JobRecord
from .series import Series

MOST_METRICS = 64
MOST_DISPLAYS = 12
_RATE_WINDOW = 40
_KEPT = ("failure", "warning", "note", "inherited", "display")


@dataclass
class RankState:
    """One rank in its latest attempt.

    `phase` is one of pending, installing, waiting, connecting, loading, running, done, failed and
    stopped. `blobs` are the files that it has left to be fetched, by name. `steps` has the last
    step of each kind of report, and `step` is the one of them that measures progress.
    """

    rank: int
    log: Tail
    attempt: int = 1
    phase: str = "pending"
    host: str = ""
    pid: int | None = None
    devices: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    step: int | None = None
    steps: dict[str, int] = field(default_factory=dict)
    usage: records.Usage = field(default_factory=records.Usage)
    stack: Event[records.Stack] | None = None
    ended: Event[records.Ended] | None = None
    blobs: dict[str, records.Blob] = field(default_factory=dict)
    changed: records.Changed | None = None
    left_behind: dict[str, records.LeftBehind] = field(default_factory=dict)
    wrote: list[records.Wrote] = field(default_factory=list)
    pace: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=_RATE_WINDOW))


class JobState:
    """A job as its records so far describe it. `version` grows with every change, `reports` with metrics."""

    def __init__(self, record: JobRecord) -> None:
        self.record = record
        self.version = self.reports = 0
        lines = max(20, 4000 // record.nodes)
        self.ranks = [RankState(rank, Tail(rank, lines)) for rank in range(record.nodes)]
        self.total_steps: int | None = None
        self.started: float | None = None
        self._capacity = min(512, max(32, 8192 // record.nodes))
        self._series: dict[str, dict[int, dict[int, Series]]] = {}
        self._first_steps: dict[tuple[int, int, str | None], int] = {}
        self._kept: dict[str, list[Event[Any]]] = {kind: [] for kind in _KEPT}
        self._alignments = [Alignment(max(256, 8192 // record.nodes)) for _ in self.ranks]
        self.has_saved = False
        self._latest: dict[tuple[str, bool], Event[Any]] = {}
        # Each rank's latest question for packages, and the number of each source's latest phase.
        self._questions: dict[int, Event[records.Lacks]] = {}
        self._last_phase: dict[str, int] = {}
        self._next_seq: dict[str, int] = {}
        self._early: dict[tuple[str, int], Event[Any]] = {}

    def apply(self, event: Event[Any]) -> None:
        if event.seq < self._next_seq.get(event.source, 0):
            return
        self._early[event.source, event.seq] = event
        while due := self._early.pop((event.source, self._next_seq.get(event.source, 0)), None):
            self._next_seq[due.source] = due.next_seq
            self._fold(due)
            self.version += 1

    @property
    def attempt(self) -> int:
        return max(rank.attempt for rank in self.ranks)

    @property
    def status(self) -> Status:
        if endings := self._endings():
            said = {event.data.status for event in endings}
            if Status.FAILED in said and ("cancelling", True) in self._latest:
                return Status.CANCELLED  # A cluster stops its ranks with SIGTERM, which looks like a failure.
            return next(each for each in (Status.CANCELLED, Status.FAILED, Status.SUCCEEDED) if each in said)
        waiting = self._latest.get(("waiting", True))
        if waiting and waiting.data.queued:
            return Status.QUEUED
        attempt = self.attempt
        begun = any(rank.attempt == attempt and rank.pid and rank.phase in _BEGUN for rank in self.ranks)
        return Status.RUNNING if begun else Status.STARTING

    @property
    def ended(self) -> float | None:
        """When the job finished."""
        return max((event.data.at or event.time for event in self._endings()), default=None)

    @property
    def end_reason(self) -> str | None:
        """Why the job was cancelled, where more is known than that someone asked."""
        return next(filter(None, (event.data.reason for event in self._endings())), None)

    @property
    def waiting(self) -> str | None:
        """What stands between the job and running, in words."""
        status = self.status
        if status.finished:
            return None
        for from_backend in (True, False):
            event = self._latest.get(("waiting", from_backend))
            if event and event.data.reason:
                return str(event.data.reason)
        if status is Status.RUNNING:
            return None
        phases = {rank.phase for rank in self.ranks}
        return next((words for phase, words in _WAITING.items() if phase in phases), "Stopping the processes")

    @property
    def stalled(self) -> Event[records.Stall] | None:
        """The record of a stall that still lasts."""
        event = self._newest("stall")
        live = event and event.data.message and event.attempt == self.attempt and not self.status.finished
        return event if live else None

    @property
    def stall(self) -> str | None:
        return event.data.message if (event := self.stalled) else None

    @property
    def checkpoint(self) -> int | None:
        """The step that was last saved or restored."""
        event = self._newest("checkpoint")
        return event.data.step if event else None

    @property
    def has_resumed(self) -> bool:
        """Whether a session's ranks have taken up what a paused one had left."""
        return self._newest("resumed") is not None

    @property
    def failures(self) -> list[FailureGroup]:
        """The failures of every attempt; within each, the cause comes first."""
        return group(reconciled(self._kept["failure"]))

    @property
    def warnings(self) -> list[str]:
        unmatched = sorted({attempt for each in self._alignments for attempt in each.unmatched})
        said = [event.data.message for event in self._kept["warning"]]
        return list(dict.fromkeys([*said, *map(_UNMATCHED.format, unmatched)]))

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(event.data.message for event in self._kept["note"]))

    @property
    def inherited(self) -> list[records.Inherited]:
        """For each folder, the last word on a checkpoint of another job that this one resumed from."""
        return list({event.data.folder: event.data for event in self._kept["inherited"]}.values())

    @property
    def displays(self) -> list[Event[records.Display]]:
        """The latest images, oldest first."""
        return [event for event in self._kept["display"] if event.data.mime != "text/plain"]

    @property
    def last_value(self) -> str | None:
        """The text of the cell's last expression."""
        texts = [event.data.content for event in self._kept["display"] if event.data.mime == "text/plain"]
        return texts[-1] if texts else None

    @property
    def step(self) -> int | None:
        attempt = self.attempt
        return max((r.step for r in self.ranks if r.step is not None and r.attempt == attempt), default=None)

    @property
    def steps_per_second(self) -> float | None:
        pace = max((rank.pace for rank in self.ranks), key=len)
        if len(pace) < 2 or pace[-1][0] <= pace[0][0] or pace[-1][1] <= pace[0][1]:
            return None
        return (pace[-1][1] - pace[0][1]) / (pace[-1][0] - pace[0][0])

    @property
    def seconds_left(self) -> float | None:
        rate, step = self.steps_per_second, self.step
        if not rate or step is None or not self.total_steps or self.status.finished:
            return None
        return max(self.total_steps - step, 0) / rate

    @property
    def metric_names(self) -> list[str]:
        return sorted(self._series)

    def series(self, name: str, capacity: int = 512) -> dict[int, Series]:
        """A copy of a metric's history by rank. Steps that a later attempt ran again count once."""
        joined = {}
        for rank, attempts in sorted(self._series[name].items()):
            joined[rank] = Series(capacity)
            for attempt, series in sorted(attempts.items()):
                start = joined[rank].buckets.get(0)
                if start and start.last_step == 0 and 0 in series.buckets:
                    joined[rank].buckets.pop(0)
                joined[rank].absorb(series, before=self.superseded_from(rank, attempt, name))
        return joined

    def latest(self) -> dict[str, float]:
        """Each metric's last value, from the lowest rank that reports it."""
        by_attempt = {name: self._series[name][min(self._series[name])] for name in self.metric_names}
        return {name: attempts[max(attempts)].last_value for name, attempts in by_attempt.items()}

    def means(self) -> dict[str, float]:
        """Each metric's last value: the mean over the ranks that have reached its newest step."""
        found = {}
        for name in self.metric_names:
            ranks = [attempts[max(attempts)] for _, attempts in sorted(self._series[name].items())]
            newest = max(series.last_step for series in ranks)
            values = [series.last_value for series in ranks if series.last_step == newest]
            found[name] = values[0] if len(set(values)) == 1 else sum(values) / len(values)
        return found

    def superseded_from(self, rank: int, attempt: int, name: str) -> float:
        """The step, above 0, from which later attempts replace what this one reported of a metric."""
        later = range(attempt + 1, self.ranks[rank].attempt + 1)
        kept = name if name in self._series else None  # The metrics that have no chart count as one.
        return min((self._first_steps.get((rank, n, kept), math.inf) for n in later), default=math.inf)

    def resumed_at(self, rank: int, attempt: int) -> float:
        """The first step, above 0, of any report by the attempts after this one."""
        later = (step for (who, n, _), step in self._first_steps.items() if who == rank and n > attempt)
        return min(later, default=math.inf)

    def rows_of(self, event: Event[records.Metrics]) -> list[records.Row]:
        """The rows of a record that has been folded, at the steps where they belong."""
        if not event.data.counted or event.rank not in range(len(self.ranks)):
            return event.data.rows
        return self._alignments[event.rank or 0].placed(event.attempt, event.data.rows)

    def log_tail(self) -> list[Line]:
        """The last lines of all ranks, oldest first."""
        return sorted(line for rank in self.ranks for line in rank.log.lines)

    def awaits_answer(self, question: Event[records.Lacks]) -> bool:
        """Whether the rank still waits for those packages. A new pod asks before it knows the attempt."""
        is_latest = self._questions.get(question.rank or 0) == question
        return is_latest and self._last_phase.get(question.source, -1) < question.seq

    def _newest(self, kind: str) -> Event[Any] | None:
        return max((e for key, e in self._latest.items() if key[0] == kind), key=_age, default=None)

    def _endings(self) -> list[Event[records.Ended]]:
        own = [rank.ended for rank in self.ranks if rank.ended]
        if len(own) == len(self.ranks):
            return own
        return [verdict] if (verdict := self._latest.get(("ended", True))) else []

    def _fold(self, event: Event[Any]) -> None:
        if isinstance(event.data, records.Unknown):
            return
        if isinstance(event.data, records.Rich) and event.data.picture:
            event = replace(event, data=event.data.picture)
        if event.kind in self._kept:
            kept = self._kept[event.kind]
            kept.append(event)
            kept.sort(key=_age)
            del kept[: -(MOST_DISPLAYS if event.kind == "display" else 1000)]
        elif event.kind in ("waiting", "stall", "checkpoint", "cancelling", "resumed", "ended"):
            key = (event.kind, event.rank is None)
            self._latest[key] = max(event, self._latest.get(key, event), key=_age)
            self.has_saved |= event.kind == "checkpoint" and event.data.action == "saved"
        if event.rank is not None and 0 <= event.rank < len(self.ranks):
            self._fold_rank(self.ranks[event.rank], event)

    def _fold_rank(self, rank: RankState, event: Event[Any]) -> None:
        if event.attempt > rank.attempt:
            rank = self.ranks[rank.rank] = RankState(rank.rank, rank.log, event.attempt)
        if isinstance(event.data, records.Metrics) and event.data.counted:
            rows = self._alignments[rank.rank].add(event.attempt, event.data.rows)
            event = replace(event, data=replace(event.data, rows=rows))
        elif isinstance(event.data, records.Metrics):
            self._alignments[rank.rank].note_steps_known(event.attempt)
        match data := event.data:
            case records.Output():
                rank.log.add(event.time, data.stream, data.text)
            case records.Gap():
                rank.log.close(event.time)
                rank.log.add(event.time, "stderr", gap_notice(event) + "\n")
            case records.Metrics():
                self._fold_metrics(rank.rank, event.attempt, data)
            case records.Lacks():
                earlier = self._questions.get(rank.rank, event)
                self._questions[rank.rank] = event if earlier.time <= event.time else earlier
            case records.Phase():
                self._last_phase[event.source] = event.seq
                if data.phase == "running":
                    self.started = min(self.started or event.time, event.time)
        if event.attempt < rank.attempt:
            return
        match data:
            case records.Phase() if rank.phase != "failed":
                rank.phase = data.phase
            case records.Failure():
                rank.phase = "failed"
            case records.Ready():
                rank.host, rank.pid, rank.devices, rank.versions = (
                    data.host,
                    data.pid,
                    data.devices,
                    data.versions,
                )
            case records.Metrics() if data.rows:
                self._fold_progress(rank, data)
            case records.Usage():
                rank.usage = data
            case records.Stack():
                rank.stack = event
            case records.Blob():
                rank.blobs[data.name] = data
            case records.Changed():
                rank.changed = data
            case records.LeftBehind():
                rank.left_behind[data.name] = data
            case records.Wrote():
                rank.wrote.append(data)
            case records.Verdict():
                rank.blobs |= {blob.name: blob for blob in data.outputs}
            case records.Ended():
                rank.ended = event

    def _fold_progress(self, rank: RankState, data: records.Metrics) -> None:
        """Reports may count in different units, such as epochs. The furthest within the total leads."""
        latest = {next(iter(values), ""): step for step, _, values in data.rows}
        rank.steps |= {name if name in self._series else "": step for name, step in latest.items()}
        within = [step for step in rank.steps.values() if step <= (self.total_steps or math.inf)]
        step = max(within or rank.steps.values())
        if step != rank.step:
            rank.step = step
            rank.pace.append((data.rows[-1][1], step))

    def _fold_metrics(self, rank: int, attempt: int, data: records.Metrics) -> None:
        self.reports += 1
        self.total_steps = data.total_steps or self.total_steps
        found: dict[str, Series | None] = {}
        for step, _, values in data.rows:
            if step > 0 and not values:
                self._first_steps.setdefault((rank, attempt, ""), step)
            for name, value in values.items():
                if name not in found:
                    found[name] = self._series_for(name, rank, attempt)
                if step > 0:  # A report before the loop is at step 0, wherever the loop resumes.
                    self._first_steps.setdefault((rank, attempt, name if found[name] else None), step)
                if series := found[name]:
                    series.add(step, value)

    def _series_for(self, name: str, rank: int, attempt: int) -> Series | None:
        if name not in self._series and len(self._series) >= MOST_METRICS:
            return None
        attempts = self._series.setdefault(name, {}).setdefault(rank, {})
        return attempts.setdefault(attempt, Series(self._capacity))


_UNMATCHED = (
    "Attempt {} gave jt.report no step, and its values do not show where it went on from. So its reports "
    "follow the earlier ones, and steps that it ran again appear twice. Give jt.report the step."
)
_BEGUN = ("running", "done", "failed", "stopped")
_WAITING = {
    "pending": "Starting the processes",
    "installing": "Installing packages",
    "waiting": "Waiting for all ranks",
    "connecting": "Connecting the JAX processes",
    "loading": "Loading the notebook's code and values",
    "failed": "Stopping after a failure",
}


def _age(event: Event[Any]) -> tuple[float, str, int]:
    return event.time, event.source, event.seq
