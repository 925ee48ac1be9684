"""Decides, from what the cluster shows and the pods say, when and how a job has ended.

It is a state machine that makes no request: `JobMonitor` shows it the cluster, and acts for it.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from ....history.job_files import JobFile
from ....history.journal import Journal
from ....protocol import records
from ....protocol.errors import BackendError
from ....protocol.records import Status
from ..workloads import Json, Pod, WorkloadKind, condition
from . import kueue, reasons
from .log_reader import Batch
from .pod_history import PodHistory
from .recorder import Recorder

# After the first verdict or a fatal loss, the other ranks get this long for their last words.
_LAST_WORDS = 10.0
# Ranks that were asked to stop and have not are deleted after this long.
STOP_PATIENCE = 15.0


@dataclass(frozen=True)
class StopRequest(JobFile):
    """A request to stop the job: when it was made, and whether the workload was deleted."""

    FILE = "stop.json"

    time: float
    deleted: bool = False


@dataclass(frozen=True)
class Sight:
    """One look at the cluster. The fields are those of `Watcher`."""

    now: float
    workload: Json | None
    pods: Mapping[str, Pod]
    departed: Mapping[str, Pod]
    warnings: Sequence[Json] = ()
    stop: StopRequest | None = None


class ClusterAccess(Protocol):
    """All that the reconciler may ask of the cluster, or do to it."""

    def read_logs(self, pods: Mapping[str, Pod]) -> Iterable[Batch]:
        """Start to read these pods' logs, if that is new, and give what has come from any."""

    def last_words(self, uid: str) -> Iterable[str]: ...

    def workload_now(self) -> Json | None: ...

    def admission(self, workload: Json) -> kueue.Admission: ...

    def make_room(self) -> str:
        """Stop this user's idle warm pods. Returns a remark on what else of theirs is in the way."""

    def add_tolerations(self, pod: Pod, lacking: list[Json]) -> bool:
        """Returns whether this user may."""

    def delivery_wait(self, first: Pod, history: PodHistory) -> reasons.Wait | None:
        """What there is to say about the bundle, while rank 0 lacks it."""

    def has_receipt(self) -> bool:
        """Whether `--storage` shows that the job succeeded."""

    def paused_part(self, rank: int) -> records.Blob | None:
        """What `--storage` shows that a session's pod has saved there."""

    def collect(self, then_delete: bool) -> None:
        """Fetch the blobs that pods are holding."""

    def delete(self) -> None: ...


