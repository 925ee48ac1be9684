"""The leader starts attempts, and decides when to retry and when to end.

It runs in rank 0's supervisor, so restarts, timeouts and stall reports need no notebook. It is a
state machine with no socket and no clock of its own: gathering, running, and back, until it has ended.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from ..protocol.records import Failure, Record, Stack, Stall, Status, Waiting
from ..protocol.requests import Cancel, Request, Stacks, Supply
from ..protocol.settings import Settings, may_retry
from ..protocol.typed import Tagged
from ..protocol.wording import duration_text, name_ranks
from . import messages
from .stalls import StallWatch

LOST = Failure("lost", "vanished: its supervisor was killed, or its node was lost")

_LATE_AFTER = 2.0
_STACK_PATIENCE = 3.0


class World(Protocol):
    def send(self, rank: int, order: Tagged) -> None: ...
    def record(self, rank: int | None, record: Record) -> None: ...
    def coordinator_port(self) -> int: ...
    def monotonic(self) -> float: ...
    def time(self) -> float: ...


@dataclass
class _Probe:
    """A round of asking for every rank's stack."""

    then: Callable[[dict[int, Stack]], None]
    deadline: float
    request: Stacks = field(default_factory=Stacks)
    stacks: dict[int, Stack] = field(default_factory=dict)


@dataclass
class Running:
    watch: StallWatch
    finished: dict[int, messages.Finished] = field(default_factory=dict)
    grace_ends: float | None = None


