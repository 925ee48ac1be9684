"""Runs one rank: starts its worker, writes its records, and follows the leader."""

import fcntl
import os
import shutil
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum

from ..protocol import records
from ..protocol.records import Blob, Failure, Phase, Record, Stack, Status
from ..protocol.requests import Cancel, ForWorkers, GiveUp, Request, RunCell, Stacks
from ..protocol.settings import Placement, Settings, may_retry
from ..protocol.typed import Tagged
from ..protocol.wording import duration_text
from . import messages, process_tree, tpu_lock
from .flood_limit import FloodLimit, limit_for
from .inbox import Inbox
from .leader import LOST
from .leader_server import LeaderServer
from .loop import Channel, Loop
from .session.cell_messages import CellOver, Renew, Settled
from .session.cell_router import CellRouter
from .session.router import Router
from .warm.job_router import JobRouter
from .worker_process import WorkerProcess, restore_signals
from .writer import RecordWriter

_LEAVING = Failure("lost", "was told to stop by SIGTERM: its pod was deleted, evicted or preempted")
_SILENT = Stack("not responding", "The process does not respond; it may be stopped.")
# Between the order to stop and the kill, ranks that are failing at the same moment get to say so.
_LAST_WORDS = 0.08
_PATIENCE = 1.5
_TICK = 0.1
# Between a session's cells there is nothing to report, and a request wakes the supervisor.
_IDLE_TICK = 1.0

_Stage = Enum("_Stage", "PREPARING IDLE PREPARED STARTED HALTING")


@dataclass(frozen=True)
class Conclusion:
    """How the job ended for one rank.

    Attributes:
        blobs: The files that its last worker left in `workdir`, with no digests yet.
        absent: Whether this rank knows of one that never heard of the end.
        failure: Its own, in the last attempt.
        started: When the job's time began.
    """

    status: Status
    reason: str | None
    blobs: list[Blob]
    absent: bool
    failure: Failure | None
    started: float | None


