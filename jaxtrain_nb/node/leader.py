"""Rank 0's supervisor also leads: it starts attempts, and decides when to retry and when to end.

That makes restarts, timeouts and stall reports work with no notebook attached.

    supervisor -> leader   hello, ready, progress, stack, done, failed, preempt, preempted, cancel,
                           all-stacks
    leader -> supervisor   join (the job is at a later attempt), start, stacks, preempt,
                           abort (another attempt follows), end, replaced
"""

import hmac
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..protocol.events import Status
from ..protocol.settings import Placement, Settings
from ..protocol.wording import duration_text, name_ranks
from .loop import Channel, Loop, Message
from .stalls import StallWatch, diagnose
from .writer import RecordWriter

LOST = "vanished: its supervisor was killed, or its node was lost"
LEAVING = "was told to stop by SIGTERM: its pod was deleted, evicted or preempted"
_LATE_AFTER = 2.0
_STACK_PATIENCE = 3.0


def listen(placement: Placement) -> socket.socket:
    if placement.listen_on:
        return socket.create_server((placement.listen_on, placement.control_port), backlog=4096)
    return listen_on_all(placement.control_port)


def listen_on_all(port: int) -> socket.socket:
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=4096)
    return socket.create_server(("", port), backlog=4096)


class Leader:
    def __init__(
        self,
        loop: Loop,
        listener: socket.socket,
        settings: Settings,
        placement: Placement,
        writer: RecordWriter,
    ) -> None:
        self._loop, self._listener = loop, listener
        self._settings, self._placement, self._writer = settings, placement, writer
        self.members: dict[Channel, int] = {}
        self.someone_absent = False
        self._ready: dict[int, int] = {}
        self._attempt = placement.attempt
        self._running = False
        self._verdict: Message | None = None
        self._started: float | None = None
        self._gathering_since = time.monotonic()
        self._missing: list[int] = []
        self._finished: dict[int, str] = {}
        self._preempted = False
        self._leaving = False
        self._watch = StallWatch(0, None)
        self._probe: Callable[[], None] | None = None
        self._stacks: dict[int, Message] = {}
        loop.watch(listener, self._accept)
        loop.every(0.5, self._tick)

    def _accept(self) -> None:
        with suppress(OSError):
            Channel(self._loop, self._listener.accept()[0], self._on_message, self._on_close)

    def _broadcast(self, op: str, **fields: Any) -> None:
        for link in self.members:
            link.send(op, **fields)

    def _on_message(self, link: Channel, message: Message) -> None:
        op, rank = message["op"], self.members.get(link)
        if rank is None:
            self._admit(link, message)
        elif self._verdict:
            return
        elif op == "cancel":
            self._end(Status.CANCELLED, message.get("reason"))
        elif op == "all-stacks":
            self._broadcast("stacks")
        elif message["attempt"] < self._attempt:
            return
        elif op == "ready":
            self._on_ready(rank, message["attempt"])
        elif op == "failed":
            self._attempt = message["attempt"]
            self._fail(fatal=message["fatal"])
        elif not self._running:
            return
        elif op in ("done", "preempted"):
            self._on_finished(rank, message)
        elif op == "preempt":
            self._on_preempt(rank, message["leaving"])
        elif op == "progress":
            self._on_progress(message["metrics"])
        elif op == "stack":
            self._stacks[rank] = message
            if len(self._stacks) == self._settings.nodes:
                self._finish_probe(self._probe)

    def _admit(self, link: Channel, hello: Message) -> None:
        token = str(hello.get("token")).encode(errors="replace")
        rank = hello.get("rank")
        if not hmac.compare_digest(token, self._settings.token.encode()) or rank not in range(
            self._settings.nodes
        ):
            link.close()
            return
        for old in [each for each, its_rank in self.members.items() if its_rank == rank]:
            old.send("replaced")
            old.close()
            self._on_close(old)
        self.members[link] = hello["rank"]
        # A replaced leader learns from the others when the job's time began.
        self._started = self._started or hello.get("started")
        if self._verdict:
            link.send("end", **self._verdict)
        elif hello.get("attempt", self._attempt) < self._attempt:
            link.send("join", attempt=self._attempt)

    def _on_close(self, link: Channel) -> None:
        rank = self.members.pop(link, None)
        if rank is None or self._verdict:
            return
        self._ready.pop(rank, None)
        if self._running or not self._placement.replaceable:
            self._writer.emit_about(rank, "failure", cause="lost", message=LOST)
            self._fail(fatal=not self._placement.replaceable)

    def _on_ready(self, rank: int, attempt: int) -> None:
        self._ready[rank] = attempt
        if attempt > self._settings.retries + 1:
            self._end(Status.FAILED)
        elif len(self._ready) == self._settings.nodes:
            self._attempt = max(self._ready.values())
            self._running, self._preempted, self._finished = True, False, {}
            self._started = self._started or time.time()
            self._watch = StallWatch(time.monotonic(), self._settings.stall_timeout)
            self._name_missing([])
            port = self._placement.coordinator_port or _free_port()
            self._broadcast("start", attempt=self._attempt, port=port, started=self._started)

    def _on_finished(self, rank: int, message: Message) -> None:
        self._finished[rank] = message["op"]
        if len(self._finished) == self._settings.nodes and set(self._finished.values()) == {"done"}:
            self._end(Status.SUCCEEDED)
        elif len(self._finished) == self._settings.nodes or message.get("cannot_save"):
            self._fail()

    def _on_preempt(self, rank: int, leaving: bool) -> None:
        self._leaving |= leaving
        if self._preempted:
            return
        self._preempted, attempt = True, self._attempt
        self._broadcast("preempt", leaving=rank if leaving else None)

        def out_of_time() -> None:
            if self._running and self._attempt == attempt:
                self._fail()

        self._loop.later(self._settings.grace, out_of_time)

    def _on_progress(self, metrics: int) -> None:
        if self._watch.progress(time.monotonic(), metrics):
            self._probe = None if self._probe == self._judge_stall else self._probe
            if self._watch.announced:
                self._watch.announced = False
                self._writer.emit("stall", message=None)

    def _fail(self, fatal: bool = False) -> None:
        irreplaceable = self._leaving and not self._placement.replaceable
        if fatal or irreplaceable or self._attempt > self._settings.retries:
            self._end(Status.FAILED)
            return
        self._attempt += 1
        self._running, self._probe, self._ready = False, None, {}
        self._gathering_since = time.monotonic()
        self._broadcast("abort", attempt=self._attempt)

    def _end(self, status: Status, reason: str | None = None) -> None:
        self._running, self._probe = False, None
        self._verdict = {"status": status, "reason": reason}
        self.someone_absent = len(self.members) < self._settings.nodes
        self._broadcast("end", **self._verdict)

    def _tick(self) -> None:
        if self._verdict or self._probe:
            return
        timeout = self._settings.timeout
        if timeout and self._started and time.time() > self._started + timeout:
            self._start_probe(self._time_out)
        elif self._running and self._watch.suspicious(time.monotonic()):
            self._start_probe(self._judge_stall)
        elif not self._running and time.monotonic() > self._gathering_since + _LATE_AFTER:
            self._name_missing(sorted(set(range(self._settings.nodes)) - set(self.members.values())))

    def _name_missing(self, missing: list[int]) -> None:
        if missing != self._missing:
            self._missing = missing
            self._writer.emit(
                "waiting", reason=f"Waiting for {name_ranks(missing)} to start" if missing else None
            )

    def _start_probe(self, then: Callable[[], None]) -> None:
        """Collect every rank's stack, then call `then`."""
        self._probe, self._stacks = then, {}
        stacks = self._stacks
        self._broadcast("stacks")
        self._loop.later(
            _STACK_PATIENCE, lambda: self._finish_probe(then if stacks is self._stacks else None)
        )

    def _finish_probe(self, then: Callable[[], None] | None) -> None:
        if then and then == self._probe:
            self._probe = None
            for rank in range(self._settings.nodes):
                self._stacks.setdefault(rank, {"where": "not responding", "text": ""})
            then()

    def _time_out(self) -> None:
        message = f"ran past the --timeout of {duration_text(self._settings.timeout or 0)}"
        for rank, stack in sorted(self._stacks.items()):
            if rank not in self._finished:
                self._writer.emit_about(
                    rank, "failure", cause="timeout", message=message, traceback=stack["text"]
                )
        self._fail(fatal=True)

    def _judge_stall(self) -> None:
        now = time.monotonic()
        if any(stack.get("busy") for stack in self._stacks.values()):
            self._watch.excuse(now)
            return
        message = diagnose(self._stacks, self._watch.quiet_for(now))
        self._watch.announced = True
        self._writer.emit("stall", message=message)
        if self._watch.over_limit(now):
            self._writer.emit_about(
                None, "failure", cause="stall", message=f"{message} That is past --stall-timeout."
            )
            self._fail()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
