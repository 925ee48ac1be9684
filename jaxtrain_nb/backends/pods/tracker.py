"""Watches one job: reads its pods' logs into the journal, and decides when and how it has ended."""

import queue
import time
from contextlib import suppress

from ...history.journal import Journal
from ...protocol.errors import BackendError
from ...protocol.events import Status
from . import downloads, reasons, transfers
from .cluster import ApiError, Cluster
from .log_reader import Batch, LogReader
from .pod_history import PodHistory
from .reconciler import Reconciler
from .watcher import Watcher
from .workloads import Json, Pod, WorkloadKind, condition, records_of

# After the first verdict or a fatal loss, the other ranks get this long for their last words.
_LAST_WORDS = 10.0
# Ranks that were asked to stop and have not are deleted after this long.
_STOP_PATIENCE = 15.0
_CATCH_UP_PATIENCE = 30.0
_QUIET_PACE = 0.5
_CLOCK_SKEW = 60.0


class Tracker:
    """`fresh` is for a job that was started just now, and so has no history to catch up on."""

    def __init__(
        self, cluster: Cluster, kind: WorkloadKind, journal: Journal, workload: str, fresh: bool
    ) -> None:
        self._cluster, self._kind, self._journal = cluster, kind, journal
        self._path = cluster.path(kind.plural, workload, api=kind.api)
        self.watcher = Watcher(cluster, kind, workload)
        self._catch_up = not fresh
        self._batches: queue.Queue[Batch] = queue.Queue(512)
        self._readers: dict[str, LogReader] = {}
        self._read_out: set[str] = set()
        self._seen = (-1, 0.0)
        self._ending_since: float | None = None
        self._summoned = time.monotonic() if fresh else -_STOP_PATIENCE
        self._deleted = False
        self.watcher.start()

    def sync(self) -> None:
        watcher = self.watcher
        watcher.touch()
        idle = watcher.version == self._seen[0] and time.monotonic() < self._seen[1] + _QUIET_PACE
        if not (idle and self._batches.empty()):
            self._seen = (watcher.version, time.monotonic())
            history = PodHistory.load(self._journal)
            assert history
            before = history.to_json()
            try:
                self._update(history)
            finally:
                if history.to_json() != before:
                    history.save(self._journal)
        for problem in list(watcher.problems.values()):
            raise BackendError(str(problem))

    def _update(self, history: PodHistory) -> None:
        watcher, journal = self.watcher, self._journal
        pods, stop = watcher.pods, journal.load("stop")
        seen = {**watcher.departed, **pods}
        if not stop and self._may_be_stale(history, pods):
            watcher.refresh_workload()
        workload = watcher.workload
        if workload is None and history.server not in ("", self._cluster.server):
            watcher.close()
            raise BackendError(
                f"The job was started on {history.server}, but the kubeconfig now leads to "
                f"{self._cluster.server}."
            )
        reconciler = Reconciler(journal, history, workload, pods, stopping=bool(stop) or workload is None)
        reconciler.note_suspension()
        reconciler.enrol(seen.values())
        superseded = self._catch_up and self._superseded(history, workload)
        self._read_logs(history, reconciler, pods)
        for uid in history.current:
            words = list(self._readers[uid].last_words) if uid in self._readers else []
            reconciler.explain(uid, seen.get(uid), self._is_read_out(uid, pods), words)
        if superseded and not history.verdicts:
            self._fail_unseen(
                history, "The warm pods have moved on, and their log no longer holds this job's end."
            )
        if stop and not self._deleted and time.time() > stop["time"] + _STOP_PATIENCE:
            self._delete()
        leaving = any(pod.over and not self._is_read_out(uid, pods) for uid, pod in pods.items())
        if not (stop or leaving or history.verdicts or history.doomed or workload is None):
            reconciler.note_waiting(self._why_waiting(history, reconciler, pods))
        if not reconciler.suspended or history.verdicts:
            self._conclude(history, workload, pods, bool(stop))

    def _may_be_stale(self, history: PodHistory, pods: dict[str, Pod]) -> bool:
        """Whether the pods show the effect of a change to the workload that may not have arrived yet."""
        workload = self.watcher.workload
        if workload and workload["spec"]["suspend"]:
            return any(uid not in history.pods for uid in pods)
        unexplained = (uid for uid, entry in history.current.items() if not entry.lost)
        return bool(workload) and any(uid not in pods or pods[uid].disrupted for uid in unexplained)

    def _superseded(self, history: PodHistory, workload: Json | None) -> bool:
        created = self._journal.record.created
        return bool(
            history.pool and workload and any(each.created > created for each in records_of(workload))
        )

    def _read_logs(self, history: PodHistory, reconciler: Reconciler, pods: dict[str, Pod]) -> None:
        delivered = self._journal.load("delivered") if history.pool else None
        since = delivered["time"] - _CLOCK_SKEW if delivered else None
        for uid, pod in pods.items():
            if pod.started and uid in history.pods and uid not in self._readers:
                reader = LogReader(
                    self._cluster, self.watcher, pod, self._journal.record.id, self._batches, since
                )
                self._readers[uid] = reader
                self.watcher.spawn(reader.run, self._catch_up)
        deadline = time.monotonic() + _CATCH_UP_PATIENCE * self._catch_up
        self._catch_up = False
        while True:
            behind = time.monotonic() < deadline and not all(
                each.caught_up for each in self._readers.values()
            )
            for _ in range(self._batches.qsize()):
                batch = self._batches.get()
                reconciler.absorb(batch.uid, batch.events)
                if batch.last:
                    self._read_out.add(batch.uid)
            if not behind:
                return
            time.sleep(0.005)

    def _is_read_out(self, uid: str, pods: dict[str, Pod]) -> bool:
        """Whether all that a pod will ever say is in the journal."""
        if uid in self._readers:
            return uid in self._read_out
        return uid not in pods or pods[uid].over

    def _why_waiting(self, history: PodHistory, reconciler: Reconciler, pods: dict[str, Pod]) -> reasons.Wait:
        watcher, nodes = self.watcher, self._journal.record.nodes
        if reconciler.suspended and watcher.workload:
            return reasons.why_suspended(watcher.workload)
        live = [pod for uid, pod in pods.items() if uid in history.current and not pod.over]
        wait = reasons.why_waiting(live, nodes, watcher.warnings)
        watcher.wants_warnings = bool(wait.reason)
        first = next((pod for pod in live if pod.rank == 0 and pod.running), None)
        if not (first and transfers.must_deliver(self._journal, first.uid, history.pool)):
            return wait
        if failure := self._journal.load("undeliverable"):
            return reasons.Wait(f"The job's code and values could not be sent. {failure}", hopeless=True)
        if time.monotonic() > self._summoned + _STOP_PATIENCE and not transfers.at_work(self._journal):
            self._summoned = time.monotonic()
            transfers.start(self._journal, "deliver")
        return wait if wait.reason else reasons.Wait("Sending the job's code and values")

    def _conclude(self, history: PodHistory, workload: Json | None, pods: dict[str, Pod], stop: bool) -> None:
        unheard, idle = self._someone_unheard(history, pods), all(pod.over for pod in pods.values())
        said = {verdict["status"] for verdict in history.verdicts.values()}
        status = next((each for each in (Status.SUCCEEDED, Status.CANCELLED) if each in said), Status.FAILED)
        if workload is None or self._deleted or (stop and self._journal.load("stop")["deleted"]):
            if not unheard and (idle or status is Status.SUCCEEDED):
                self._end_deleted(history, status, stop)
            return
        if idle and not (unheard or said or history.doomed) and condition(workload, "Complete", "Failed"):
            if condition(workload, "Complete") and self._left_signs_of_success(history):
                self._end(history, Status.SUCCEEDED)
                return
            self._fail_unseen(history, reasons.why_ended(self._kind.kind, workload))
        if not (said or history.doomed):
            return
        self._ending_since = self._ending_since or time.monotonic()
        # Ranks that have succeeded may take long to put a large result into storage.
        patient = status is Status.SUCCEEDED or time.monotonic() < self._ending_since + _LAST_WORDS
        failed = status is Status.FAILED and not stop
        # A pod's log can end before the watch shows why the pod got SIGTERM.
        unexplained = failed and any(entry.signalled and not entry.lost for entry in history.current.values())
        if ((unheard or unexplained) and patient) or (failed and self._was_interrupted()):
            return
        self._tidy_up(history, workload, pods)
        self._end(history, Status.CANCELLED if stop and status is Status.FAILED else status)

    def _someone_unheard(self, history: PodHistory, pods: dict[str, Pod]) -> bool:
        """A pod that has not started has nothing to say. But its status may lag behind a short job's end."""
        verdicts = history.verdicts
        all_ran = any(not verdict["absent"] for verdict in verdicts.values())
        return any(
            entry.rank not in verdicts
            and not self._is_read_out(uid, pods)
            and (all_ran or uid in self._readers)
            for uid, entry in history.current.items()
        )

    def _end_deleted(self, history: PodHistory, status: Status, stop: bool) -> None:
        if status is Status.SUCCEEDED or (history.doomed and not stop):
            self._end(history, status)
        else:
            gone = f"its {self._kind.kind} was deleted from the cluster, or has expired"
            self._end(history, Status.CANCELLED, None if stop else gone)

    def _left_signs_of_success(self, history: PodHistory) -> bool:
        honest = not (self._kind.restarts or history.pool)
        if not (honest or downloads.receipt(self._journal, 0)):
            return False
        message = "The job's pods were removed after it had ended, with whatever of their logs was unread."
        self._journal.note("warning", message=message)
        return True

    def _was_interrupted(self) -> bool:
        """Whether the workload turns out to have been suspended or deleted, which the next look handles."""
        self.watcher.refresh_workload()
        now = self.watcher.workload
        return now is None or bool(now and now["spec"]["suspend"])

    def _fail_unseen(self, history: PodHistory, message: str) -> None:
        if not any(entry.lost for entry in history.current.values()):
            self._journal.note("failure", attempt=max(history.highest, 1), cause="vanished", message=message)
        history.doomed = True

    def _tidy_up(self, history: PodHistory, workload: Json, pods: dict[str, Pod]) -> None:
        """Free what would not end by itself. The workload stays where it can, for those who attach later."""
        if not history.submitted or condition(workload, "Complete", "Failed"):
            return
        sound = {
            e.rank
            for uid, e in history.current.items()
            if e.verdict and uid in pods and not pods[uid].disrupted
        }
        stranded = len(sound) < self._journal.record.nodes if self._kind.restarts else not history.verdicts
        sidecar = not history.pool and any(pod.has_sidecar for pod in pods.values())
        if any(verdict.get("result", {}).get("way") == "exec" for verdict in history.verdicts.values()):
            history.save(self._journal)
            transfers.start(self._journal, "collect-and-delete" if sidecar else "collect")
        elif sidecar or (stranded and not (history.pool and self._superseded(history, workload))):
            with suppress(ApiError):
                self._delete()

    def _delete(self) -> None:
        self._cluster.delete(self._path)
        self._deleted = True

    def _end(self, history: PodHistory, status: Status, reason: str | None = None) -> None:
        verdicts = history.verdicts.values()
        reason = next(filter(None, (verdict["reason"] for verdict in verdicts)), None) or reason
        at = max((verdict["time"] for verdict in verdicts), default=time.time())
        history.save(self._journal)
        self._journal.note(
            "ended",
            attempt=max(history.highest, 1),
            status=status,
            reason=reason if status != "succeeded" else None,
            at=at,
        )
        self.watcher.close()