class Supervisor:
    """Runs and watches one rank's worker, attempt after attempt.

    Needs a process of its own, on the main thread: it handles signals and kills all its children.

    Args:
        listener: On rank 0, a socket that listens on the control port.
        on_fork: Closes, in the worker, files that the caller holds.
        start_worker: For a backend whose workers are not our children.
    """

    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        writer: RecordWriter,
        listener: socket.socket | None,
        on_fork: Callable[[], None] = lambda: None,
        start_worker: Callable[..., WorkerProcess] = WorkerProcess,
    ) -> None:
        self._settings = settings
        self._placement = placement
        self._writer = writer
        self._listener = listener
        self._on_fork = on_fork
        self._start_worker = start_worker
        self._loop = Loop()
        self._wakeup = socket.socketpair()
        self._leader: Channel | None = None
        self._worker: WorkerProcess | None = None
        self._verdict: messages.End | None = None
        self._leaving = self._over = self._absent = False
        self._cells: Router | None = None
        self._metrics = 0
        self._prepared_at = 0.0
        writer.attempt = placement.attempt

    def run(self, started: float | None = None) -> Conclusion | None:
        """Run until the job ends, and every process has been killed.

        The caller publishes the blobs, and writes this rank's last record. None means that the
        job goes on without this node, which got SIGTERM or was replaced.
        """
        self._started = started
        self._inbox = Inbox(self._placement.inbox, self._loop, self._on_request)
        self._writer.limit = FloodLimit(limit_for(self._settings.nodes, self._placement.workdir))
        process_tree.adopt_orphans()
        self._handle_signals()
        if self._settings.is_warm:
            self._cells = JobRouter(self._settings, self._placement, self._writer)
        elif self._settings.session:
            self._cells = CellRouter(self._settings, self._placement, self._writer, self._tell)
        leader = None
        if self._listener:
            leader = LeaderServer(
                self._loop, self._listener, self._settings, self._placement, self._writer
            ).leader
        try:
            self._spawn()
            self._connect()
            self._loop.later(_TICK, self._tick)
            self._loop.run_until(lambda: self._over)
            self._disconnect()
            if leader and self._verdict:
                self._absent = leader.someone_absent
                deadline = time.monotonic() + _PATIENCE
                self._loop.run_until(lambda: not leader.members or time.monotonic() > deadline)
        finally:
            self._kill()
            self._writer.cell = None
            self._let_go()
        if not (end := self._verdict):
            return None
        blobs = [*self._blobs.values(), *(self._cells.left if self._cells else ())]
        return Conclusion(end.status, end.reason, blobs, self._absent, self._failure, self._started)

    def _handle_signals(self) -> None:
        reader, writer = self._wakeup
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)

        def on_signal() -> None:
            if signal.SIGTERM in reader.recv(4096):
                self._on_sigterm(leaving=True)
            death = self._worker.death() if self._worker else None
            if not death or self._failure or self._verdict:
                return
            if self._cells and self._cells.is_replacing_worker:
                self._cells.note_death()
            else:
                self._fail(death)

        self._loop.watch(reader, on_signal)

    def _let_go(self) -> None:
        restore_signals()
        self._loop.close()
        self._wakeup[1].close()

    # The leader

    def _connect(self) -> None:
        if self._verdict or self._over:
            return
        placement = self._placement
        address = ("127.0.0.1" if placement.rank == 0 else placement.host, placement.control_port)
        try:
            connection = socket.create_connection(address, timeout=1)
        except OSError:
            if placement.replaceable or placement.patience:
                self._loop.later(0.05, self._connect)
            else:
                self._on_leader_lost()
            return
        self._leader = Channel(self._loop, connection, self._on_order, lambda _: self._on_leader_lost())
        self._tell(messages.Hello(self._settings.token, placement.rank, self._started))
        self._report_in()

    def _report_in(self) -> None:
        if self._failure:
            self._tell(messages.Failed(self._failure.fatal))
        elif self._stage is _Stage.PREPARED:
            self._tell(messages.Prepared())
        elif self._stage is _Stage.IDLE:
            self._tell(messages.Idle())

    def _disconnect(self) -> None:
        if self._leader:
            self._leader.close()
            self._leader = None

    def _tell(self, message: messages.Message) -> None:
        if self._leader:
            self._leader.send(replace(message, attempt=self._writer.attempt))

    def _on_order(self, _: Channel, order: Tagged) -> None:
        match order:
            case messages.Start() if self._worker:
                self._writer.attempt, self._started, self._stage = (
                    order.attempt,
                    order.started,
                    _Stage.STARTED,
                )
                self._worker.channel.send(order)
            case Stacks():
                self._ask_for_stack(order)
            case messages.Preempt(leaving) if self._worker:
                self._worker.channel.send(order)
                # A pod's log goes with it, so one other rank keeps the cause on record.
                if (
                    self._placement.replaceable
                    and leaving is not None
                    and self._placement.rank == (leaving == 0)
                ):
                    self._writer.emit_about(leaving, _LEAVING)
            case messages.Join():
                self._writer.attempt = order.attempt
                self._report_in()
            case messages.Abort():
                self._restart(order.attempt)
            case messages.End():
                self._end(order.status, order.reason)
            case messages.Replaced():
                self._over = True
            case messages.Signed() if self._worker and (request := order.opened(self._settings.key)):
                if self._cells and isinstance(request, RunCell):
                    self._cells.begin(request, self._worker)
                else:
                    self._worker.send(request)
            case CellOver() if isinstance(self._cells, JobRouter):
                self._end_job(self._cells, order)
            case _ if self._cells and self._worker:
                if isinstance(order, Renew):
                    self._worker.mute()
                    self._kill()
                    self._spawn()
                self._cells.obey(order, self._worker)

    def _on_leader_lost(self) -> None:
        self._leader = None
        interrupted, fatal = self._stage is _Stage.STARTED, not self._placement.replaceable
        if interrupted or fatal:
            self._writer.emit_about(0, LOST)
            if not may_retry(self._writer.attempt, self._settings.retries, fatal):
                self._end(Status.FAILED)
                return
            self._restart(self._writer.attempt + 1)
        self._loop.later(0.1, self._connect)

    # The worker

    def _spawn(self) -> None:
        def let_go() -> None:
            self._let_go()
            self._on_fork()

        self._stage = _Stage.PREPARING
        self._failure: Failure | None = None
        self._blobs: dict[str, Blob] = {}
        self._unanswered: set[str | None] = set()
        self._keeping = 0.0
        self._writer.emit(Phase("pending"))
        self._worker = self._start_worker(
            self._loop, self._settings, self._placement, self._writer, self._on_message, let_go
        )

    def _on_message(self, message: Tagged) -> None:
        match message:
            case _ if self._cells and self._cells.takes(message):
                pass
            case Failure():
                self._fail(message)
            case Blob():
                self._blobs[message.name] = message
            case Record():
                self._on_record(message)
            case messages.Keeping():
                self._keeping = message.seconds
            case messages.Flushed():
                self._keeping = 0.0
            case _ if self._stage is _Stage.HALTING:
                pass
            case messages.Prepared():
                self._stage, self._prepared_at = _Stage.PREPARED, time.monotonic()
                self._writer.emit(Phase("waiting"))
                self._tell(message)
            case messages.Idle():
                self._stage, self._prepared_at = _Stage.IDLE, time.monotonic()
                self._writer.emit(records.Ready(socket.gethostname(), os.getpid(), [], {}))
                self._writer.emit(Phase("running"))
                self._tell(message)
            case messages.Signalled():
                self._on_sigterm(leaving=False)
            case messages.Finished():
                self._tell(message)

    def _on_record(self, record: Record) -> None:
        self._writer.emit(record)
        match record:
            case records.Metrics():
                self._metrics += len(record.rows)
            case records.Checkpoint() | Phase("running"):
                self._tell(messages.Progress())
            case records.Prompt():
                self._tell(messages.Excused())
            case Stack():
                self._unanswered.discard(record.request)
                self._tell(messages.Located(record))

    def _fail(self, failure: Failure) -> None:
        if self._worker:
            self._worker.drain()
        self._writer.emit(failure)
        with suppress(OSError):  # The failure itself is on record.
            if shutil.disk_usage(self._placement.workdir).free < 1 << 20:
                self._writer.emit(Failure("disk", f"found its disk full, at {self._placement.workdir}"))
        if self._stage is not _Stage.HALTING and not self._failure:
            self._failure = failure
            self._report_in()
            if not self._leader and not may_retry(
                self._writer.attempt, self._settings.retries, failure.fatal
            ):
                # Rank 0 may be minutes from starting; the user should hear of this now.
                self._loop.later(_PATIENCE, lambda: self._end(Status.FAILED))

    def _on_sigterm(self, leaving: bool) -> None:
        self._leaving |= leaving
        if self._stage is _Stage.STARTED:
            self._writer.emit(Failure("preempted", "was told to stop by SIGTERM", leaving=leaving))
            self._tell(messages.Signalled(leaving))
        elif self._stage is not _Stage.HALTING:
            self._over = self._leaving

    def _ask_for_stack(self, request: Stacks) -> None:
        worker = self._worker
        if not worker or self._stage is not _Stage.STARTED:
            self._on_record(Stack("not running yet", "This rank's code is not running.", request=request.id))
            return
        self._unanswered.add(request.id)
        worker.channel.send(request)

        def force() -> None:
            if request.id in self._unanswered and worker is self._worker:
                worker.force_dump()
                self._loop.later(0.5, collect)

        def collect() -> None:
            if request.id in self._unanswered and worker is self._worker:
                self._on_record(replace(worker.dumped_stack() or _SILENT, request=request.id))

        self._loop.later(_PATIENCE, force)

    def _kill(self) -> None:
        if self._worker:
            self._stage = _Stage.HALTING
            self._worker.kill()
            tpu_lock.clear(self._settings)
            self._writer.release()
            self._worker = None

    def _halt(self, then: Callable[[], None], final: bool) -> None:
        """Stop the worker, after its last words. `final` if no attempt follows. A later `then` wins."""
        self._after_halt = then
        if self._stage is _Stage.HALTING and self._worker:
            return
        worker, self._stage, began = self._worker, _Stage.HALTING, time.monotonic()

        def finish() -> None:
            if final and worker and not worker.dead and time.monotonic() < began + self._keeping:
                self._loop.later(0.01, finish)
                return
            self._kill()
            self._writer.emit(Phase("stopped"))
            self._after_halt()

        if worker:
            worker.channel.send(messages.Flush(final))
            self._loop.later(_LAST_WORDS, worker.mute)
        self._loop.later(_LAST_WORDS + 0.02, finish)

    def _restart(self, attempt: int) -> None:
        def again() -> None:
            self._over = self._leaving
            if not self._over:
                self._writer.attempt = attempt
                self._spawn()

        self._halt(again, final=False)

    def _end(self, status: Status, reason: str | None = None) -> None:
        if self._verdict:
            return
        self._verdict, self._absent = messages.End(status, reason), self._leader is None
        self._disconnect()
        if status is Status.SUCCEEDED:
            self._over = True
        else:
            self._halt(lambda: setattr(self, "_over", True), final=True)

    def _end_job(self, router: JobRouter, over: CellOver) -> None:
        """On warm nodes, a job's end is that of its worker alone."""
        if not (router.cell and router.cell.cell == over.cell):
            router.end(over)
            return

        def make_idle() -> None:
            router.end(over)
            self._tell(Settled(over.cell))
            self._over = self._leaving
            if not self._over:
                self._spawn()

        router.is_replacing_worker = True
        if over.status is Status.SUCCEEDED:
            self._kill()
            make_idle()
        else:
            self._halt(make_idle, final=True)

    # Requests from the notebook

    def _tick(self) -> None:
        can_be_woken = (
            self._inbox.wakes_up and not self._placement.shared_cwd
        )  # A FIFO reaches no other machine.
        idle = self._cells and can_be_woken and not self._writer.cell
        self._loop.later(_IDLE_TICK if idle else _TICK, self._tick)
        placement = self._placement
        if self._worker and (self._metrics or self._worker.printed):
            self._tell(messages.Progress(self._metrics))
            self._metrics, self._worker.printed = 0, False
        self._inbox.look()
        if placement.owner and _abandoned(placement.owner):
            self._on_request(Cancel("the kernel that was waiting for it ended"))
        has_had_no_job = isinstance(self._cells, JobRouter) and not self._cells.last
        is_ready = self._stage is _Stage.PREPARED or (self._stage is _Stage.IDLE and has_had_no_job)
        waiting = is_ready and not self._failure
        if placement.patience and waiting and time.monotonic() > self._prepared_at + placement.patience:
            message = (
                f"gave up after waiting {duration_text(placement.patience)} for the other ranks to start"
            )
            self._fail(Failure("late", message, fatal=True))

    def _on_request(self, request: Request) -> None:
        """The leader passes it on to every rank. A cancel takes effect without the leader too."""
        if isinstance(request, GiveUp):  # Unless the leader has other news.
            self._loop.later(_PATIENCE, lambda: self._end(Status.FAILED))
        elif isinstance(request, ForWorkers | RunCell):
            self._tell(messages.Signed.of(request, self._settings.key))
        elif self._leader:
            self._leader.send(request)
        if isinstance(request, Cancel):
            self._loop.later(
                _PATIENCE if self._leader else 0, lambda: self._end(Status.CANCELLED, request.reason)
            )


def _abandoned(owner: str) -> bool:
    with suppress(OSError), open(owner, "rb") as file:  # The lock is held, or the cell has detached.
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return os.path.exists(owner)  # Detaching removes the file first, and unlocks it afterwards.
    return False
