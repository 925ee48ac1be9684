"""One job in one pod: gather its bundle, supervise it, and leave a verdict.

A pod ends its records with `verdict`, not `ended`. Only the notebook can tell a failure from a
suspension, after which the job carries on in new pods.
"""

import itertools
import os
import random
import secrets
import signal
import socket
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ....protocol.events import Event, Status
from ....protocol.masking import Mask
from ....protocol.settings import Placement, Settings
from ....protocol.wording import duration_text
from ...blob_storage import BlobStorage
from ...blobs import Store, write_whole
from ...rank.tracebacks import SetupError
from ...supervisor import Supervisor
from ...writer import RecordWriter
from . import outputs, peers, trainer_status
from .contract import CONTROL_PORT, COORDINATOR_PORT, PEER_PORT, Order, PodPlan

# Logs rotate at 10 MiB, about ten seconds after they get there.
_RECAP_BYTES, _RECAP_DELAY = 4 << 20, 15.0


def patience() -> float:
    """How long a pod waits for its bundle, for its peers, and for its result to be collected."""
    with suppress(KeyError, ValueError):
        return float(os.environ["JAXTRAIN_POD_PATIENCE"])
    return 3600.0


class PodJob:
    def __init__(self, plan: PodPlan, order: Order, store: Store, rank: int, hidden: list[str]) -> None:
        self._plan, self._order, self._store, self._rank = plan, order, store, rank
        self.folder = store.jobs / order.job
        self.bundle = self.folder / "bundle"
        (self.folder / "requests").mkdir(parents=True, exist_ok=True)
        self._recorded_attempt = 0
        with suppress(FileNotFoundError):
            self._recorded_attempt = int((self.folder / "attempt").read_text())
        self.attempt = max(self._recorded_attempt, int(os.environ.get("JAXTRAIN_POD_FAILURES") or 0)) + 1
        source = f"{order.job}.{rank}.{secrets.token_hex(4)}"
        self._writer = RecordWriter(open(1, "wb", closefd=False), rank, self.attempt, source)  # noqa: SIM115
        self._writer.mask = Mask({**os.environ, **{f"{n}_SECRET": value for n, value in enumerate(hidden)}})
        self._writer.observers += [self._remember, _Recap(self._writer)]
        if rank == 0 and trainer_status.URL in os.environ:
            self._writer.observers.append(trainer_status.Progress(store.root / "progress"))

    def _remember(self, event: Event) -> None:
        if event.attempt > self._recorded_attempt:
            self._recorded_attempt = event.attempt
            write_whole(self.folder / "attempt", [b"%d" % event.attempt])
        if event.kind == "verdict":
            write_whole(self.folder / "verdict", [event.encode()])

    def prepare(self) -> Settings | None:
        """Unpack the bundle. If the job must not or cannot run here, give the verdict and return None."""
        if self.attempt > self._plan.retries + 1:
            self._writer.attempt = self._plan.retries + 1
            message = "was lost with its container, and no --retries are left, so it is not run again"
            self._give_up("lost", message)
            return None
        self._writer.emit("phase", phase="pending")
        try:
            self._gather()
            self._store.unpack(self._order.files, self.bundle)
        except (SetupError, OSError) as error:
            self._give_up("setup", f"could not get the job's code and values: {error}")
            return None
        return Settings.read(self.bundle)

    def _give_up(self, cause: str, message: str) -> None:
        self._writer.emit("failure", cause=cause, message=message)
        self._writer.emit("verdict", status=Status.FAILED, reason=None, absent=True)

    def _gather(self) -> None:
        order, store, began = self._order, self._store, time.monotonic()
        if order.arrives_by == "storage":
            self._take_from_storage()
        others = [rank for rank in range(self._plan.nodes) if rank != self._rank]
        for turn in itertools.count():
            if not (missing := store.missing(order.digests)):
                return
            if time.monotonic() > began + patience():
                raise SetupError(f"the notebook did not send them within {duration_text(patience())}")
            # Rank 0 gets them first, unless it is the pod that was replaced.
            peer = 0 if self._rank and turn % 2 == 0 else random.choice(others) if others else None
            with suppress(OSError):
                if peer is not None and all(self._fetch(peer, digest) for digest in missing):
                    return
            time.sleep(0.05)

    def _take_from_storage(self) -> None:
        """In a process of its own: one that has used TensorStore cannot fork."""
        order, store, problem = self._order, self._store, self.folder / "problem"
        if (child := os.fork()) == 0:
            try:
                for digest in store.missing(order.digests):
                    store.add(digest, BlobStorage(order.storage or "", order.job).get(digest))
            except OSError as error:
                problem.write_text(str(error))
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        if store.missing(order.digests):
            said = problem.read_text() if problem.exists() else "the copy was cut short"
            raise SetupError(f"{said}. The notebook and the pods must see the same --storage")

    def _fetch(self, peer: int, digest: str) -> bool:
        address = (self._plan.host(peer), PEER_PORT)
        return peers.fetch(address, f"pieces/{digest}", self._store, self._plan.key)

    def supervise(self, settings: Settings, listener: socket.socket | None, forkable: bool) -> None:
        """Takes over the calling process, as `Supervisor` does."""
        placement = Placement(
            self._rank,
            bundle=str(self.bundle),
            workdir=str(self.folder),
            cwd=str(self.bundle / "files"),
            cache=str(self._store.root / "cache"),
            host=self._plan.host(0),
            control_port=CONTROL_PORT,
            coordinator_port=COORDINATOR_PORT,
            attempt=self.attempt,
            replaceable=True,
            patience=patience(),
            forkable=forkable,
        )
        supervisor = Supervisor(
            replace(settings, pip=[]) if forkable else settings, placement, self._writer, listener
        )
        verdict = supervisor.run()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if verdict and verdict["status"] == Status.SUCCEEDED:
            verdict["result"] = outputs.send(self.folder, self._order, self._plan.nodes, self._writer)
        if verdict:
            self._writer.emit("verdict", **verdict, absent=supervisor.someone_absent)


class _Recap:
    """Repeats a rank's state after the log may have rotated, for those who attach later."""

    def __init__(self, writer: RecordWriter) -> None:
        self._writer = writer
        self._latest: dict[str, Event] = {}
        self._written = 0
        self._due: float | None = None

    def __call__(self, event: Event) -> None:
        if event.kind in ("ready", "phase"):
            self._latest[event.kind] = event
        self._written += 200 + len(event.data.get("text", "")) + 60 * len(event.data.get("rows", ()))
        if self._written > _RECAP_BYTES and not self._due:
            self._written, self._due = 0, event.time + _RECAP_DELAY
        elif self._due and event.time > self._due and event.kind == "usage":
            self._due = None
            for earlier in list(self._latest.values()):
                if earlier.attempt == event.attempt:
                    self._writer.emit(earlier.kind, **earlier.data)


def verdict_in(folder: Path) -> bytes:
    """The line of a job's `verdict` record; empty if there is none."""
    with suppress(FileNotFoundError):
        return (folder / "verdict").read_bytes()
    return b""
