"""A process of its own for what must not wait on the kernel: the bundle, large blobs, a queue's wishes."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from ...history.journal import Journal
from ...node.hosts.pod.plan import HELD, PIECES, WORKDIR
from ...protocol.errors import BackendError, JaxtrainError
from ...protocol.files import locked
from .. import reopen_backend
from ..chunked_bundle import ChunkedBundle
from ..relay import files, link
from . import transfers
from .cluster import ApiError
from .guarding import Guard
from .pipe import PodPipe
from .watching.pod_history import PodEntry
from .watching.reconciler import StopRequest
from .watching.watcher import Watcher
from .workloads import condition

_FAILING_SECONDS = 300.0
_PODS_AT_ONCE = 8


def deliver(pipe: PodPipe) -> None:
    journal, delivery = pipe.journal, transfers.Delivery.of(pipe.journal)
    assert delivery
    bundle = ChunkedBundle(journal.bundle, delivery.files, delivery.pieces)
    watcher = Watcher(pipe.workloads.cluster, pipe.workloads.kind, journal.record.id)
    watcher.start()
    failing_since, pause = None, 0.0
    while watcher.rest(pause) and journal.bundle.exists() and not StopRequest.of(journal):
        watcher.touch()
        pause = 0.02
        if watcher.workload is None or condition(watcher.workload, "Complete", "Failed"):
            return
        pod = next((each for each in watcher.pods.values() if each.rank == 0 and each.running), None)
        if not pod or pod.disrupted:
            continue
        if delivery.received_by == pod.uid:
            return
        try:
            files.put_bundle(PIECES, bundle, [pipe.node(pod.name)])
            replace(delivery, received_by=pod.uid).save(journal)
            return
        except BackendError as error:  # At first, the pod has not unpacked the runner yet.
            failing_since = failing_since or time.monotonic()
            is_forbidden = isinstance(error, ApiError) and error.status == 403
            if is_forbidden or time.monotonic() > failing_since + _FAILING_SECONDS:
                replace(delivery, problem=str(error)).save(journal)
                return
            pause = min(0.1 + (time.monotonic() - failing_since) / 4, 5)


def collect(pipe: PodPipe) -> None:
    """From several pods at once, since those that are being stopped have little time."""
    deadline = time.monotonic() + _FAILING_SECONDS

    def collect_from(entry: PodEntry) -> None:
        held = [blob for blob in (entry.verdict.outputs if entry.verdict else ()) if blob.way == "exec"]
        while held:
            try:
                pipe.fetch(entry.rank, held[0])
            except BackendError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(2)
                continue
            if held.pop(0) and not held:
                with suppress(BackendError):  # It may end before it answers.
                    link.call(pipe.node(entry.name), "remove", f"{WORKDIR}/{HELD}")

    with ThreadPoolExecutor(_PODS_AT_ONCE) as pool:
        list(pool.map(collect_from, sorted(pipe.history().current.values(), key=lambda each: each.rank)))


def main() -> None:
    task, name = sys.argv[1:]
    if not (journal := Journal.find(name)):
        return
    backend = reopen_backend(journal.record)
    pipe = backend.pipe(journal)
    assert isinstance(pipe, PodPipe)
    with suppress(FileNotFoundError):  # The job was deleted meanwhile.
        try:
            if task == "deliver":
                with locked(journal.folder / "delivering", wait=False) as ours:
                    if ours:
                        deliver(pipe)
                return
            if task == "guard":
                with locked(journal.folder / "guarding", wait=False) as ours:
                    if ours:
                        Guard(backend, pipe).run()
                return
            with locked(journal.folder / "collecting"):
                collect(pipe)
            if task == "collect-and-delete":
                pipe.workloads.remove(pipe.history().workload)
        except JaxtrainError as error:
            sys.exit(str(error))
