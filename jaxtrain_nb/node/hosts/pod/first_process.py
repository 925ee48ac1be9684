"""A pod's first process: an allocation that runs one job, or with `--keep-warm` one after another."""

import os
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from ....protocol.events import Event
from ....protocol.files import write_whole
from ....protocol.records import Status, Verdict
from ....protocol.requests import RunJob
from ....protocol.settings import Placement, Settings
from ...allocation import Allocation, fork, wait_for_supervisor
from ...leader_server import listen
from ...rank.tracebacks import RUNTIME
from . import peers, predecessors, trainer_status
from .plan import CONTROL_PORT, EXIT_THIS_RANK, EXIT_WHOLE_JOB, PEER_PORT, SECRETS, PodFolder, PodPlan
from .pod_job import PodJob, patience, verdict_in

_EXIT_TERMINATED = 128 + signal.SIGTERM
_HEARTBEAT = 10.0
# How long a paused session's pod waits for its variables to be fetched. Others want its node.
_PAUSE_PATIENCE = 600.0
_SPARE_BYTES = 2 << 30


class _FirstProcess:
    def __init__(self, pod: PodFolder) -> None:
        self._rank = int(os.environ["JAXTRAIN_POD_RANK"])
        pod.plan = replace(pod.plan, hosts=predecessors.own_hosts(pod.plan.hosts, self._rank))
        self._pod, self._plan = pod, pod.plan
        self._presence = peers.Presence(self._rank, time.time())
        # Libraries read their variables as they load, so workers that get theirs late must start cold.
        self._allocation = Allocation(may_fork=not pod.plan.variables_in_bundle)
        self._listener: socket.socket | None = None
        self._supervisor: int | None = None
        self._terminated = False
        self._verdict: Event[Verdict] | None = None
        self._heartbeat = 0.0

    def run(self, done: int) -> NoReturn:
        """`done` counts the jobs that this pod ran before it changed to the Python of `--pip`."""
        plan, pod = self._plan, self._pod
        signal.signal(signal.SIGTERM, self._on_sigterm)
        write_whole(pod.presence, [self._presence.encode()])
        shares = plan.nodes > 1 and (not plan.order or plan.order.arrives_by == "exec")
        if not done and (shares or plan.restarts):
            fork(lambda: peers.serve(listen(PEER_PORT), pod))
        if not done and self._rank == 0 and trainer_status.URL in os.environ:
            fork(lambda: trainer_status.keep_posting(pod.root / "progress"))
        if self._rank == 0:
            self._listener = listen(CONTROL_PORT)
        if plan.order:
            self._run_job(plan.order)
        else:
            self._run_orders(done)
        self._await_collection()
        self._exit()

    def _await_collection(self) -> None:
        """The only copy of a job's result is never given up. The job's deletion ends the wait."""
        deadline = time.monotonic() + (_PAUSE_PATIENCE if self._plan.session else patience())
        while self._holds_a_blob() and (time.monotonic() < deadline or self._holds_a_result()):
            self._idle(0.1)

    def _holds_a_result(self) -> bool:
        """Whether a job that has succeeded has left a blob which is nowhere else."""
        verdicts = (verdict_in(mark.parent) for mark in self._pod.jobs.glob("*/only-copy"))
        return any(verdict and verdict.data.status is Status.SUCCEEDED for verdict in verdicts)

    def _holds_a_blob(self) -> bool:
        return any(self._pod.jobs.glob("*/held"))

    def _is_pausing(self) -> bool:
        """Then the rest of the grace period is for the notebook to fetch the variables in."""
        return self._plan.session and self._holds_a_blob()

    def _on_sigterm(self, *_: object) -> None:
        self._terminated = True
        with suppress(OSError):  # A full disk must not keep the signal from the supervisor.
            write_whole(self._pod.presence, [replace(self._presence, leaving=True).encode()])
        if self._supervisor:
            with suppress(ProcessLookupError):  # It has just ended.
                os.kill(self._supervisor, signal.SIGTERM)
        elif not self._is_pausing():
            self._exit()

    def _run_job(self, order: RunJob) -> Placement | None:
        folder, placement, self._verdict = self._pod.jobs / order.job, None, None
        if not verdict_in(folder):  # Else the container was restarted after the job had ended.
            job = PodJob(self._pod, order, self._rank, _load_secrets(self._plan))
            if placement := job.prepare():
                self._pod.blobs.trim(order.digests, _SPARE_BYTES)
                settings, forkable = self._allocation.prepare(placement)
                placed = replace(placement, forkable=forkable)
                if self._plan.restarts:
                    job.await_predecessors(self._presence)
                self._supervisor = fork(partial(job.supervise, self._listener, settings, placed))
                self._allocation.remember_files()
                wait_for_supervisor(self._supervisor)
                self._supervisor = None
        self._verdict, self._heartbeat = verdict_in(folder), time.monotonic()
        if (self._terminated and not self._is_pausing()) or not self._verdict:
            self._exit()
        return placement

    def _run_orders(self, done: int) -> None:
        while order := self._next_order(done):
            for folder in sorted(self._pod.jobs.iterdir(), key=os.path.getmtime)[:-2]:
                if not (folder / "held").exists():
                    shutil.rmtree(folder, ignore_errors=True)
            placement = self._run_job(order)
            done += 1
            if not placement or (self._verdict and self._verdict.data.absent):
                self._pod.closed.touch()
                return
            python = Allocation.python_for(Settings.read(Path(placement.bundle)), placement.cache)
            self._allocation.renew("hosts.pod.first_process", [str(done)], python)

    def _next_order(self, done: int) -> RunJob | None:
        """Rank 0 decides when the pods have been idle for long enough; the others follow it."""
        pod, name = self._pod, f"orders/{done + 1}"
        deadline = time.monotonic() + (pod.order(done).keep_warm if done else patience())
        unwanted = time.monotonic() + (self._plan.first_wait or patience()) if not done else deadline
        self._allocation.warm_up()
        while not (pod.root / name).exists():
            if self._rank == 0:
                now = time.monotonic()
                late = now > deadline or (now > unwanted and not any(pod.blobs.folder.iterdir()))
                if (late or pod.closed.exists()) and self._close(name):
                    if not done:
                        print("[jaxtrain] No notebook sent these warm pods a job, so they end.")
                    time.sleep(0.1)  # For the others to hear of it.
                    return None
                self._idle(0.01)
                continue
            try:
                peers.fetch((self._plan.host(0), PEER_PORT), name, pod)
                self._idle(0)
            except peers.Closed:
                return None
            except OSError:
                if time.monotonic() > deadline:
                    return None
                self._idle(0.05)
        return pod.order(done + 1)

    def _close(self, next_order: str) -> bool:
        with self._pod.claim() as ours:
            if ours and not (self._pod.root / next_order).exists():
                self._pod.closed.touch()
        return self._pod.closed.exists()

    def _idle(self, seconds: float) -> None:
        """The verdict is repeated, since the first may have gone with a rotated log."""
        time.sleep(seconds)
        if self._verdict and time.monotonic() > self._heartbeat + _HEARTBEAT:
            self._heartbeat = time.monotonic()
            os.write(1, self._verdict.encode())

    def _exit(self) -> NoReturn:
        if self._verdict:
            with suppress(OSError):  # The verdict is in the log too.
                Path("/dev/termination-log").write_bytes(self._verdict.encode())
            if self._rank == 0 and trainer_status.URL in os.environ:
                trainer_status.post(self._pod.root / "progress")
        if self._terminated and not (self._verdict and self._plan.order):
            os._exit(_EXIT_TERMINATED)
        if not self._verdict:
            os._exit(1)
        verdict = self._verdict.data
        if not self._plan.order:
            os._exit(EXIT_WHOLE_JOB if verdict.absent else 0)
        # Where a failed container is restarted, and in the end deleted with its log, none may fail.
        if self._plan.restarts or verdict.status is Status.SUCCEEDED:
            os._exit(0)
        if self._plan.session and verdict.status is Status.CANCELLED and not verdict.absent:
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
    _FirstProcess(pod).run(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
