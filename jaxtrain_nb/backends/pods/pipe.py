"""The pipe to a job's pods: records from their logs; requests and blobs by exec, storage or log."""

import base64
import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from ...history.journal import BACKEND_SOURCE, Journal
from ...node.blob_storage import BlobStorage
from ...protocol import blobs
from ...protocol.errors import BackendError, JobFailed
from ...protocol.events import decode
from ...protocol.records import Blob
from ...protocol.requests import Cancel, Request
from ...protocol.wording import size_text
from ..base import Pipe
from . import exec_client, routes, transfers
from .cluster import ApiError
from .exec_client import Conversations
from .watching.monitor import JobMonitor
from .watching.pod_history import PodEntry, PodHistory
from .watching.reconciler import Stop
from .workloads import RECORD_PREFIX, Pod, Workloads

_WHY_LOST = {
    "log": "part of it went when the pod's log was rotated",
    "exec": "its pod has ended. A pod keeps a result until the notebook that started the job has it",
    "storage": "went to --storage",
}
_WAY_OUT = (
    "A large result needs a --storage that the notebook can read too, or the right to exec into pods. "
    "Or keep it with jt.save, and return less."
)

# A pod's status shows this much later that its container has ended.
_STATUS_LAG = 2.0

# One for each job, however many handles it has.
_monitors: dict[tuple[Path, str], JobMonitor] = {}


