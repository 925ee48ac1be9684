"""The pipe to a job's pods: records from their logs; requests and blobs by exec, storage or log."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...history.journal import Journal
from ...node.blob_storage import BlobStorage
from ...node.hosts.pod.plan import WORKDIR
from ...protocol import blobs
from ...protocol.errors import BackendError, JobFailed
from ...protocol.records import Blob
from ...protocol.requests import Cancel, Request
from ...protocol.settings import Placement
from ...protocol.wording import size_text
from ..base import Pipe, inline_blob
from ..chunked_bundle import ChunkedBundle
from ..relay import files, link
from . import routes, transfers
from .cluster import ApiError
from .pod_exec import EXEC, PodNode
from .watching.idle_pods import has_ended
from .watching.monitor import JobMonitor
from .watching.pod_history import PodEntry, PodHistory
from .watching.reconciler import StopRequest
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

# Only its folders count, as a pod's relay finds them.
_RANK = Placement(0, bundle="", workdir=WORKDIR, cwd="", cache="")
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
        if history := PodHistory.of(self.journal):
            return history
        job = self.journal.record.id
        owners = (each["metadata"] for each in self.workloads.ours())
        name = next(
            (each["name"] for each in owners if RECORD_PREFIX + job in each.get("annotations", {})), job
        )
        history = PodHistory(name, server=self._cluster.server)
        history.save(self.journal)
        return history

    def node(self, pod: str) -> PodNode:
        return PodNode.of(self._cluster, pod)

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
            if lacking := self._cluster.lacking(*EXEC):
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
        leave = partial(link.call, self.node(first.name), "leave", [str(_RANK.inbox)], data=request.encode())
        with suppress(ApiError):  # The connection may have been cut.
            return bool(leave())
        return bool(leave())

    def _pod_of(self, rank: int) -> str:
        if not (entry := self.history().latest(rank)):
            raise BackendError(f"Job {self.journal.record.name} has no pod for rank {rank} yet.")
        return entry.name

    def _cancel(self, request: Cancel) -> None:
        """Ranks that are asked stop at once, and leave their logs. Others are deleted."""
        journal, history, began = self.journal, self.history(), time.time()
        heard = {entry.rank for entry in history.current.values() if entry.attempts and not entry.lost}
        all_running = len(heard) == journal.record.nodes and not history.waiting
        StopRequest(began).save(journal)
        if all_running and not journal.record.is_of_another_version:
            with suppress(ApiError):  # The workload is deleted instead.
                if self._heard(request):
                    return
        try:
            self.workloads.remove(history.workload)
        except BackendError:
            (journal.folder / StopRequest.FILE).unlink()
            raise
        StopRequest(began, deleted=True).save(journal)

    def put(self, blob: Blob, parts: Iterable[bytes]) -> None:
        files.put(str(_RANK.received), [(blob, parts, [self._first_node()])])

    def put_bundle(self, bundle: ChunkedBundle) -> None:
        files.put_bundle(str(_RANK.received), bundle, [self._first_node()])

    def _first_node(self) -> PodNode:
        """Rank 0's pod. Parts can be read only once, so a connection that was cut must show before."""
        node = self.node(self._pod_of(0))
        link.ask(node, "missing", str(_RANK.received), []).exception()
        return node

    def get(self, rank: int, blob: Blob) -> Iterator[bytes]:
        lost = f"Rank {rank}'s {blob.name} of job {self.journal.record.name} cannot be had"
        entries = [each for each in self.history().current.values() if each.rank == rank and each.verdict]
        if blob.digest and not blob.way and not any(_names(each, blob) for each in entries):
            yield from self._from_pod(self._pod_of(rank), blob)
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
            if blob.way == "log" and sum(map(len, inline_blob(stream, blob.name))) == blob.size:
                yield from inline_blob(stream, blob.name)
                return
            if self._may_enter(entry.name):
                with suppress(link.RelayError):  # Its pod no longer has it.
                    yield from self._from_pod(entry.name, blob)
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

    def _from_pod(self, name: str, blob: Blob) -> Iterator[bytes]:
        return files.get(self.node(name), str(_RANK.output(blob.name)), blob.size)

    def _may_enter(self, name: str) -> bool:
        return not self._cluster.lacking(*EXEC) and any(pod.running for pod in self._find(name))

    def _find(self, name: str) -> list[Pod]:
        listed = self._cluster.get(self._cluster.path("pods"), fieldSelector=f"metadata.name={name}")
        return [Pod.from_json(each) for each in listed["items"]]

    def delete(self) -> None:
        history = self.history()
        if monitor := _monitors.pop(self._key, None):
            monitor.watcher.close()
        if history.workload == self.journal.record.id:  # In format 1, jobs on warm pods shared theirs.
            self.workloads.remove(history.workload)
        routes.clear_storage(self.journal.record)


def _names(entry: PodEntry, blob: Blob) -> bool:
    return bool(entry.verdict and any(each.digest == blob.digest for each in entry.verdict.outputs))
