"""A process of its own for what must not wait on the kernel: the bundle, large blobs, the last status."""

import sys
import time
from contextlib import suppress

from ...history.journal import Journal
from ...protocol.errors import BackendError, JaxtrainError
from ...protocol.files import locked
from ...protocol.requests import Release, Run
from ...protocol.typed import from_json
from .. import reopen_backend
from . import exec_client, transfers
from .chunked_bundle import ChunkedBundle
from .cluster import ApiError
from .pipe import PodPipe
from .watching.watcher import Watcher
from .workloads import JOB_SET_STATUS, condition

_FAILING_SECONDS = 300.0


def deliver(pipe: PodPipe) -> None:
    journal, history = pipe.journal, pipe.history()
    delivery = journal.load("delivery")
    order = from_json(Run, delivery["order"])
    bundle = ChunkedBundle(journal.bundle, order.files, delivery["pieces"])
    watcher = Watcher(pipe.workloads.cluster, pipe.workloads.kind, history.workload)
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
        if not transfers.must_deliver(journal, pod.uid):
            return
        try:
            with pipe.converse(pod.name) as conversation:
                if history.pool and journal.load("delivered"):
                    conversation.resume_pool()
                if receipt := exec_client.deliver(conversation, order, bundle, begin=lambda: None):
                    journal.store("delivered", {**receipt, "uid": pod.uid})
                    return
        except ApiError as error:  # At first, the pod has not unpacked the runner yet.
            failing_since = failing_since or time.monotonic()
            if error.status == 403 or time.monotonic() > failing_since + _FAILING_SECONDS:
                journal.store("undeliverable", str(error))
                return
            pause = min(0.1 + (time.monotonic() - failing_since) / 4, 5)


def collect(pipe: PodPipe) -> None:
    deadline = time.monotonic() + _FAILING_SECONDS
    for entry in sorted(pipe.history().current.values(), key=lambda each: each.rank):
        held = [blob for blob in (entry.verdict.outputs if entry.verdict else ()) if blob.way == "exec"]
        while held:
            try:
                pipe.fetch(entry.rank, held[-1])
            except BackendError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(2)
                continue
            if held.pop() and not held:
                with suppress(ApiError), pipe.converse(entry.name) as pod:  # It may end before it answers.
                    pod.send(Release())


def show_failure(pipe: PodPipe) -> None:
    """Correct a TrainJob that reads Complete only because its pods may not fail.

    Trainer clears a Failed condition that anyone else sets on a TrainJob, and copies that of its JobSet.
    A JobSet that fails deletes the pods that still run, with their logs, so this waits for the end.
    """
    workloads, name, deadline = pipe.workloads, pipe.history().workload, time.monotonic() + _FAILING_SECONDS
    while not condition(workload := workloads.find(name), "Complete"):
        if not workload or condition(workload, "Failed") or time.monotonic() > deadline:
            return
        time.sleep(0.5)
    failed = {
        "type": "Failed",
        "status": "True",
        "reason": "FailedJobs",
        "message": "The job's code failed, or was cancelled. The pods' logs have the cause.",
        "lastTransitionTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    path = workloads.cluster.path("jobsets", name, "status", api=f"{JOB_SET_STATUS.group}/v1alpha2")
    workloads.cluster.send("PATCH", path, {"status": {"conditions": [failed], "terminalState": "Failed"}})


def main() -> None:
    errand, name = sys.argv[1:]
    if not (journal := Journal.find(name)):
        return
    pipe = reopen_backend(journal.record).pipe(journal)
    assert isinstance(pipe, PodPipe)
    with suppress(FileNotFoundError):  # The job was deleted meanwhile.
        try:
            if errand == "deliver":
                with locked(journal.folder / "delivering", wait=False) as ours:
                    if ours:
                        deliver(pipe)
                return
            if errand == "show-failure":
                show_failure(pipe)
                return
            collect(pipe)
            if errand == "collect-and-delete":
                pipe.workloads.remove(pipe.history().workload)
        except JaxtrainError as error:
            sys.exit(str(error))
