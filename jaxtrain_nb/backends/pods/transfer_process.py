"""A process of its own that sends a job's bundle once rank 0 runs, or collects its large results."""

import sys
import time
from contextlib import suppress
from typing import cast

from ...client.feed import Feed
from ...history.journal import Journal
from ...node.hosts.pod.contract import Order
from ...protocol.errors import JaxtrainError
from . import downloads, exec_client, transfers
from .backend import PodBackend
from .chunked_bundle import ChunkedBundle
from .cluster import ApiError
from .pod_history import PodHistory
from .watcher import Watcher
from .workloads import condition

_FAILING_SECONDS = 300.0


def deliver(backend: PodBackend, journal: Journal, history: PodHistory) -> None:
    delivery = journal.load("delivery")
    order, chunked = (
        Order(**delivery["order"]),
        ChunkedBundle(journal.bundle, delivery["order"]["files"], delivery["pieces"]),
    )
    watcher = Watcher(backend.cluster, backend.kind, history.workload)
    watcher.start()
    failing_since, pause = None, 0.0
    while watcher.rest(pause) and journal.bundle.exists() and not journal.load("stop"):
        watcher.touch()
        pause = 0.02
        if watcher.workload is None or condition(watcher.workload, "Complete", "Failed"):
            return
        pod = next((each for each in watcher.pods.values() if each.rank == 0 and each.running), None)
        if not pod or pod.disrupted:
            continue
        if not transfers.must_deliver(journal, pod.uid, history.pool):
            return
        try:
            if receipt := exec_client.deliver(backend.cluster, pod.name, order, chunked):
                journal.store("delivered", {**receipt, "uid": pod.uid})
                return
        except ApiError as error:  # At first, the pod has not unpacked the runner yet.
            failing_since = failing_since or time.monotonic()
            if error.status == 403 or time.monotonic() > failing_since + _FAILING_SECONDS:
                journal.store("undeliverable", str(error))
                return
            pause = min(0.1 + (time.monotonic() - failing_since) / 4, 5)


def collect(backend: PodBackend, journal: Journal, history: PodHistory) -> None:
    deadline = time.monotonic() + _FAILING_SECONDS
    for rank, verdict in sorted(history.verdicts.items()):
        while verdict.get("result", {}).get("way") == "exec":
            try:
                downloads.fetch(backend.cluster, journal, history, rank)
                break
            except ApiError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(2)


def main() -> None:
    errand, name = sys.argv[1:]
    journal = Journal.find(name)
    if not journal or not (history := PodHistory.load(journal)):
        return
    backend = cast(PodBackend, Feed(journal).backend)
    with suppress(FileNotFoundError):  # The job was deleted meanwhile.
        try:
            if errand == "deliver":
                with transfers.exclusively(journal.folder / "delivering", wait=False) as ours:
                    if ours:
                        deliver(backend, journal, history)
                return
            collect(backend, journal, history)
            if errand == "collect-and-delete":
                backend.remove(history.workload)
        except JaxtrainError as error:
            sys.exit(str(error))
