"""A pod's first process: the keeper of its rank, which also holds its blobs until they are fetched.

A pod ends its records with `verdict`, not `ended`. Only the notebook can tell a failure from a
suspension, after which the job carries on in new pods.
"""

import json
import os
import secrets
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from ....protocol.errors import SetupError
from ....protocol.events import Event, decode
from ....protocol.files import write_whole
from ....protocol.masking import Mask
from ....protocol.records import Failure, Phase, Status, Verdict
from ....protocol.settings import may_retry
from ... import bundles
from ...forking import fork
from ...keeper import Keeper
from ...leader_server import listen
from ...rank.tracebacks import RUNTIME
from ...supervisor import Conclusion
from ...writer import RecordWriter
from . import gathering, outputs, predecessors, presence, trainer_status
from .plan import (
    CONTROL_PORT,
    EXIT_THIS_RANK,
    EXIT_WHOLE_JOB,
    HELD,
    ONLY_COPY,
    PEER_PORT,
    SECRETS,
    VARIABLES,
    PodFolder,
    PodPlan,
    patience,
)
from .pod_log import PodLog, Recap

_EXIT_TERMINATED = 128 + signal.SIGTERM
_HEARTBEAT = 10.0
# How long a paused session's pod waits for its variables to be fetched. Others want its node.
_PAUSE_PATIENCE = 600.0


