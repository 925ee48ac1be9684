"""A rank in its pod: gather its bundle, supervise it, and leave a verdict.

A pod ends its records with `verdict`, not `ended`. Only the notebook can tell a failure from a
suspension, after which the job carries on in new pods.
"""

import itertools
import json
import os
import random
import secrets
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....protocol.errors import SetupError
from ....protocol.events import Event, decode
from ....protocol.files import write_whole
from ....protocol.masking import Mask
from ....protocol.records import Blob, Failure, Metrics, Output, Phase, Ready, Status, Usage, Verdict
from ....protocol.settings import Placement, Settings, may_retry
from ....protocol.wording import duration_text
from ... import bundles, peers
from ...blob_storage import BlobStorage
from ...forking import fork
from ...record_file import RECORDS, RecordFile
from ...supervisor import Supervisor
from ...writer import RecordWriter
from . import outputs, predecessors, trainer_status
from .plan import CONTROL_PORT, COORDINATOR_PORT, PEER_PORT, VARIABLES, PodFolder
from .pod_log import PodLog
from .presence import Presence

# Logs rotate at 10 MiB, about ten seconds after they get there.
_RECAP_BYTES, _RECAP_DELAY = 4 << 20, 15.0


def patience() -> float:
    """How long a pod waits for its bundle, for its peers, and for a blob that may be given up."""
    with suppress(KeyError, ValueError):  # No number is set, so the default holds.
        return float(os.environ["JAXTRAIN_POD_PATIENCE"])
    return 3600.0


class PodJob:
    def __init__(self, pod: PodFolder, rank: int, hidden: list[str]) -> None:
        self._pod = pod
        self._plan = pod.plan
        self._order = pod.plan.order
        self._rank = rank
        self.folder = pod.workdir
        self.bundle = self.folder / "bundle"
        (self.folder / "requests").mkdir(parents=True, exist_ok=True)
        self._recorded_attempt = 0
        with suppress(FileNotFoundError):  # This is the container's first run.
            self._recorded_attempt = int((self.folder / "attempt").read_text())
        self.attempt = max(self._recorded_attempt, int(os.environ.get("JAXTRAIN_POD_FAILURES") or 0)) + 1
        source = f"{self._order.job}.{rank}.{secrets.token_hex(4)}"
        copy = None
        if self._plan.is_allocation:
            copy = RecordFile(self.folder / RECORDS, self.folder / ".reserve")
            copy.resume()
        log = PodLog(open(1, "wb", closefd=False), copy)  # noqa: SIM115
        self._writer = RecordWriter(log, rank, self.attempt, source)
        self._hidden = {f"{number}_SECRET": value for number, value in enumerate(hidden)}
        self._writer.mask = Mask({**os.environ, **self._hidden})
        self._writer.observers += [self._remember, _Recap(self._writer)]
        if rank == 0 and trainer_status.URL in os.environ:
            self._writer.observers.append(trainer_status.Progress(pod.root / "progress"))

    def _remember(self, event: Event[Any]) -> None:
        if event.attempt > self._recorded_attempt:
            self._recorded_attempt = event.attempt
            write_whole(self.folder / "attempt", [b"%d" % event.attempt])
        if isinstance(event.data, Verdict):
            write_whole(self.folder / "verdict", [event.encode()])

    def prepare(self) -> Placement | None:
        """Unpack the bundle. If the job must not or cannot run here, give the verdict and return None."""
        if not may_retry(self.attempt - 1, self._plan.retries):
            self._writer.attempt = self._plan.retries + 1
            self._give_up(
                "lost", "was lost with its container, and no --retries are left, so it is not run again"
            )
            return None
        self._writer.emit(Phase("pending"))
        try:
            self._gather()
            bundles.unpack(self._order.files, self._pod.blobs, self.bundle)
        except (SetupError, OSError) as error:
            self._give_up("setup", f"could not get the job's code and values: {error}")
            return None
        if self._plan.variables_in_bundle:
            os.environ.update(json.loads((self.bundle / VARIABLES).read_bytes()))
            self._writer.mask = Mask({**os.environ, **self._hidden})
        return Placement(
            self._rank,
            bundle=str(self.bundle),
            workdir=str(self.folder),
            cwd=str(self.bundle / "files"),
            cache=str(self._pod.cache),
            host=self._plan.host(0),
            control_port=CONTROL_PORT,
            coordinator_port=COORDINATOR_PORT,
            attempt=self.attempt,
            replaceable=True,
            is_scratch=True,
            patience=patience(),
        )

    def _give_up(self, cause: str, message: str) -> None:
        self._writer.emit(Failure(cause, message))
        self._writer.emit(Verdict(Status.FAILED, absent=True))

    def _gather(self) -> None:
        order, store, began = self._order, self._pod.blobs, time.monotonic()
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
            with suppress(OSError):  # The peer is not up yet, and the loop tries again.
                if peer is not None and all(self._fetch(peer, digest) for digest in missing):
                    return
            time.sleep(0.05)

    def _take_from_storage(self) -> None:
        """In a process of its own: one that has used TensorStore cannot fork."""
        order, store, problem = self._order, self._pod.blobs, self.folder / "problem"

        def take() -> None:
            try:
                storage = BlobStorage(order.storage or "", order.job, self._pod.cache)
                for digest in store.missing(order.digests):
                    store.add(Blob(digest=digest), storage.get(digest))
            except OSError as error:
                problem.write_text(str(error))

        os.waitpid(fork(take), 0)
        if store.missing(order.digests):
            said = problem.read_text() if problem.exists() else "the copy was cut short"
            raise SetupError(f"{said}. The notebook and the pods must see the same --storage")

    def _fetch(self, peer: int, digest: str) -> bool:
        return peers.fetch((self._plan.host(peer), PEER_PORT), digest, self._pod.blobs, self._plan.key)

    def await_predecessors(self, own: Presence) -> None:
        predecessors.wait(self._pod, own, patience(), self._writer.emit)

    def supervise(self, listener: socket.socket | None, settings: Settings, placement: Placement) -> None:
        """Takes over the calling process, as `Supervisor` does."""
        end = Supervisor(settings, placement, self._writer, listener).run()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if end:
            # A result in storage says that the job has succeeded, which one rank's does not.
            names = [b.name for b in end.blobs if b.name != "result" or end.status is Status.SUCCEEDED]
            sent = outputs.publish(self._pod, names, self._writer)
            self._writer.emit(Verdict(end.status, end.reason, end.absent, sent))


class _Recap:
    """Repeats a rank's state after the log may have rotated, for those who attach later."""

    def __init__(self, writer: RecordWriter) -> None:
        self._writer = writer
        self._latest: dict[str, Event[Any]] = {}
        self._written = 0
        self._due: float | None = None

    def __call__(self, event: Event[Any]) -> None:
        match data := event.data:
            case Ready() | Phase():
                self._latest[event.kind] = event
            case Output(text=text):
                self._written += 2 * len(text)
            case Metrics():
                self._written += 60 * len(data.rows)
        self._written += 200
        if self._written > _RECAP_BYTES and not self._due:
            self._written, self._due = 0, event.time + _RECAP_DELAY
        elif self._due and event.time > self._due and isinstance(data, Usage):
            self._due = None
            for earlier in list(self._latest.values()):
                if earlier.attempt == event.attempt:
                    self._writer.emit(earlier.data)


def verdict_in(folder: Path) -> Event[Verdict] | None:
    with suppress(FileNotFoundError):  # The job has not ended.
        return decode((folder / "verdict").read_bytes())
    return None
