"""Watches one job: keeps a picture of its workload, reads its pods' logs, and shows both to `Reconciler`."""

import queue
import time
from collections.abc import Iterable, Iterator, Mapping

from ....history.journal import Journal
from ....protocol.errors import BackendError
from ....protocol.records import Blob, Warning
from .. import transfers
from ..cluster import ApiError, Cluster
from ..workloads import Json, Pod, WorkloadKind, moment
from . import idle_pods, kueue, reasons
from .log_reader import Batch, LogReader
from .pod_history import PodHistory
from .reconciler import STOP_PATIENCE, Reconciler, Sight, StopRequest
from .watcher import Watcher

_CATCH_UP_PATIENCE = 30.0
_QUIET_PACE = 0.5
_QUEUE_PACE = 2.0
# By then, the guard that was started with the pods holds its lock.
_GUARD_START = 60.0


class JobMonitor:
    """Follows one job's pods in this process. Others may do so too, through the same journal."""

    def __init__(self, cluster: Cluster, kind: WorkloadKind, journal: Journal, history: PodHistory) -> None:
        self._cluster = cluster
        self._journal = journal
        self._path = cluster.path(kind.plural, history.workload, api=kind.api)
        self.watcher = Watcher(cluster, kind, history.workload)
        self._reconciler = Reconciler(journal, kind, self)
        # A job that was started just now has no past to catch up on.
        fresh = history.submitted and not history.pods and time.time() < journal.record.created + 5
        self._catch_up = not fresh
        self._batches: queue.Queue[Batch] = queue.Queue(512)
        self._readers: dict[str, LogReader] = {}
        self._seen = (-1, 0.0)
        self._sending_since = time.monotonic() if fresh else -STOP_PATIENCE
        self._admission, self._admission_due = kueue.Admission(), 0.0
        self._in_the_way, self._room_due = "", 0.0
        self._may_patch_pods = True
        self.watcher.start()
        self._revive_guard(history)

    def _revive_guard(self, history: PodHistory) -> None:
        """The one that was started with the pods may have gone with a restart of this machine."""
        workload = self.watcher.workload or {}
        if history.submitted and workload and self._journal.record.is_allocation:
            is_due = time.time() > moment(workload["metadata"]["creationTimestamp"]) + _GUARD_START
            if is_due and not transfers.is_guarded(self._journal):
                transfers.start(self._journal, "guard")

    def sync(self) -> None:
        watcher = self.watcher
        watcher.touch()
        idle = watcher.version == self._seen[0] and time.monotonic() < self._seen[1] + _QUIET_PACE
        if (arrived := not self._batches.empty()) or not idle:
            self._seen = (watcher.version, time.monotonic())
            history = PodHistory.of(self._journal)
            assert history
            # Another process may have put a new pod on record. Here it would pass for a deleted one.
            if not watcher.is_behind(history.current.keys()):
                self._look(history)
            if arrived or self._reconciler.ended:  # Other threads may be waiting for what was journalled.
                watcher.announce()
            watcher.wants_warnings = bool(history.waiting)
            if self._reconciler.ended:
                watcher.close()
        for problem in list(watcher.problems.values()):
            raise BackendError(str(problem))

    def _look(self, history: PodHistory) -> None:
        before = history.encode()
        try:
            self._reconciler.look(history, self._sight(history))
        finally:
            if history.encode() != before:
                history.save(self._journal)

    def _sight(self, history: PodHistory) -> Sight:
        watcher, server = self.watcher, self._cluster.server
        pods, stop = watcher.pods, StopRequest.of(self._journal)
        if not stop and self._may_be_stale(history, pods):
            watcher.refresh_workload()
        if watcher.workload is None and history.server not in ("", server):
            watcher.close()
            raise BackendError(
                f"The job was started on {history.server}, but the kubeconfig now leads to {server}."
            )
        return Sight(time.time(), watcher.workload, pods, watcher.departed, watcher.warnings, stop)

    def _may_be_stale(self, history: PodHistory, pods: dict[str, Pod]) -> bool:
        """Whether the pods show the effect of a change to the workload that may not have arrived yet."""
        workload = self.watcher.workload
        if workload and workload["spec"]["suspend"]:
            return any(uid not in history.pods for uid in pods)
        unexplained = (uid for uid, entry in history.current.items() if not entry.lost)
        return bool(workload) and any(uid not in pods or pods[uid].disrupted for uid in unexplained)

    # The reconciler's surroundings

    def read_logs(self, pods: Mapping[str, Pod]) -> Iterator[Batch]:
        for uid, pod in pods.items():
            if uid not in self._readers:
                job = self._journal.record
                self._readers[uid] = LogReader(self._cluster, self.watcher, pod, job, self._batches)
                self.watcher.spawn(self._readers[uid].run, self._catch_up)
        deadline = time.monotonic() + _CATCH_UP_PATIENCE * self._catch_up
        self._catch_up = False
        while True:
            behind = time.monotonic() < deadline and not all(
                each.caught_up for each in self._readers.values()
            )
            for _ in range(self._batches.qsize()):
                yield self._batches.get()
            if not behind:
                return
            time.sleep(0.005)

    def last_words(self, uid: str) -> Iterable[str]:
        return self._readers[uid].last_words if uid in self._readers else []

    def workload_now(self) -> Json | None:
        self.watcher.refresh_workload()
        return self.watcher.workload

    def admission(self, workload: Json) -> kueue.Admission:
        if kueue.queue_of(workload) and time.monotonic() > self._admission_due:
            self._admission = kueue.admission(self._cluster, workload)
            self._admission_due = time.monotonic() + _QUEUE_PACE
        return self._admission

    def make_room(self) -> str:
        if time.monotonic() > self._room_due:
            self._room_due = time.monotonic() + idle_pods.PACE
            for name in idle_pods.stop_warm_pods(self._cluster):
                self._journal.note(Warning(f"Your idle warm pods {name} were stopped, to make room."))
            sessions = [
                name for name in idle_pods.open_sessions(self._cluster) if name != self._journal.record.name
            ]
            self._in_the_way = f"Your open sessions hold pods too: {', '.join(sessions)}." if sessions else ""
        return self._in_the_way

    def add_tolerations(self, pod: Pod, lacking: list[Json]) -> bool:
        if self._may_patch_pods:
            try:
                change = {"spec": {"tolerations": [*pod.tolerations, *lacking]}}
                self._cluster.send("PATCH", self._cluster.path("pods", pod.name), change)
            except ApiError as error:
                self._may_patch_pods = error.status != 403
        return self._may_patch_pods

    def delivery_wait(self, first: Pod, history: PodHistory) -> reasons.Wait | None:
        delivery = transfers.Delivery.of(self._journal)
        if not delivery or delivery.received_by == first.uid:
            return None
        if failure := delivery.problem:
            return reasons.Wait(f"The job's code and values could not be sent. {failure}", hopeless=True)
        if time.monotonic() > self._sending_since + STOP_PATIENCE and not transfers.at_work(self._journal):
            self._sending_since = time.monotonic()
            transfers.start(self._journal, "deliver")
        return reasons.Wait("Sending the job's code and values")

    def has_receipt(self) -> bool:
        return transfers.receipt(self._journal, 0) is not None

    def paused_part(self, rank: int) -> Blob | None:
        return transfers.receipt(self._journal, rank, paused=True)

    def collect(self, then_delete: bool) -> None:
        transfers.start(self._journal, "collect-and-delete" if then_delete else "collect")

    def delete(self) -> None:
        self._cluster.delete(self._path)