class PodPipe(Pipe):
    def __init__(self, journal: Journal, workloads: Workloads) -> None:
        super().__init__(journal)
        self.workloads, self._cluster = workloads, workloads.cluster
        self._key = (journal.folder, journal.record.id)

    def history(self) -> PodHistory:
        if history := PodHistory.load(self.journal):
            return history
        job = self.journal.record.id
        owners = (each["metadata"] for each in self.workloads.ours())
        name = next(
            (each["name"] for each in owners if RECORD_PREFIX + job in each.get("annotations", {})), job
        )
        history = PodHistory(name, pool=name != job, server=self._cluster.server)
        history.save(self.journal)
        return history

    def converse(self, pod: str) -> AbstractContextManager[exec_client.Conversation]:
        """It stays open for the next caller while the job is being watched."""
        monitor = _monitors.get(self._key)
        conversations = (
            monitor.conversations if monitor else Conversations(self._cluster, self.journal.record.id)
        )
        return conversations.converse(pod)

    def read(self, attempt: int) -> None:
        for stale in [key for key, monitor in list(_monitors.items()) if not monitor.watcher.rest(0)]:
            _monitors.pop(stale, None)
        if self._key not in _monitors:
            if has_ended(self.journal):
                return
            _monitors[self._key] = JobMonitor(
                self._cluster, self.workloads.kind, self.journal, self.history()
            )
        _monitors[self._key].sync()

    def wait(self, seconds: float) -> None:
        if monitor := _monitors.get(self._key):
            monitor.watcher.await_news(seconds)
        else:
            time.sleep(seconds)

    def transmit(self, request: Request) -> None:
        if isinstance(request, Cancel):
            self._cancel(request)
            return
        try:
            self._heard(request)
        except ApiError:
            if lacking := self._cluster.lacking(*exec_client.EXEC):
                forbidden = self._cluster.forbidden(lacking)
                raise BackendError(
                    f"A running job is reached by exec. {forbidden} A stall is reported without it."
                ) from None
            # Where the pod has yet to start, or is going, the records say so better.
            time.sleep(_STATUS_LAG)
            if any(pod.running and not pod.disrupted for pod in self._find(self._pod_of(0))):
                self._heard(request)

    def _heard(self, request: Request) -> bool:
        """A pod takes a request once, so it is safe to try again on a new connection."""
        if not (first := self.history().latest(0)):
            return False
        with suppress(ApiError), self.converse(first.name) as pod:  # The connection may have been cut.
            return pod.send(request).heard
        with self.converse(first.name) as pod:
            return pod.send(request).heard

    def _pod_of(self, rank: int) -> str:
        if not (entry := self.history().latest(rank)):
            raise BackendError(f"Job {self.journal.record.name} has no pod for rank {rank} yet.")
        return entry.name

    def _cancel(self, request: Cancel) -> None:
        """Ranks that are asked stop at once, and leave their logs and any warm pods. Others are deleted."""
        journal, history, began = self.journal, self.history(), time.time()
        heard = {entry.rank for entry in history.current.values() if entry.attempts and not entry.lost}
        all_running = len(heard) == journal.record.nodes and not history.waiting
        journal.store("stop", Stop(began))
        if journal.load("delivered") if history.pool else all_running:
            with suppress(ApiError):  # The workload is deleted instead.
                if self._heard(request):
                    return
        try:
            self.workloads.remove(history.workload)
        except BackendError:
            (journal.folder / "stop.json").unlink()
            raise
        journal.store("stop", Stop(began, deleted=True))

    def put(self, blob: Blob, parts: Iterable[bytes]) -> None:
        name = self._pod_of(0)
        with suppress(ApiError), self.converse(name) as pod:
            pod.get("")  # The parts can be read only once, so a connection that was cut must show first.
        with self.converse(name) as pod:
            pod.put(blob, parts)

    def get(self, rank: int, blob: Blob) -> Iterator[bytes]:
        lost = f"Rank {rank}'s {blob.name} of job {self.journal.record.name} cannot be had"
        entries = [each for each in self.history().current.values() if each.rank == rank and each.verdict]
        if blob.digest and not blob.way and not any(_names(each, blob) for each in entries):
            yield from self._get_live(rank, blob)
            return
        if not blob.digest:
            if not (receipt := transfers.receipt(self.journal, rank)):
                raise JobFailed(
                    f"{lost}: its pod and its log were gone before they were read. With a --storage that the "
                    "notebook can read too, a result outlives its pod."
                )
            yield from blobs.verified(self.get(rank, receipt), receipt)
            return
        for entry in entries if blob.way != "storage" else ():
            assert entry.verdict
            stream = self.journal.stream(entry.verdict.source)
            if blob.way == "log" and sum(map(len, _logged(stream, blob.name))) == blob.size:
                yield from _logged(stream, blob.name)
                return
            if self._may_enter(entry.name):
                with self.converse(entry.name) as pod:
                    parts = pod.get(blob.name)
                    if first := next(parts, None):
                        yield from itertools.chain([first], parts)
                        if self.history().submitted and not transfers.is_collecting(self.journal):
                            transfers.start(self.journal, "collect")  # The pod waits to be released.
                        return
        record, way_out = self.journal.record, _WAY_OUT
        if record.storage:
            storage = BlobStorage(record.storage, record.id)
            try:
                yield from storage.get(bytes.fromhex(blob.digest).hex())
                return
            except OSError as error:
                way_out = f"{storage.place} cannot be read from here ({error}). Attach from where it can."
        why = _WHY_LOST.get(blob.way or "", "that is too large for the pod's log")
        said = (f"{lost}: it is {size_text(blob.size or 0)}, and {why}.", blob.problem, way_out)
        raise JobFailed(" ".join(filter(None, said)))

    def _get_live(self, rank: int, blob: Blob) -> Iterator[bytes]:
        with self.converse(self._pod_of(rank)) as pod:
            parts = pod.get(blob.name)
            first = next(parts, b"")
            yield from itertools.chain([first], parts)
        if blob.size and not first:
            raise BackendError("its pod does not have it")

    def _may_enter(self, name: str) -> bool:
        return not self._cluster.lacking(*exec_client.EXEC) and any(pod.running for pod in self._find(name))

    def _find(self, name: str) -> list[Pod]:
        listed = self._cluster.get(self._cluster.path("pods"), fieldSelector=f"metadata.name={name}")
        return [Pod.from_json(each) for each in listed["items"]]

    def delete(self) -> None:
        history = self.history()
        if monitor := _monitors.pop(self._key, None):
            monitor.watcher.close()
        if history.pool:
            self.workloads.annotate(history.workload, {RECORD_PREFIX + self.journal.record.id: None})
        else:
            self.workloads.remove(history.workload)
        routes.clear_storage(self.journal.record)


def has_ended(journal: Journal) -> bool:
    """Whether the reconciler has concluded the job. That takes no fold of its records."""
    return bool((last := journal.last(BACKEND_SOURCE)) and last.kind == "ended")


def _names(entry: PodEntry, blob: Blob) -> bool:
    return bool(entry.verdict and any(each.digest == blob.digest for each in entry.verdict.outputs))


def _logged(stream: Path, name: str) -> Iterator[bytes]:
    # No record has come, so the blob reads as empty.
    with suppress(FileNotFoundError), open(stream, "rb") as lines:
        for line in lines:
            if b'"kind":"result"' in line[:300] and (event := decode(line)) and event.data.name == name:
                yield from map(base64.b64decode, event.data.parts)