class Leader:
    """Decides the course of a job from what its supervisors say.

    `replaceable` says whether a lost node comes back.

    Attributes:
        verdict: Set once, when the job has ended.
        someone_absent: Whether a rank was not there to hear it.
    """

    def __init__(self, world: World, settings: Settings, replaceable: bool, attempt: int = 1) -> None:
        self._world = world
        self._settings = settings
        self._replaceable = replaceable
        self._attempt = attempt
        self.members: set[int] = set()
        self.verdict: messages.End | None = None
        self.someone_absent = False
        self._ready: dict[int, int] = {}
        self._running: Running | None = None
        self._probe: _Probe | None = None
        self._started: float | None = None
        self._gathering_since = world.monotonic()
        self._missing: list[int] = []
        self._leaving = False
        # The notebook's answers about packages, for ranks that connect only later.
        self._supplies: dict[str, messages.Signed] = {}

    def join(self, hello: messages.Hello) -> None:
        self.members.add(hello.rank)
        self._started = self._started or hello.started
        for supply in self._supplies.values():
            self._world.send(hello.rank, supply)
        if self.verdict:
            self._world.send(hello.rank, self.verdict)
        elif hello.attempt < self._attempt:
            self._world.send(hello.rank, messages.Join(attempt=self._attempt))

    def lose(self, rank: int) -> None:
        self.members.discard(rank)
        self._ready.pop(rank, None)
        if not self.verdict and (self._running or not self._replaceable):
            self._world.record(rank, LOST)
            self._fail(fatal=not self._replaceable)

    def hear(self, rank: int, message: Tagged) -> None:
        if self.verdict:
            return
        match message:
            case Cancel():
                self._end(Status.CANCELLED, message.reason)
            case Stacks():
                self._broadcast(message)
            case messages.Signed():
                if request := message.opened(self._settings.key):
                    self._on_signed(message, request)
            case messages.Message() if message.attempt < self._attempt:
                pass
            case messages.Prepared() if not self._running:  # One that crossed a `Join` is said twice.
                self._on_prepared(rank, message.attempt)
            case messages.Failed():
                self._attempt = message.attempt
                self._fail(message.fatal)
            case _ if self._running:
                self._hear_while_running(self._running, rank, message)

    def tick(self) -> None:
        """Call a few times a second."""
        now, running, timeout = self._world.monotonic(), self._running, self._settings.timeout
        if self.verdict:
            return
        if running and running.grace_ends and now > running.grace_ends:
            self._fail()
        elif self._probe:
            if now > self._probe.deadline:
                self._finish_probe(self._probe)
        elif timeout and self._started and self._world.time() > self._started + timeout:
            self._start_probe(self._time_out)
        elif running and self._may_stall() and running.watch.suspicious(now):
            self._start_probe(self._judge_stall)
        elif not running and now > self._gathering_since + _LATE_AFTER:
            self._name_missing(sorted(set(range(self._settings.nodes)) - self.members))

    def _broadcast(self, order: Tagged) -> None:
        for rank in sorted(self.members):
            self._world.send(rank, order)

    def _on_prepared(self, rank: int, attempt: int) -> None:
        self._ready[rank] = attempt
        if not may_retry(attempt - 1, self._settings.retries):
            self._end(Status.FAILED)
        elif len(self._ready) == self._settings.nodes:
            self._attempt = max(self._ready.values())
            self._start_running()

    def _start_running(self) -> None:
        self._running = Running(StallWatch(self._world.monotonic(), self._settings.stall_timeout))
        self._started = self._started or self._world.time()
        self._name_missing([])
        self._broadcast(messages.Start(self._world.coordinator_port(), self._started, attempt=self._attempt))

    def _on_signed(self, signed: messages.Signed, request: Request) -> None:
        if isinstance(request, Supply):
            self._supplies[request.key] = signed
        self._broadcast(signed)

    def _hear_while_running(self, running: Running, rank: int, message: Tagged) -> None:
        now, nodes, probe = self._world.monotonic(), self._settings.nodes, self._probe
        match message:
            case messages.Finished():
                running.finished[rank] = message
                everyone = len(running.finished) == nodes
                if everyone and not any(each.preempted for each in running.finished.values()):
                    self._end(Status.SUCCEEDED)
                elif everyone or message.cannot_save:
                    self._fail()
            case messages.Signalled():
                self._leaving |= message.leaving
                if running.grace_ends is None:
                    running.grace_ends = now + self._settings.grace
                    self._broadcast(messages.Preempt(rank if message.leaving else None))
            case messages.Progress() if running.watch.progress(now, message.metrics):
                if probe and probe.then == self._judge_stall:
                    self._probe = None
                if running.watch.announced:
                    running.watch.announced = False
                    self._world.record(0, Stall(None))
            case messages.Excused():
                running.watch.excuse(now)
                if probe and probe.then == self._judge_stall:
                    self._probe = None
            case messages.Located() if probe and message.stack.request == probe.request.id:
                probe.stacks[rank] = message.stack
                if len(probe.stacks) == nodes:
                    self._finish_probe(probe)

    def _fail(self, fatal: bool = False) -> None:
        irreplaceable = self._leaving and not self._replaceable
        if not may_retry(self._attempt, self._settings.retries, fatal or irreplaceable):
            self._end(Status.FAILED)
            return
        self._attempt += 1
        self._running, self._probe, self._ready = None, None, {}
        self._gathering_since = self._world.monotonic()
        self._broadcast(messages.Abort(attempt=self._attempt))

    def _end(self, status: Status, reason: str | None = None) -> None:
        self.verdict = messages.End(status, reason)
        self.someone_absent = len(self.members) < self._settings.nodes
        self._broadcast(self.verdict)

    def _name_missing(self, missing: list[int]) -> None:
        if missing != self._missing:
            self._missing = missing
            self._world.record(0, Waiting(f"Waiting for {name_ranks(missing)} to start" if missing else None))

    def _start_probe(self, then: Callable[[dict[int, Stack]], None]) -> None:
        self._probe = _Probe(then, self._world.monotonic() + _STACK_PATIENCE)
        self._broadcast(self._probe.request)

    def _finish_probe(self, probe: _Probe) -> None:
        self._probe = None
        probe.then(
            {rank: probe.stacks.get(rank, Stack("not responding")) for rank in range(self._settings.nodes)}
        )

    def _time_out(self, stacks: dict[int, Stack]) -> None:
        message = f"ran past the --timeout of {duration_text(self._settings.timeout or 0)}"
        for rank, stack in stacks.items():
            if not (self._running and rank in self._running.finished):
                self._world.record(rank, Failure("timeout", message, stack.text))
        self._fail(fatal=True)

    def _judge_stall(self, stacks: dict[int, Stack]) -> None:
        assert self._running
        now, watch = self._world.monotonic(), self._running.watch
        if any(stack.busy for stack in stacks.values()):
            watch.excuse(now)
            return
        stall = watch.judge(now, stacks)
        is_fatal = stall.message and watch.over_limit(now)
        if is_fatal or bool(stall.message) != watch.announced:
            watch.announced = bool(stall.message)
            self._world.record(0, stall)
        if is_fatal:
            self._stalled(Failure("stall", f"{stall.message} That is past --stall-timeout."))

    def _may_stall(self) -> bool:
        return True

    def _stalled(self, failure: Failure) -> None:
        self._world.record(None, failure)
        self._fail()
