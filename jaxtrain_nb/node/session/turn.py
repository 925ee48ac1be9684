"""One cell's course on all ranks, as a state machine with no socket and no clock of its own.

Collectives pair up by their order alone, so workers are used again only if every rank's code has
ended and its devices have finished. Otherwise the variables are saved for new workers.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ...protocol import kept
from ...protocol.records import Failure, Status
from ...protocol.wording import name_ranks
from . import cell_messages

# How long ranks wait for each other between two statements. After that they run freely, as in a job.
GATE_PATIENCE = 1.0
# After a failure, the time that peers get to come to the same place, and then to stop.
_CATCH_UP, _STOPPING = 0.4, 0.3
# The same while there is reason to think that the devices are at real work.
_BUSY_DEVICE_WAIT = 3.0
# An interrupt waits for the top of a loop: this long for the first rank to get there, and then for all.
_FIRST_HOLD, _ALL_HELD = 1.5, 10.0
_MAX_ALIGNMENT_ROUNDS = 3
# A peer whose devices have just finished says so within this time.
_SETTLING = 0.07
_UNMATCHED_COLLECTIVE_MESSAGE = (
    "launched a computation that needs the other ranks, and they ended the cell without it"
)


@dataclass
class _Alignment:
    """Brings ranks to one iteration of one loop, so that an interrupt tears nothing."""

    deadline: float
    # A held rank may be what another waits for, so after this long it goes round once more.
    patience: float = 0.03
    next_round: float | None = None
    rounds: int = 0
    has_loop: bool = False
    # Ranks that have launched more steps than are done, and those that went round for them last time.
    draining: set[int] = field(default_factory=set)
    catching_up: set[int] = field(default_factory=set)


class Turn:
    """Decides when one cell has ended on all ranks, and whether their workers can be used again.

    It has no clock of its own: call `tick` at `wake_at`.

    Attributes:
        over: Set once, when the cell has ended.
        needs_new_workers: Whether the workers must be replaced.
    """

    def __init__(
        self,
        cell: str,
        nodes: int,
        grace: float,
        now: float,
        send: Callable[[int, cell_messages.AboutCell], None],
    ) -> None:
        self.cell = cell
        self._ranks = set(range(nodes))
        self._grace = grace
        self._send = send
        self.over: cell_messages.CellOver | None = None
        self.needs_new_workers = False
        self._status = Status.SUCCEEDED
        self._failure: Failure | None = None
        self._at_gate: set[int] = set()
        self._steps, self._agreed_step = Counter[int](), 0
        self._held: dict[int, cell_messages.Held] = {}
        self._returned: dict[int, cell_messages.Returned] = {}
        self._rested: list[int] = []
        self._unmatched: set[int] = set()
        self._settled: dict[int, dict[str, list[str]]] | None = None
        self._alignment: _Alignment | None = None
        self._aligned = False
        # After a soft interrupt: whether the cell can still go on, and the ranks that wait to do so.
        self._may_go_on = False
        self._handled: set[int] = set()
        self._began = now
        self._gate_at = self._stop_at = self._give_up_at = float("inf")

    @property
    def is_uneven(self) -> bool:
        """Whether some ranks have come to the cell's end, and others have not."""
        return 0 < len(self._returned) < len(self._ranks)

    @property
    def is_ending(self) -> bool:
        return self._status is not Status.SUCCEEDED

    @property
    def wake_at(self) -> float:
        times = [self._gate_at, self._stop_at, self._give_up_at]
        if self._alignment:
            times += filter(None, [self._alignment.deadline, self._alignment.next_round])
        return min(times)

    def interrupt(self, now: float, failure: Failure | None = None, is_soft: bool = False) -> None:
        """With a `failure`, such as a timeout, the cell counts as failed and not as cancelled.

        After a soft one, the cell goes on if all ranks handle it.
        """
        if self._settled is not None or (self.is_ending and (is_soft or not self._may_go_on)):
            return
        if not self.is_ending:
            self._alignment = _Alignment(now + _FIRST_HOLD)
            self._tell(self._ranks - {*self._returned}, cell_messages.Hold(self.cell))
        self._status, self._failure = Status.FAILED if failure else Status.CANCELLED, failure
        self._may_go_on = is_soft and not self._returned
        self._give_up_at = min(self._give_up_at, now + self._grace)
        self._judge(now)

    def retire(self) -> None:
        """End the cell at once, with its workers and all that they hold."""
        self._status = self._status if self.is_ending else Status.CANCELLED
        self._begin_settling(cell_messages.Retire(self.cell), needs_new_workers=True)

    def hear(self, rank: int, message: cell_messages.AboutCell, now: float) -> None:
        if self._settled is not None:
            if isinstance(message, cell_messages.Settled):
                self._settled[rank] = message.digests
                if self._settled.keys() == self._ranks:
                    differing = kept.differing(list(self._settled.values()))
                    self.over = cell_messages.CellOver(self.cell, self._status, self._failure, differing)
            return
        match message:
            case cell_messages.AtGate():
                self._at_gate.add(rank)
                self._gate_at = min(self._gate_at, now + GATE_PATIENCE)
            case cell_messages.AtStep():
                self._steps[rank] = message.step
            case cell_messages.Draining() | cell_messages.Held() if self._alignment:
                self._on_hold(self._alignment, rank, message, now)
            case cell_messages.Handled():
                self._handled.add(rank)
            case cell_messages.Returned():
                self._on_return(rank, message, now)
            case cell_messages.Rested():
                self._rested.append(rank)
            case cell_messages.Unmatched():
                self._unmatched.add(rank)
        self._judge(now)

    def tick(self, now: float) -> None:
        if self._settled is not None:
            return
        if now >= self._gate_at:
            self._open_gate(together=False)
        if alignment := self._alignment:
            if now >= alignment.deadline:
                self._stop(now)
            elif alignment.next_round and now >= alignment.next_round:
                if not (alignment.draining and alignment.catching_up == {*self._held}):
                    alignment.patience *= 2
                alignment.catching_up = {*self._held}
                self._go_round({*self._held})
        elif now >= self._stop_at:
            self._stop(now)
        if now >= self._give_up_at:
            if not self.is_ending:
                unmatched = name_ranks(self._ranks - {*self._rested}).capitalize()
                self._status, self._failure = (
                    Status.FAILED,
                    Failure("apart", f"{unmatched} {_UNMATCHED_COLLECTIVE_MESSAGE}."),
                )
            self._settle(needs_new_workers=True)

    def _on_hold(
        self, alignment: _Alignment, rank: int, message: cell_messages.AboutCell, now: float
    ) -> None:
        if isinstance(message, cell_messages.Held):
            self._held[rank] = message
            alignment.draining.discard(rank)
            is_behind = alignment.draining and rank in alignment.catching_up
            alignment.next_round = alignment.next_round or now + (
                _SETTLING if is_behind else alignment.patience
            )
        else:
            alignment.draining.add(rank)
        if alignment.draining or not alignment.has_loop:
            alignment.has_loop = True
            alignment.deadline = min(now + _ALL_HELD, self._give_up_at - _CATCH_UP)

    def _on_return(self, rank: int, returned: cell_messages.Returned, now: float) -> None:
        self._returned[rank] = returned
        self._held.pop(rank, None)
        if self._may_go_on:
            self._may_go_on, self._give_up_at = False, min(self._give_up_at, now + self._grace)
        if returned.outcome == "raised" and not self.is_ending:
            self._status, self._stop_at, self._give_up_at = (
                Status.FAILED,
                now + _BUSY_DEVICE_WAIT,
                now + self._grace,
            )
            self._at_gate, self._gate_at = set(), float("inf")
            self._tell(self._ranks - {*self._returned}, cell_messages.Halt(self.cell, returned.ticks))

    def _judge(self, now: float) -> None:
        running = self._ranks - {*self._returned}
        if (step := min((self._steps[rank] for rank in running), default=0)) > self._agreed_step:
            self._agreed_step = step
            self._tell(running, cell_messages.AllAtStep(self.cell, step))
        if self._handled:
            self._answer_handled()
        if self.is_ending:
            self._gate_at = float("inf")  # `Halt` and `Hold` both end a wait at a gate.
        elif self._at_gate and self._at_gate >= running:
            self._open_gate(together=not self._returned)
        if len(self._rested) == len(self._ranks):
            self._conclude()
        elif self._alignment and running:
            if {*self._held} >= running:
                self._align(self._alignment, now)
        elif self.is_ending and self._rested:
            self._alignment = None
            self._stop_at = min(self._stop_at, now + _CATCH_UP) if running else float("inf")
            alike = len({(each.outcome, each.ticks) for each in self._returned.values()}) == 1
            patience = _BUSY_DEVICE_WAIT if alike and not running else _CATCH_UP + _STOPPING
            self._give_up_at = (
                min(self._give_up_at, now + patience) if running or not alike else now + patience
            )
        elif not running and self._rested and self._unmatched >= self._ranks - {*self._rested}:
            # They may only be slower at work that needs nobody.
            self._give_up_at = min(self._give_up_at, now + _BUSY_DEVICE_WAIT + (now - self._began) / 2)

    def _answer_handled(self) -> None:
        """Ranks whose devices are all idle have their collectives in step, wherever they were stopped."""
        if not self._may_go_on:
            self._tell(self._handled, cell_messages.Stop(self.cell))
            self._handled = set()
        elif self._handled == self._ranks:
            self._status, self._may_go_on, self._aligned = Status.SUCCEEDED, False, False
            self._handled, self._held, self._give_up_at = set(), {}, float("inf")
            self._open_gate(together=True)

    def _align(self, alignment: _Alignment, now: float) -> None:
        furthest = max(each.ticks for each in self._held.values())
        behind = {rank for rank, each in self._held.items() if each.ticks < furthest}
        if behind and alignment.rounds < _MAX_ALIGNMENT_ROUNDS:  # Ranks may have loops of different lengths.
            alignment.rounds += 1
            self._go_round(behind, furthest)
            alignment.next_round = now + max(alignment.patience, GATE_PATIENCE)
        elif len({each.place for each in self._held.values()}) > 1 and alignment.patience < GATE_PATIENCE:
            alignment.patience *= 2
            self._go_round({*self._held})
        else:
            self._aligned = not self._returned
            if self._aligned and self._may_go_on:  # No rank is stuck, so a handler may take its time.
                self._give_up_at = float("inf")
            self._stop(now)

    def _go_round(self, ranks: set[int], ticks: int = 0) -> None:
        assert self._alignment
        self._alignment.next_round = None
        self._held = {rank: each for rank, each in self._held.items() if rank not in ranks}
        self._tell(ranks, cell_messages.Go(self.cell, ticks=ticks))

    def _stop(self, now: float) -> None:
        self._alignment, self._stop_at = None, float("inf")
        self._tell(self._ranks - {*self._returned}, cell_messages.Stop(self.cell, self._may_go_on))
        if self._rested:
            self._give_up_at = min(self._give_up_at, now + _STOPPING)

    def _open_gate(self, together: bool) -> None:
        if together:
            self._steps, self._agreed_step = Counter(), 0
        self._at_gate, self._gate_at = set(), float("inf")
        self._tell(self._ranks, cell_messages.Go(self.cell, together))

    def _conclude(self) -> None:
        if all(each.outcome == "done" for each in self._returned.values()) and not self._failure:
            self.over = cell_messages.CellOver(self.cell, Status.SUCCEEDED)
        else:
            self._settle(needs_new_workers=any(each.broken for each in self._returned.values()))

    def _settle(self, needs_new_workers: bool) -> None:
        unfinished = {rank: each.ticks for rank, each in self._returned.items() if each.outcome != "done"}
        raised = [ticks for rank, ticks in unfinished.items() if self._returned[rank].outcome == "raised"]
        ticks = None if self._aligned else min(raised or unfinished.values(), default=None)
        donor = min(self._rested, key=lambda rank: self._returned[rank].ticks, default=0)
        # An error that all ranks met at one statement, or an interrupt that aligned them, leaves them alike.
        is_even = self._aligned or (len(raised) == len(self._ranks) and len(set(raised)) == 1)
        compare = not is_even and len(self._ranks) > 1
        self._begin_settling(
            cell_messages.Settle(self.cell, ticks, donor if needs_new_workers else None, compare),
            needs_new_workers,
        )

    def _begin_settling(self, order: cell_messages.AboutCell, needs_new_workers: bool) -> None:
        self._settled, self._alignment, self.needs_new_workers = {}, None, needs_new_workers
        self._gate_at = self._stop_at = self._give_up_at = float("inf")
        self._tell(self._ranks, order)

    def _tell(self, ranks: set[int], order: cell_messages.AboutCell) -> None:
        for rank in sorted(ranks):
            self._send(rank, order)