class Reconciler:
    """Turns each look at a job's pods into records and actions."""

    def __init__(self, journal: Journal, kind: WorkloadKind, around: ClusterAccess) -> None:
        self._journal = journal
        self._kind = kind
        self._around = around
        self._reading: set[str] = set()
        self._read_out: set[str] = set()
        self._ending_since: float | None = None
        self._deleted = self.ended = False

    def look(self, history: PodHistory, sight: Sight) -> None:
        """Bring the history and the journal up to date. Sets `ended`."""
        self._history, self._sight = history, sight
        workload, pods, stop, seen = sight.workload, sight.pods, sight.stop, {**sight.departed, **sight.pods}
        recorder = Recorder(self._journal, history, workload, pods, stopping=bool(stop) or workload is None)
        recorder.note_suspension(lambda: kueue.why_evicted(self._around.admission(workload or {}).entry))
        if history.abandoned and workload and not self._deleted:
            with suppress(BackendError):  # This user may not delete it, and the outcome is the same.
                self._delete()
        recorder.enrol(seen.values())
        known = history.current if self._journal.record.is_session else history.pods
        readable = {uid: pod for uid, pod in pods.items() if pod.started and uid in known}
        self._reading.update(readable)
        for batch in self._around.read_logs(readable):
            recorder.absorb(batch.uid, batch.events)
            if batch.last:
                self._read_out.add(batch.uid)
        recorder.note_never_run(seen[uid] for uid in history.current if uid in seen)
        for uid in history.current:
            recorder.explain(uid, seen.get(uid), self._is_read_out(uid), self._around.last_words(uid))
        if stop and not self._deleted and sight.now > stop.time + STOP_PATIENCE:
            self._delete()
        leaving = any(pod.over and not self._is_read_out(uid) for uid, pod in pods.items())
        if not (stop or leaving or history.verdicts or history.cannot_succeed or workload is None):
            if recorder.suspended:
                wait = kueue.why_suspended(workload, self._around.admission(workload), history.highest > 0)
            else:
                wait = self._why_waiting()
            if wait.crowded and history.submitted and (remark := self._around.make_room()):
                wait = replace(wait, reason=f"{wait.reason} {remark}")
            recorder.note_waiting(wait)
        if recorder.suspended and not (history.verdicts or history.cannot_succeed):
            return
        if self._journal.record.is_allocation and not stop:
            self._collect_variables()
            if self._is_pausing():
                return
        self._conclude()

    def _collect_variables(self) -> None:
        history = self._history
        if self._all_heard() and history.submitted and self._pods_hold_blobs() and not history.collecting:
            history.collecting = True
            history.save(self._journal)
            self._around.collect(then_delete=False)

    def _all_heard(self) -> bool:
        return len(self._history.verdicts) == self._journal.record.nodes

    def _is_pausing(self) -> bool:
        """A session ends only once its pods have saved its variables, and those are safe."""
        history, pods = self._history, self._sight.pods
        saving = not self._all_heard() and any(entry.signalled for entry in history.current.values())
        running = (pods[uid] for uid in history.current if uid in pods and not pods[uid].over)
        return (saving or history.collecting) and any(pod.running for pod in running)

    def _pods_hold_blobs(self) -> bool:
        return any(blob.way == "exec" for each in self._history.verdicts.values() for blob in each.outputs)

    def _is_read_out(self, uid: str) -> bool:
        """Whether all that a pod will ever say is in the journal."""
        if uid in self._reading:
            return uid in self._read_out
        return uid not in self._sight.pods or self._sight.pods[uid].over

    def _why_waiting(self) -> reasons.Wait:
        live = [pod for uid, pod in self._sight.pods.items() if uid in self._history.current and not pod.over]
        wanted = (self._sight.workload or {}).get("spec", {}).get("tolerations", ())
        for pod in live:
            lacking = kueue.lost_tolerations(pod, wanted)
            if lacking and not self._around.add_tolerations(pod, lacking):
                return kueue.why_untolerated(lacking)
        wait = reasons.why_waiting(live, self._journal.record.nodes, self._sight.warnings)
        first = next((pod for pod in live if pod.rank == 0 and pod.running), None)
        sending = first and self._around.delivery_wait(first, self._history)
        return sending if sending and (sending.hopeless or not wait.reason) else wait

    def _conclude(self) -> None:
        history, sight, workload, stop = self._history, self._sight, self._sight.workload, self._sight.stop
        unheard, idle = self._someone_unheard(), all(pod.over for pod in sight.pods.values())
        said = {verdict.status for verdict in history.verdicts.values()}
        status = next((each for each in (Status.SUCCEEDED, Status.CANCELLED) if each in said), Status.FAILED)
        if workload is None or self._deleted or (stop and stop.deleted):
            if unheard or not (idle or status is Status.SUCCEEDED):
                return
            if status is Status.SUCCEEDED or (history.cannot_succeed and not stop):
                self._end(status)
            else:
                gone = f"its {self._kind.kind} was deleted from the cluster, or has expired"
                self._end(Status.CANCELLED, None if stop else gone)
            return
        if (
            idle
            and not (unheard or said or history.cannot_succeed)
            and condition(workload, "Complete", "Failed")
        ):
            honest = not (self._restarts(workload) or self._journal.record.is_allocation)
            if condition(workload, "Complete") and (honest or self._around.has_receipt()):
                lost = (
                    "The job's pods were removed after it had ended, with whatever of their logs was unread."
                )
                self._journal.note(records.Warning(lost))
                self._end(Status.SUCCEEDED)
                return
            self._fail_unseen(reasons.why_ended(self._kind.kind, workload))
        if not (said or history.cannot_succeed):
            return
        self._ending_since = self._ending_since or sight.now
        # Ranks that have succeeded may take long to put a large result into storage.
        patient = status is Status.SUCCEEDED or sight.now < self._ending_since + _LAST_WORDS
        failed = status is Status.FAILED and not stop
        # A pod's log can end before the watch shows why the pod got SIGTERM.
        unexplained = failed and any(entry.signalled and not entry.lost for entry in history.current.values())
        if ((unheard or unexplained) and patient) or (failed and self._was_interrupted()):
            return
        self._tidy_up(workload)
        self._end(Status.CANCELLED if stop and status is Status.FAILED else status)

    def _restarts(self, workload: Json) -> bool:
        return bool(workload.get("spec", {}).get("restarts", self._kind.restarts))

    def _someone_unheard(self) -> bool:
        """A pod that has not started has nothing to say. But its status may lag behind a short job's end."""
        verdicts = self._history.verdicts
        all_ran = any(not verdict.absent for verdict in verdicts.values())
        return any(
            entry.rank not in verdicts and not self._is_read_out(uid) and (all_ran or uid in self._reading)
            for uid, entry in self._history.current.items()
        )

    def _was_interrupted(self) -> bool:
        """Whether the workload turns out to have been suspended or deleted, which the next look handles."""
        if self._history.abandoned:
            return False
        now, before = self._around.workload_now(), self._sight.workload
        refused = (
            self._history.cannot_succeed
            and not self._history.current
            and before
            and before["spec"]["suspend"]
        )
        return now is None or bool(now and now["spec"]["suspend"] and not refused)

    def _fail_unseen(self, message: str) -> None:
        history = self._history
        if not any(entry.lost for entry in history.current.values()):
            self._journal.note(records.Failure("vanished", message), attempt=max(history.highest, 1))
        history.cannot_succeed = True

    def _tidy_up(self, workload: Json) -> None:
        """Free what would not end by itself. The workload stays where it can, for those who attach later."""
        history, pods = self._history, self._sight.pods
        is_own = history.submitted and history.workload == self._journal.record.id
        if not is_own or condition(workload, "Complete", "Failed"):
            return
        sound = {
            e.rank
            for uid, e in history.current.items()
            if e.verdict and uid in pods and not pods[uid].disrupted
        }
        stranded = (
            len(sound) < self._journal.record.nodes if self._restarts(workload) else not history.verdicts
        )
        sidecar = any(pod.has_sidecar for pod in pods.values())
        # Once admitted again, a suspended session's pods would be empty.
        held_back = self._journal.record.is_session and workload.get("spec", {}).get("suspend", False)
        unwanted = sidecar or held_back or stranded
        if self._pods_hold_blobs() and not history.collecting:
            history.save(self._journal)
            self._around.collect(then_delete=unwanted)
        elif unwanted:
            with suppress(BackendError):  # This user may not delete it, and the outcome is the same.
                self._delete()

    def _delete(self) -> None:
        self._around.delete()
        self._deleted = True

    def _note_stored_parts(self) -> None:
        """Those of pods whose verdict was never read. They are of use only if none is missing."""
        for rank in sorted({*range(self._journal.record.nodes)} - {*self._history.verdicts}):
            if not (part := self._around.paused_part(rank)):
                return
            self._journal.note(part, rank, max(self._history.highest, 1))

    def _end(self, status: Status, reason: str | None = None) -> None:
        verdicts = self._history.verdicts.values()
        reason = next(filter(None, (verdict.reason for verdict in verdicts)), None) or reason
        at = max((verdict.time for verdict in verdicts), default=self._sight.now)
        self._history.save(self._journal)
        if self._journal.record.is_session:
            self._note_stored_parts()
        ending = records.Ended(status, None if status is Status.SUCCEEDED else reason, at)
        self._journal.note(ending, attempt=max(self._history.highest, 1))
        self.ended = True
