"""Turns what the cluster shows into a job's records. It makes no request, and keeps no state of its own."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ....history import cells
from ....history.journal import Journal
from ....protocol.events import Event
from ....protocol.records import Failure, Phase, Status, Stopping, Verdict, Waiting
from ....protocol.settings import may_retry
from ..workloads import Json, Pod, condition
from . import reasons
from .pod_history import Heard, PodEntry, PodHistory


class Recorder:
    """One look at the cluster, under the journal's lock.

    Args:
        pods: Those that exist, by uid.
        stopping: Whether the job is being stopped on purpose, so that lost pods are no failure.
    """

    def __init__(
        self,
        journal: Journal,
        history: PodHistory,
        workload: Json | None,
        pods: Mapping[str, Pod],
        stopping: bool,
    ) -> None:
        self._journal, self._history = journal, history
        self._workload = workload
        self._pods = pods
        self._is_stopped = stopping

    @property
    def _stopping(self) -> bool:
        return self._is_stopped or self._history.abandoned

    @property
    def suspended(self) -> bool:
        return bool(self._workload and self._workload["spec"]["suspend"])

    def note_suspension(self, why: Callable[[], str] = str) -> None:
        """Close the cohort if the workload has been suspended since it began, even if it has resumed.

        A session is given up instead: its pods are pausing, and new ones would be empty.
        `why` gives the queue's reason, if there is one.
        """
        history, workload = self._history, self._workload
        if not workload or not history.current or history.abandoned:
            return
        generation = workload["metadata"]["generation"]
        changed = generation - (history.generation or generation)
        # A suspension and a resumption are two changes. The condition follows them later.
        resumed = changed > 1 or condition(workload, "Suspended", status="False")
        pods = [self._pods.get(uid) for uid in history.current]
        removed = [pod is None or pod.deleted_at is not None for pod in pods]
        silenced = all(gone or (pod and pod.over) for gone, pod in zip(removed, pods, strict=True))
        if not (any(removed) and (self.suspended or (resumed and changed and silenced))):
            return
        if any(verdict.status is not Status.FAILED for verdict in history.verdicts.values()):
            return
        if history.highest > history.uncounted_attempts:
            stopped = f"was suspended{f' ({said})' if (said := why()) else ''}, which stopped its pods"
            if self._journal.record.is_session:
                self._journal.note(Failure("suspended", f"The session {stopped}."), attempt=history.highest)
                history.abandoned = history.cannot_succeed = True
                return
            message = f"The job {stopped}. It starts again when it is resumed."
            self._journal.note(Failure("suspended", message), attempt=history.highest)
            for rank in range(self._journal.record.nodes):
                self._journal.note(Phase("pending"), rank, history.highest + 1)
        history.offsets.append(history.highest)
        history.uncounted_attempts, history.cannot_succeed, history.generation = history.highest, False, None

    def enrol(self, pods: Iterable[Pod]) -> None:
        history = self._history
        for pod in sorted(pods, key=lambda each: each.created):
            if pod.uid in history.pods or pod.rank not in range(self._journal.record.nodes):
                continue
            if self.suspended and (pod.deleted_at or pod.uid not in self._pods):
                history.pods[pod.uid] = PodEntry(pod.name, pod.rank, cohort=-1)
                continue
            cohort = history.current
            replaces = any(entry.rank == pod.rank for entry in cohort.values())
            alone = all(entry.lost or uid not in self._pods for uid, entry in cohort.items())
            if replaces and self._journal.record.is_allocation and history.highest:
                history.pods[pod.uid] = PodEntry(pod.name, pod.rank, cohort=-1)
                continue
            if replaces and alone and not history.verdicts:
                history.offsets.append(None)
            if self._workload and not history.current:
                history.generation = self._workload["metadata"]["generation"]
            history.pods[pod.uid] = PodEntry(pod.name, pod.rank, history.cohort)

    def absorb(self, uid: str, events: list[Event[Any]]) -> None:
        history, entry = self._history, self._history.pods[uid]
        if not (events := cells.sort_out(self._journal, events)):
            return
        offset = history.offsets[entry.cohort] if entry.cohort >= 0 else 0
        if offset is None:
            offset = history.offsets[entry.cohort] = max(history.highest + 1 - events[0].attempt, 0)
        pod = self._pods.get(uid)
        explained = entry.cohort != history.cohort or pod is None or pod.disrupted
        shown = []
        for event in events:
            event = replace(event, attempt=event.attempt + offset) if offset else event
            entry.attempts[event.source] = max(event.attempt, entry.attempts.get(event.source, 0))
            match data := event.data:
                case Verdict():
                    entry.verdict = Heard(**vars(data), source=event.source, time=event.time)
                case Failure(cause="preempted" | "lost"):
                    entry.signalled |= data.leaving
                    if self._stopping:
                        event = replace(event, data=Stopping(data.cause, data.message, data.leaving))
                    elif explained and data.cause == "preempted":
                        event = replace(event, data=replace(data, consequence=True))
            shown.append(event)
        if entry.cohort == history.cohort:
            history.highest = max(history.highest, *entry.attempts.values())
        else:  # A suspended pod's last words belong to the attempt that was stopped.
            shown = [
                replace(event, attempt=min(event.attempt, max(history.uncounted_attempts, 1)))
                for event in shown
            ]
        self._journal.append(shown)

    def explain(self, uid: str, last_seen: Pod | None, read_out: bool, last_words: Iterable[str]) -> None:
        """Put on record what happened to a pod that it could not say itself."""
        entry = self._history.pods[uid]
        if entry.lost or self._stopping or self._workload is None:
            return
        if last_seen is None and condition(self._workload, "Complete", "Failed"):
            return  # It may well have been removed after it had ended.
        taken = uid not in self._pods or (last_seen and last_seen.disrupted)
        if taken and (not entry.verdict or entry.verdict.status is Status.FAILED):
            if read_out or (last_seen and last_seen.running):
                entry.lost = True
                gone = Pod(entry.name, uid, entry.rank, 0, time.time(), {})
                self._lose(entry, reasons.why_disrupted(last_seen or gone), -1, doom=not entry.verdict)
            return
        if last_seen is None:
            return
        ended, before = (
            last_seen.state("terminated"),
            last_seen.container.get("lastState", {}).get("terminated"),
        )
        deaths = last_seen.restarts + (not last_seen.running)
        if last_seen.over and read_out and not entry.verdict:
            entry.lost = True
            if deaths > entry.explained:
                self._lose(entry, reasons.why_terminated(ended or {}, last_words), -1)
        elif not last_seen.over and (death := ended or before) and deaths > entry.explained:
            entry.explained = deaths
            self._lose(entry, reasons.why_terminated(death, last_words), deaths - 1)

    def _lose(self, entry: PodEntry, loss: Failure, container: int, doom: bool = True) -> None:
        history = self._history
        attempts = list(entry.attempts.values()) or [max(history.highest, history.uncounted_attempts + 1)]
        attempt = attempts[min(container, len(attempts) - 1)]
        self._journal.note(loss, entry.rank, attempt)
        record = self._journal.record
        fatal = loss.fatal or record.is_allocation  # A new pod would lack what the old one held.
        history.cannot_succeed |= doom and not may_retry(
            attempt - history.uncounted_attempts, record.retries, fatal
        )

    def note_never_run(self, pods: Iterable[Pod]) -> None:
        history = self._history
        if not history.cannot_succeed and (
            failure := next(filter(None, map(reasons.why_never_run, pods)), None)
        ):
            history.cannot_succeed = True
            self._journal.note(failure, attempt=max(history.highest, 1))
            for entry in history.current.values():
                entry.lost = entry.lost or not entry.attempts

    def note_waiting(self, wait: reasons.Wait) -> None:
        history = self._history
        if wait.hopeless and not history.cannot_succeed:
            history.cannot_succeed = True
            self._journal.note(Failure("setup", str(wait.reason)), attempt=max(history.highest, 1))
        if wait.reason != history.waiting:
            history.waiting = wait.reason
            self._journal.note(Waiting(wait.reason, wait.queued), attempt=max(history.highest, 1))
