"""The leader of a session: once the ranks have gathered, it is idle or runs a cell, until it has ended.

A session that is idle, or must leave its nodes, pauses: it ends, and its ranks leave what they hold
for the next one.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from ...protocol.records import Failure, Stack, Status, Warning
from ...protocol.requests import LOOKING, Discard, GiveWay, Interrupt, Request, RunCell, SoftInterrupt, Task
from ...protocol.settings import Settings
from ...protocol.typed import Tagged
from ...protocol.wording import duration_text
from .. import messages
from ..leader import Leader, Running, World
from ..stalls import StallWatch
from . import cell_messages
from .turn import Turn

# The share of its --keep-warm for which a session must have been idle, before it gives way to others.
_IDLE_SHARE = 1 / 6
_GAVE_WAY = "it was idle, and gave its quota to a job that was waiting"
# However short --keep-warm is, the first cell has this long to arrive.
_LEAST_FIRST_WAIT = 60.0
_EXITED = "A process that the failed cell had left has ended. The variables are safe, so try again."
_STAYED = (
    "The session was idle, but keeps its nodes, since rank {rank} could not save its variables: {problem}."
)


class SessionLeader(Leader):
    """Queues a session's cells, gives each its turn, and decides when the session pauses.

    Args:
        wake: Has `tick` called after that many seconds.
    """

    def __init__(self, world: World, settings: Settings, wake: Callable[[float], None]) -> None:
        super().__init__(world, settings, replaceable=False)
        self._wake = wake
        self._queue: deque[RunCell] = deque()
        self._seen: deque[str] = deque(maxlen=1000)
        self._turn: Turn | None = None
        self._cell: RunCell | None = None
        self._since = self._waking_at = 0.0
        self._needs_new_workers = self._has_lost_a_worker = False
        # While workers are being replaced, the ranks whose new one is prepared.
        self._renewed: set[int] | None = None
        # Before its first turn it leaves nothing, which could pass for a newer state than it has inherited.
        self._is_empty = True
        self._awaits_first_cell = True
        self._evicted = False
        self._why_it_stayed: Warning | None = None
        # The offer that it is pausing for, if any, and whether it has had one since its last turn.
        self._offer: GiveWay | None = None
        self._has_offered = False
        # While it is pausing, the ranks that have answered.
        self._packed: dict[int, cell_messages.Packed] | None = None

    def hear(self, rank: int, message: Tagged) -> None:
        if self.verdict:
            return
        match message:
            case cell_messages.AboutCell():
                if self._turn and message.cell == self._turn.cell:
                    self._turn.hear(rank, message, self._world.monotonic())
            case Interrupt():
                self._interrupt(message.cell, is_soft=isinstance(message, SoftInterrupt))
            case Discard():
                self._broadcast(message)
            case messages.Prepared() if self._renewed is not None:
                self._renewed.add(rank)
            case messages.Signalled() if self._running:
                self._evicted = True
                super().hear(rank, message)
            case messages.Finished():  # After SIGTERM, the cell has saved a checkpoint, or never will.
                if self._turn:
                    self._turn.interrupt(self._world.monotonic())
            case cell_messages.WorkerExited() if self._renewed is None:
                self._has_lost_a_worker = True
                if self._turn and self._needs_new_workers:
                    self._turn.interrupt(self._world.monotonic(), Failure("exited", _EXITED))
                    self._turn.retire()
            case GiveWay():
                self._consider(message)
            case cell_messages.Packed() if self._packed is not None:
                self._packed[rank] = message
            case _:
                super().hear(rank, message)
        self._advance()

    def tick(self) -> None:
        now, cell = self._world.monotonic(), self._cell
        if self.verdict:
            return
        if self._turn and cell:
            self._turn.tick(now)
            if self._running and self._turn.is_uneven:
                self._running.watch.expect_progress()
            if cell.timeout and now > self._since + cell.timeout:
                message = f"The cell ran past the --timeout of {duration_text(cell.timeout)}."
                self._turn.interrupt(now, Failure("timeout", message))
        elif self._is_idle and now > self._since + self._idle_limit:
            self._start_pausing()
        super().tick()
        self._advance()

    def _on_signed(self, signed: messages.Signed, request: Request) -> None:
        if not isinstance(request, RunCell):
            super()._on_signed(signed, request)
        elif request.cell not in self._seen:  # A notebook that was interrupted sends it again.
            self._seen.append(request.cell)
            if request.task is Task.RESTART:
                while self._queue:
                    self._interrupt(self._queue[0].cell)
                if self._turn:
                    self._turn.retire()
            self._queue.append(request)

    def _start_running(self) -> None:
        super()._start_running()
        self._go_idle()

    def _may_stall(self) -> bool:
        return self._turn is not None and not self._turn.is_ending

    def _judge_stall(self, stacks: dict[int, Stack]) -> None:
        if self._may_stall():
            super()._judge_stall(stacks)

    def _stalled(self, failure: Failure) -> None:
        assert self._turn
        self._turn.interrupt(self._world.monotonic(), failure)

    def _interrupt(self, cell: str, is_soft: bool = False) -> None:
        if self._turn and self._turn.cell == cell:
            self._turn.interrupt(self._world.monotonic(), is_soft=is_soft)
        elif cell not in self._seen or any(each.cell == cell for each in self._queue):
            self._seen.append(cell)
            self._queue = deque(each for each in self._queue if each.cell != cell)
            self._broadcast(cell_messages.CellOver(cell, Status.CANCELLED))

    @property
    def _is_idle(self) -> bool:
        return bool(
            self._running and not (self._turn or self._queue or self._evicted) and self._packed is None
        )

    @property
    def _idle_limit(self) -> float:
        idle_timeout = self._settings.session or 0
        return max(idle_timeout, _LEAST_FIRST_WAIT) if self._awaits_first_cell else idle_timeout

    @property
    def _why_it_leaves(self) -> str:
        return (
            _GAVE_WAY
            if self._offer
            else f"it was idle for {duration_text(self._idle_limit)}, its --keep-warm"
        )

    def _consider(self, offer: GiveWay) -> None:
        """Once for each spell of idleness, since saving may be much work."""
        is_due = self._world.monotonic() > self._since + self._idle_limit * _IDLE_SHARE
        if self._is_idle and is_due and not self._has_offered:
            self._has_offered = True
            self._start_pausing(offer)

    def _start_pausing(self, offer: GiveWay | None = None) -> None:
        self._offer = offer
        if self._is_empty:
            self._end(Status.CANCELLED, self._why_it_leaves)
        else:
            self._packed = {}
            self._broadcast(cell_messages.Pack())

    def _conclude_pause(self, packed: dict[int, cell_messages.Packed]) -> None:
        """A session that may stay leaves only with its variables saved, and for others only with all."""
        problems = {rank: each.problem for rank, each in sorted(packed.items()) if each.size is None}
        if self._evicted:
            for rank, problem in problems.items():
                self._world.record(rank, Failure("pause", f"could not save its variables: {problem}"))
            self._fail()
        elif not (problems or self._queue) and self._suits_the_offer([*packed.values()]):
            self._end(Status.CANCELLED, self._why_it_leaves)
        else:
            self._packed = None
            self._broadcast(cell_messages.Stay())
            if problems and not self._offer:
                rank = min(problems)
                self._why_it_stayed = Warning(_STAYED.format(rank=rank, problem=problems[rank]))
                self._world.record(0, self._why_it_stayed)
                self._since = self._world.monotonic()  # It tries again after as long.

    def _suits_the_offer(self, packed: list[cell_messages.Packed]) -> bool:
        if not self._offer:
            return True
        fits = self._offer.room is None or sum(each.size or 0 for each in packed) <= self._offer.room
        return fits and all(each.whole for each in packed)

    def _go_idle(self) -> None:
        self._has_offered = False
        self._turn, self._cell, self._probe, self._since = None, None, None, self._world.monotonic()

    def _advance(self) -> None:
        running, now = self._running, self._world.monotonic()
        if self.verdict or not running:
            return
        if self._turn and self._turn.over and self._cell:
            self._needs_new_workers |= self._turn.needs_new_workers
            if (
                self._cell.task is Task.RESTART and self._turn.needs_new_workers
            ):  # It ends once the new workers are up.
                self._queue.appendleft(self._cell)
            elif not self._evicted or self._turn.over.status is not Status.CANCELLED:
                # A cell that the eviction stopped ends with the session, whose cause says more.
                self._broadcast(self._turn.over)
            self._go_idle()
        if self._evicted and not self._turn and self._packed is None:
            if (
                self._is_empty
                or self._renewed is not None
                or any(c.task is Task.RESTART for c in self._queue)
            ):
                self._fail()  # What the workers hold is not the session's state.
                return
            self._packed = {}
            self._broadcast(cell_messages.Pack(seconds=(running.grace_ends or now) - now))
        if self._packed is not None and len(self._packed) == self._settings.nodes:
            self._conclude_pause(self._packed)
        if self._packed is not None:
            return
        if self._renewed is not None:
            if len(self._renewed) < self._settings.nodes:
                return
            self._renewed, self._needs_new_workers, self._has_lost_a_worker = None, False, False
            self._broadcast(messages.Start(self._world.coordinator_port(), now, attempt=self._attempt))
            if self._queue and self._queue[0].task is Task.RESTART:
                self._begin(running, replace(self._queue.popleft(), task=Task.NOTHING))
        if not self._turn and self._queue:
            # The old workers stay until they are in the way, so that their frames can be debugged.
            only_looks = self._queue[0].task in LOOKING and not self._has_lost_a_worker
            if self._needs_new_workers and not only_looks:
                self._renewed = set()
                self._broadcast(cell_messages.Renew(fresh=self._queue[0].task is Task.RESTART))
            else:
                self._begin(running, self._queue.popleft())
        if self._turn and (due := self._turn.wake_at) < float("inf") and not now < self._waking_at <= due:
            self._waking_at = due
            self._wake(max(due - now, 0))

    def _begin(self, running: Running, cell: RunCell) -> None:
        self._cell, self._since, self._is_empty = cell, self._world.monotonic(), False
        self._awaits_first_cell &= cell.task is Task.RESUME
        if self._why_it_stayed and cell.task is Task.RUN:  # A cell shows the warnings since it was sent.
            self._world.record(0, self._why_it_stayed)
            self._why_it_stayed = None
        running.watch = StallWatch(self._since, cell.stall_timeout)
        self._turn = Turn(
            cell.cell, self._settings.nodes, self._settings.grace, self._since, self._world.send
        )
        if cell.task is Task.RESTART:
            self._turn.retire()
        else:
            self._broadcast(messages.Signed.of(cell, self._settings.key))
