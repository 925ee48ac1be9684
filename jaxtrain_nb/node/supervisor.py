"""Runs one rank: starts its worker, writes its records, and follows the leader."""

import fcntl
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..protocol.events import Status
from ..protocol.settings import Placement, Settings
from ..protocol.wording import duration_text
from . import process_tree
from .leader import LEAVING, LOST, Leader, listen
from .loop import Channel, Loop, Message
from .worker_process import WorkerProcess, restore_signals
from .writer import RecordWriter

# Between the order to stop and the kill, ranks that are failing at the same moment get to say so.
_LAST_WORDS = 0.08
_PATIENCE = 1.5


class Supervisor:
    """Needs a process of its own, on the main thread: it handles signals and kills all its children.

    Args:
        listener: On rank 0, a socket that already listens on the control port.
        on_fork: Closes, in the worker, files that the caller holds.

    Attributes:
        someone_absent: After `run`, whether this rank knows of one that never heard of the end.
    """

    child_type: Callable[..., WorkerProcess] = WorkerProcess

    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        writer: RecordWriter,
        listener: socket.socket | None = None,
        on_fork: Callable[[], None] = lambda: None,
    ) -> None:
        self._settings, self._placement, self._writer = settings, placement, writer
        self._listener, self._on_fork = listener, on_fork
        self._loop = Loop()
        self._wakeup = socket.socketpair()
        self._link: Channel | None = None
        self._child: WorkerProcess | None = None
        self._stage = "preparing"  # Then prepared, running, finished; halting while a worker is stopped.
        self._started: float | None = None
        self._failure: Message | None = None
        self._metrics = 0
        self._stack_wanted = False
        self._leaving = False
        self._verdict: Message | None = None
        self._over = False
        self._prepared_at = 0.0
        self.someone_absent = False
        writer.attempt = placement.attempt

    def run(self) -> Message | None:
        """Run until the job ends; return the data for this rank's `ended` record.

        The caller writes that record, last of all. None means that the job goes on without this
        node, which got SIGTERM or was replaced. Every process has been killed by then.
        """
        self._placement.requests.mkdir(parents=True, exist_ok=True)
        process_tree.adopt_orphans()
        self._handle_signals()
        leader = None
        if self._placement.rank == 0:
            listener = self._listener or listen(self._placement)
            leader = Leader(self._loop, listener, self._settings, self._placement, self._writer)
        try:
            self._spawn()
            self._connect()
            self._loop.every(0.1, self._tick)
            self._loop.run_until(lambda: self._over)
            self._disconnect()
            if leader and self._verdict:
                self.someone_absent = leader.someone_absent
                deadline = time.monotonic() + _PATIENCE
                self._loop.run_until(lambda: not leader.members or time.monotonic() > deadline)
        finally:
            self._kill()
            self._let_go()
        return self._verdict

    def _handle_signals(self) -> None:
        reader, writer = self._wakeup
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)

        def on_signal() -> None:
            if signal.SIGTERM in reader.recv(4096):
                self._on_sigterm(leaving=True)
            self._check_child()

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
            if placement.replaceable:
                self._loop.later(0.05, self._connect)
            else:
                self._on_leader_lost()
            return
        self._link = Channel(self._loop, connection, self._on_order, lambda _: self._on_leader_lost())
        self._tell("hello", token=self._settings.token, rank=placement.rank, started=self._started)
        self._report_in()

    def _report_in(self) -> None:
        if self._failure:
            self._tell("failed", **self._failure)
        elif self._stage == "prepared":
            self._tell("ready")

    def _disconnect(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _tell(self, op: str, **fields: Any) -> None:
        if self._link:
            self._link.send(op, attempt=self._writer.attempt, **fields)

    def _on_order(self, _: Channel, order: Message) -> None:
        op = order["op"]
        if op == "start" and self._child:
            self._writer.attempt, self._started, self._stage = order["attempt"], order["started"], "running"
            self._child.link.send("start", attempt=order["attempt"], port=order["port"])
        elif op == "stacks":
            self._ask_for_stack()
        elif op == "preempt" and self._child:
            self._child.link.send("preempt")
            # A pod's log goes with it, so one other rank keeps the cause on record.
            leaving = order["leaving"]
            if self._placement.replaceable and leaving is not None and self._placement.rank == (leaving == 0):
                self._writer.emit_about(leaving, "failure", cause="lost", message=LEAVING)
        elif op == "join":
            self._writer.attempt = order["attempt"]
            self._report_in()
        elif op == "abort":
            self._restart(order["attempt"])
        elif op == "end":
            self._end(order["status"], order["reason"])
        elif op == "replaced":
            self._over = True

    def _on_leader_lost(self) -> None:
        self._link = None
        interrupted = self._stage in ("running", "finished")
        if interrupted or not self._placement.replaceable:
            self._writer.emit_about(0, "failure", cause="lost", message=LOST)
        if not self._placement.replaceable or (interrupted and self._writer.attempt > self._settings.retries):
            self._end(Status.FAILED)
            return
        if interrupted:
            self._restart(self._writer.attempt + 1)
        self._loop.later(0.1, self._connect)

    # The worker

    def _spawn(self) -> None:
        def let_go() -> None:
            self._let_go()
            self._on_fork()

        self._stage, self._failure, self._stack_wanted = "preparing", None, False
        self._writer.emit("phase", phase="pending")
        self._child = self.child_type(
            self._loop, self._settings, self._placement, self._writer, self._on_message, let_go
        )

    def _on_message(self, message: Message) -> None:
        op = message.pop("op")
        if op == "record":
            self._on_record(message["kind"], message["data"])
        elif self._stage == "halting":
            return
        elif op == "prepared":
            self._stage, self._prepared_at = "prepared", time.monotonic()
            self._writer.emit("phase", phase="waiting")
            self._tell("ready")
        elif op == "sigterm":
            self._on_sigterm(leaving=False)
        elif op in ("done", "preempted"):
            self._stage = "finished"
            self._tell(op, **message)

    def _on_record(self, kind: str, data: Message) -> None:
        if kind == "failure":
            self._fail(data)
            return
        self._writer.emit(kind, **data)
        if kind == "metrics":
            self._metrics += len(data["rows"])
        elif kind == "checkpoint" or (kind == "phase" and data["phase"] == "running"):
            self._tell("progress", metrics=0)
        elif kind == "stack":
            self._stack_wanted = False
            self._tell("stack", **data)

    def _fail(self, failure: Message) -> None:
        if self._child:
            self._child.drain()
        fatal = failure.pop("fatal", False)
        self._writer.emit("failure", **failure)
        if self._stage != "halting" and not self._failure:
            self._failure = {"fatal": fatal}
            self._tell("failed", fatal=fatal)
            if not self._link and (fatal or self._writer.attempt > self._settings.retries):
                # Rank 0 may be minutes from starting; the user should hear of this now.
                self._loop.later(_PATIENCE, lambda: self._end(Status.FAILED))

    def _check_child(self) -> None:
        death = self._child.death() if self._child else None
        if death and not self._failure and not self._verdict:
            self._fail(death)

    def _on_sigterm(self, leaving: bool) -> None:
        self._leaving |= leaving
        if self._stage in ("running", "finished"):
            message = "was told to stop by SIGTERM"
            self._writer.emit("failure", cause="preempted", message=message, leaving=leaving)
            self._tell("preempt", leaving=leaving)
        elif self._stage != "halting":
            self._over = self._leaving

    def _ask_for_stack(self) -> None:
        child = self._child
        if not child or self._stage not in ("running", "finished"):
            self._on_record("stack", {"where": "not running yet", "text": "This rank's code is not running."})
            return
        self._stack_wanted = True
        child.link.send("stacks")

        def force() -> None:
            if self._stack_wanted and child is self._child:
                child.force_dump()
                self._loop.later(0.5, collect)

        def collect() -> None:
            if self._stack_wanted and child is self._child:
                silent = {
                    "where": "not responding",
                    "text": "The process does not respond; it may be stopped.",
                }
                self._on_record("stack", child.dumped_stack() or silent)

        self._loop.later(_PATIENCE, force)

    def _kill(self) -> None:
        if self._child:
            self._stage = "halting"
            self._child.kill()
            self._child = None

    def _halt(self, then: Callable[[], None]) -> None:
        """Stop the worker, after its last words. A later call replaces `then`."""
        self._after_halt = then
        if self._stage == "halting" and self._child:
            return
        child, self._stage = self._child, "halting"

        def finish() -> None:
            self._kill()
            self._writer.emit("phase", phase="stopped")
            self._after_halt()

        if child:
            child.link.send("flush")
            self._loop.later(_LAST_WORDS, child.mute)
        self._loop.later(_LAST_WORDS + 0.02, finish)

    def _restart(self, attempt: int) -> None:
        def again() -> None:
            self._over = self._leaving
            if not self._over:
                self._writer.attempt = attempt
                self._spawn()

        self._halt(again)

    def _end(self, status: str, reason: str | None = None) -> None:
        if self._verdict:
            return
        self._verdict = {"status": status, "reason": reason}
        self.someone_absent = self._link is None
        self._disconnect()
        if status == Status.SUCCEEDED:
            self._over = True
        else:
            self._halt(lambda: setattr(self, "_over", True))

    # Orders from the notebook

    def _tick(self) -> None:
        if self._child and (self._metrics or self._child.printed):
            self._tell("progress", metrics=self._metrics)
            self._metrics, self._child.printed = 0, False
        try:
            requests = os.listdir(self._placement.requests)
        except FileNotFoundError:
            requests = []
            self._cancel("its folder was removed")
        for request in requests:
            (self._placement.requests / request).unlink(missing_ok=True)
        if "stacks" in requests:
            self._ask_for_stack()
        if "all-stacks" in requests:
            self._tell("all-stacks")
        self._check_patience()
        if "cancel" in requests:
            self._cancel(None)
        elif self._placement.owner and _abandoned(self._placement.owner):
            self._cancel("the kernel that was waiting for it ended")

    def _check_patience(self) -> None:
        patience = self._placement.patience
        waiting = self._stage == "prepared" and not self._failure
        if patience and waiting and time.monotonic() > self._prepared_at + patience:
            message = f"gave up after waiting {duration_text(patience)} for the other ranks to start"
            self._fail({"cause": "late", "message": message, "fatal": True})

    def _cancel(self, reason: str | None) -> None:
        self._tell("cancel", reason=reason)
        self._loop.later(_PATIENCE if self._link else 0, lambda: self._end(Status.CANCELLED, reason))


def _abandoned(owner: str) -> bool:
    with suppress(OSError), open(owner, "rb") as file:
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return os.path.exists(owner)  # Detaching removes the file first, and unlocks it afterwards.
    return False