class _PodKeeper(Keeper):
    """Writes the rank's records to the pod's log. A lost supervisor is for Kubernetes to replace."""

    def __init__(self, pod: PodFolder, rank: int) -> None:
        self._pod, self._plan, self._rank = pod, pod.plan, rank
        self._presence = presence.Presence(rank, time.time())
        super().__init__(pod.placement(rank), (signal.SIGTERM,))
        self.attempt = earlier.attempt if (earlier := self._remembered()) else 0
        failures = int(os.environ.get("JAXTRAIN_POD_FAILURES") or 0)
        self.placement = replace(self.placement, attempt=max(self.attempt, failures) + 1)

    def live(self) -> NoReturn:
        """The whole life of the container."""
        plan, pod = self._plan, self._pod
        write_whole(pod.presence, [self._presence.encode()])
        if plan.restarts or (plan.nodes > 1 and plan.order.arrives_by == "exec"):
            fork(lambda: presence.serve(listen(PEER_PORT), pod))
        if self._rank == 0 and trainer_status.URL in os.environ:
            fork(lambda: trainer_status.keep_posting(pod.root / "progress"))
        listener = listen(CONTROL_PORT) if self._rank == 0 else None
        # A container that is restarted after the job has ended finds its verdict.
        if not self._verdict() and self._prepare():
            self.run_once(listener)
        if (verdict := self._verdict()) and (not self.signals or self._is_pausing()):
            self._await_collection(verdict)
        self._exit()

    def _prepare(self) -> bool:
        """Unpack the bundle. If the job must not or cannot run here, give the verdict and return False."""
        plan, bundle = self._plan, Path(self.placement.bundle)
        self.placement.inbox.mkdir(parents=True, exist_ok=True)
        hidden = _load_secrets(plan)
        self._log = log = self._open_log()
        log.mask = Mask({**os.environ, **hidden})
        if not may_retry(self.placement.attempt - 1, plan.retries):
            log.attempt = plan.retries + 1
            self._give_up(
                "lost", "was lost with its container, and no --retries are left, so it is not run again"
            )
            return False
        log.emit(Phase("pending"))
        try:
            gathering.gather(self._pod, self._rank)
            bundles.unpack(plan.order.files, self._pod.blobs, bundle)
        except (SetupError, OSError) as error:
            self._give_up("setup", f"could not get the job's code and values: {error}")
            return False
        if plan.variables_in_bundle:
            os.environ.update(json.loads((bundle / VARIABLES).read_bytes()))
            log.mask = Mask({**os.environ, **hidden})
        self.placement = replace(self.placement, patience=patience())
        # Libraries read their variables as they load, so workers that get theirs late must start cold.
        self.preload(may_fork=not plan.variables_in_bundle)
        if plan.restarts:
            predecessors.wait(self._pod, self._presence, patience(), log.emit)
        return True

    def _open_log(self) -> RecordWriter:
        copy = None
        if self._plan.is_allocation:
            copy = self._open()
            copy.resume()
        log = PodLog(open(1, "wb", closefd=False), copy)  # noqa: SIM115
        source = f"{self._plan.order.job}.{self._rank}.{secrets.token_hex(4)}"
        writer = RecordWriter(log, self._rank, self.placement.attempt, source)
        writer.observers += [self._remember, Recap(writer)]
        if self._rank == 0 and trainer_status.URL in os.environ:
            writer.observers.append(trainer_status.ProgressWriter(self._pod.root / "progress"))
        return writer

    def _remember(self, event: Event[Any]) -> None:
        if event.attempt > self.attempt or isinstance(event.data, Verdict):
            self.attempt = event.attempt
            write_whole(self._pod.milestone, [event.encode()])

    def _remembered(self) -> Event[Any] | None:
        return decode(self._pod.milestone.read_bytes()) if self._pod.milestone.exists() else None

    def _verdict(self) -> Event[Verdict] | None:
        event = self._remembered()
        return event if event and isinstance(event.data, Verdict) else None

    def _give_up(self, cause: str, message: str) -> None:
        self._log.emit(Failure(cause, message))
        self._log.emit(Verdict(Status.FAILED, absent=True))

    def _begin(self) -> RecordWriter:
        return self._log

    def _conclude(self, end: Conclusion | None, writer: RecordWriter) -> None:
        if end:
            # A result in storage says that the job has succeeded, which one rank's does not.
            names = [b.name for b in end.blobs if b.name != "result" or end.status is Status.SUCCEEDED]
            writer.emit(
                Verdict(end.status, end.reason, end.absent, outputs.publish(self._pod, names, writer))
            )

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

    def _on_signal(self, number: int, frame: object) -> None:
        with suppress(OSError):  # A full disk must not keep the signal from the supervisor.
            write_whole(self._pod.presence, [replace(self._presence, leaving=True).encode()])
        super()._on_signal(number, frame)
        if not self._supervisor and not self._is_pausing():
            self._exit()

    def _exit(self) -> NoReturn:
        if not (event := self._verdict()):
            os._exit(_EXIT_TERMINATED if self.signals else 1)
        with suppress(OSError):  # The verdict is in the log too.
            Path("/dev/termination-log").write_bytes(event.encode())
        if self._rank == 0 and trainer_status.URL in os.environ:
            trainer_status.post(self._pod.root / "progress")
        verdict = event.data
        # Where a failed container is restarted, and in the end deleted with its log, none may fail.
        if self._plan.restarts or verdict.status is Status.SUCCEEDED:
            os._exit(0)
        if self._plan.is_allocation and verdict.status is Status.CANCELLED and not verdict.absent:
            os._exit(0)  # It was closed, or has paused by its own choice.
        if verdict.absent and not self.signals:
            # The Job will delete the pods that still run, with their logs, so the others go first.
            time.sleep(10 if self._rank > 1 else 5)
            os._exit(EXIT_WHOLE_JOB)
        os._exit(EXIT_THIS_RANK)


def _load_secrets(plan: PodPlan) -> dict[str, str]:
    """Make each key of the Secrets a variable, and return them for a `Mask`. A TrainJob has no `envFrom`."""
    values = {}
    for number in range(plan.secrets):
        for file in Path(SECRETS, str(number)).iterdir():
            if file.is_file() and b"\0" not in (content := file.read_bytes()):
                values[file.name] = os.fsdecode(content)
    os.environ.update({name: value for name, value in values.items() if name not in plan.variables})
    return {f"{name}_SECRET": value.strip() for name, value in values.items()}


def main() -> None:
    pod = PodFolder(Path(RUNTIME).parent)
    # The image may have no home, and no name, for the pod's user.
    if not os.access(os.environ.get("HOME", "/"), os.W_OK):
        (pod.root / "home").mkdir(exist_ok=True)
        os.environ["HOME"] = str(pod.root / "home")
    os.environ.setdefault("USER", "jaxtrain")
    rank = int(os.environ["JAXTRAIN_POD_RANK"])
    pod.plan = replace(pod.plan, hosts=predecessors.own_hosts(pod.plan.hosts, rank))
    _PodKeeper(pod, rank).live()
