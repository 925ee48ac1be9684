"""A pod's first process: the keeper of its rank, which also holds its blobs until they are fetched."""

import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from ....protocol.events import Event
from ....protocol.files import write_whole
from ....protocol.records import Status, Verdict
from ...forking import ForkServer, fork, wait_for_supervisor
from ...leader_server import listen
from ...rank.tracebacks import RUNTIME
from . import predecessors, presence, trainer_status
from .plan import (
    CONTROL_PORT,
    EXIT_THIS_RANK,
    EXIT_WHOLE_JOB,
    HELD,
    ONLY_COPY,
    PEER_PORT,
    SECRETS,
    PodFolder,
    PodPlan,
)
from .pod_job import PodJob, patience, verdict_in

_EXIT_TERMINATED = 128 + signal.SIGTERM
_HEARTBEAT = 10.0
# How long a paused session's pod waits for its variables to be fetched. Others want its node.
_PAUSE_PATIENCE = 600.0


class _FirstProcess:
    def __init__(self, pod: PodFolder) -> None:
        self._rank = int(os.environ["JAXTRAIN_POD_RANK"])
        pod.plan = replace(pod.plan, hosts=predecessors.own_hosts(pod.plan.hosts, self._rank))
        self._pod, self._plan = pod, pod.plan
        self._presence = presence.Presence(self._rank, time.time())
        self._listener: socket.socket | None = None
        self._supervisor: int | None = None
        self._terminated = False
        self._verdict: Event[Verdict] | None = None

    def run(self) -> NoReturn:
        plan, pod = self._plan, self._pod
        signal.signal(signal.SIGTERM, self._on_sigterm)
        write_whole(pod.presence, [self._presence.encode()])
        if plan.restarts or (plan.nodes > 1 and plan.order.arrives_by == "exec"):
            fork(lambda: presence.serve(listen(PEER_PORT), pod))
        if self._rank == 0 and trainer_status.URL in os.environ:
            fork(lambda: trainer_status.keep_posting(pod.root / "progress"))
        if self._rank == 0:
            self._listener = listen(CONTROL_PORT)
        if not verdict_in(pod.workdir):  # Else the container was restarted after the job had ended.
            self._run_job()
        self._verdict = verdict_in(pod.workdir)
        if self._verdict and (not self._terminated or self._is_pausing()):
            self._await_collection(self._verdict)
        self._exit()

    def _run_job(self) -> None:
        job = PodJob(self._pod, self._rank, _load_secrets(self._plan))
        if not (placement := job.prepare()):
            return
        # Libraries read their variables as they load, so workers that get theirs late must start cold.
        settings, forkable = ForkServer(may_fork=not self._plan.variables_in_bundle).prepare(placement)
        if self._plan.restarts:
            job.await_predecessors(self._presence)
        self._supervisor = fork(
            partial(job.supervise, self._listener, settings, replace(placement, forkable=forkable))
        )
        wait_for_supervisor(self._supervisor)
        self._supervisor = None

    def _await_collection(self, verdict: Event[Verdict]) -> None:
        """The only copy of a job's result is never given up. The job's deletion ends the wait."""
        repeated = time.monotonic()
        deadline = repeated + (_PAUSE_PATIENCE if self._plan.is_allocation else patience())
        has_result = self._plan.is_warm or verdict.data.status is Status.SUCCEEDED
        is_only_copy = has_result and (self._pod.workdir / ONLY_COPY).exists()
        while self._holds_a_blob() and (is_only_copy or time.monotonic() < deadline):
            time.sleep(0.1)
            if time.monotonic() > repeated + _HEARTBEAT:  # The first may have gone with a rotated log.
                repeated = time.monotonic()
                os.write(1, verdict.encode())

    def _holds_a_blob(self) -> bool:
        return (self._pod.workdir / HELD).exists()

    def _is_pausing(self) -> bool:
        """Then the rest of the grace period is for the notebook to fetch the variables in."""
        return self._plan.is_allocation and self._holds_a_blob()

    def _on_sigterm(self, *_: object) -> None:
        self._terminated = True
        with suppress(OSError):  # A full disk must not keep the signal from the supervisor.
            write_whole(self._pod.presence, [replace(self._presence, leaving=True).encode()])
        if self._supervisor:
            with suppress(ProcessLookupError):  # It has just ended.
                os.kill(self._supervisor, signal.SIGTERM)
        elif not self._is_pausing():
            self._exit()

    def _exit(self) -> NoReturn:
        if self._verdict:
            with suppress(OSError):  # The verdict is in the log too.
                Path("/dev/termination-log").write_bytes(self._verdict.encode())
            if self._rank == 0 and trainer_status.URL in os.environ:
                trainer_status.post(self._pod.root / "progress")
        else:
            os._exit(_EXIT_TERMINATED if self._terminated else 1)
        verdict = self._verdict.data
        # Where a failed container is restarted, and in the end deleted with its log, none may fail.
        if self._plan.restarts or verdict.status is Status.SUCCEEDED:
            os._exit(0)
        if self._plan.is_allocation and verdict.status is Status.CANCELLED and not verdict.absent:
            os._exit(0)  # It was closed, or has paused by its own choice.
        if verdict.absent and not self._terminated:
            # The Job will delete the pods that still run, with their logs, so the others go first.
            time.sleep(10 if self._rank > 1 else 5)
            os._exit(EXIT_WHOLE_JOB)
        os._exit(EXIT_THIS_RANK)


def _load_secrets(plan: PodPlan) -> list[str]:
    """Make each key of the Secrets a variable, and return the values. A TrainJob has no `envFrom`."""
    values = {}
    for number in range(plan.secrets):
        for file in Path(SECRETS, str(number)).iterdir():
            if file.is_file() and b"\0" not in (content := file.read_bytes()):
                values[file.name] = os.fsdecode(content)
    os.environ.update({name: value for name, value in values.items() if name not in plan.variables})
    return [value.strip() for value in values.values()]


def main() -> None:
    pod = PodFolder(Path(RUNTIME).parent)
    # The image may have no home, and no name, for the pod's user.
    if not os.access(os.environ.get("HOME", "/"), os.W_OK):
        (pod.root / "home").mkdir(exist_ok=True)
        os.environ["HOME"] = str(pod.root / "home")
    os.environ.setdefault("USER", "jaxtrain")
    _FirstProcess(pod).run()
