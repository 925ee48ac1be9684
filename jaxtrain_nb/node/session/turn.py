"""One cell's course on all ranks, as a state machine with no socket and no clock of its own.

Collectives pair up by their order alone, so workers are used again only if every rank's code has
ended and its devices have finished. Otherwise the variables are saved for new workers.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from ...protocol import kept
from ...protocol.records import Failure, Status
from ...protocol.wording import name_ranks
from . import messages as say

# How long ranks wait for each other between two statements. After that they run freely, as in a job.
GATE_PATIENCE = 1.0
# After a failure, the time that peers get to come to the same place, and then to stop.
_CATCH_UP, _STOPPING = 0.4, 0.3
# The same while there is reason to think that the devices are at real work.
_SLOW = 3.0
# An interrupt waits for the top of a loop: this long for the first rank to get there, and then for all.
_FIRST_PAUSE, _ALL_PAUSED = 1.5, 10.0
_MOST_CHASES = 3
# A peer whose devices have just finished says so within this time.
_SETTLING = 0.07
_STRAY = "launched a computation that needs the other ranks, and they ended the cell without it"


@dataclass
class _Alignment:
    """Brings ranks to one iteration of one loop, so that an interrupt tears nothing."""

    deadline: float
    # A paused rank may be what another waits for, so after this long it goes round once more.
    patience: float = 0.03
    next_round: float | None = None
    chases: int = 0
    has_loop: bool = False
    # Ranks that have launched more steps than are done, and those that went round for them last time.
    draining: set[int] = field(default_factory=set)
    catching_up: set[int] = field(default_factory=set)


class Turn:
    """`tick` is due at `wake_at`.

    Attributes:
        over: Set once, when the cell has ended.
        spent: Whether the workers must be replaced.
    """

    def __init__(
        self, cell: str, nodes: int, grace: float, now: float, send: Callable[[int, say.AboutCell], None]
    ) -> None:
        self.cell, self._ranks, self._grace, self._send = cell, set(range(nodes)), grace, send
        self.over: say.CellOver | None = None
        self.spent = False
        self._status = Status.SUCCEEDED
        self._failure: Failure | None = None
        self._at_gate: set[int] = set()
        self._paused: dict[int, say.Paused] = {}
        self._returned: dict[int, say.Returned] = {}
        self._rested: list[int] = []
        self._strays: set[int] = set()
        self._settled: dict[int, dict[str, list[str]]] | None = None
        self._alignment: _Alignment | None = None
        self._aligned = False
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

    def interrupt(self, now: float, failure: Failure | None = None) -> None:
        """With a `failure`, such as a timeout, the cell counts as failed and not as cancelled."""
        if not self.is_ending:
            self._status, self._failure = Status.FAILED if failure else Status.CANCELLED, failure
            self._alignment, self._give_up_at = _Alignment(now + _FIRST_PAUSE), now + self._grace
            self._tell(self._ranks - {*self._returned}, say.Pause(self.cell))
            self._judge(now)

    def retire(self) -> None:
        """End the cell at once, with its workers and all that they hold."""
        self._status = self._status if self.is_ending else Status.CANCELLED
        self._begin_settling(say.Retire(self.cell), spent=True)

    def hear(self, rank: int, message: say.AboutCell, now: float) -> None:
        if self._settled is not None:
            if isinstance(message, say.Settled):
                self._settled[rank] = message.digests
                if self._settled.keys() == self._ranks:
                    differing = kept.differing(list(self._settled.values()))
                    self.over = say.CellOver(self.cell, self._status, self._failure, differing)
            return
        match message:
            case say.AtGate():
                self._at_gate.add(rank)
                self._gate_at = min(self._gate_at, now + GATE_PATIENCE)
            case say.Draining() | say.Paused() if self._alignment:
                self._on_pause(self._alignment, rank, message, now)
            case say.Returned():
                self._on_return(rank, message, now)
            case say.Rested():
                self._rested.append(rank)
            case say.Stray():
                self._strays.add(rank)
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
                if not (alignment.draining and alignment.catching_up == {*self._paused}):
                    alignment.patience *= 2
                alignment.catching_up = {*self._paused}
                self._go_round({*self._paused})
        elif now >= self._stop_at:
            self._stop(now)
        if now >= self._give_up_at:
            if not self.is_ending:
                strays = name_ranks(self._ranks - {*self._rested}).capitalize()
                self._status, self._failure = Status.FAILED, Failure("apart", f"{strays} {_STRAY}.")
            self._settle(spent=True)

    def _on_pause(self, alignment: _Alignment, rank: int, message: say.AboutCell, now: float) -> None:
        if isinstance(message, say.Paused):
            self._paused[rank] = message
            alignment.draining.discard(rank)
            is_behind = alignment.draining and rank in alignment.catching_up
            alignment.next_round = alignment.next_round or now + (
                _SETTLING if is_behind else alignment.patience
            )
        else:
            alignment.draining.add(rank)
        if alignment.draining or not alignment.has_loop:
            alignment.has_loop = True
            alignment.deadline = min(now + _ALL_PAUSED, self._give_up_at - _CATCH_UP)

    def _on_return(self, rank: int, returned: say.Returned, now: float) -> None:
        self._returned[rank] = returned
        self._paused.pop(rank, None)
        if returned.outcome == "raised" and not self.is_ending:
            self._status, self._stop_at, self._give_up_at = Status.FAILED, now + _SLOW, now + self._grace
            self._at_gate, self._gate_at = set(), float("inf")
            self._tell(self._ranks - {*self._returned}, say.Halt(self.cell, returned.ticks))

    def _judge(self, now: float) -> None:
        running = self._ranks - {*self._returned}
        if self.is_ending:
            self._gate_at = float("inf")  # `Halt` and `Pause` both end a wait at a gate.
        elif self._at_gate and self._at_gate >= running:
            self._open_gate(together=not self._returned)
        if len(self._rested) == len(self._ranks):
            self._conclude()
        elif self._alignment and running:
            if {*self._paused} >= running:
                self._align(self._alignment, now)
        elif self.is_ending and self._rested:
            self._alignment = None
            self._stop_at = min(self._stop_at, now + _CATCH_UP) if running else float("inf")
            alike = len({(each.outcome, each.ticks) for each in self._returned.values()}) == 1
            patience = _SLOW if alike and not running else _CATCH_UP + _STOPPING
            self._give_up_at = (
                min(self._give_up_at, now + patience) if running or not alike else now + patience
            )
        elif not running and self._rested and self._strays >= self._ranks - {*self._rested}:
            # They may only be slower at work that needs nobody.
            self._give_up_at = min(self._give_up_at, now + _SLOW + (now - self._began) / 2)

    def _align(self, alignment: _Alignment, now: float) -> None:
        furthest = max(each.ticks for each in self._paused.values())
        behind = {rank for rank, each in self._paused.items() if each.ticks < furthest}
        if behind and alignment.chases < _MOST_CHASES:  # Ranks may have loops of different lengths.
            alignment.chases += 1
            self._go_round(behind, furthest)
            alignment.next_round = now + max(alignment.patience, GATE_PATIENCE)
        elif len({each.place for each in self._paused.values()}) > 1 and alignment.patience < GATE_PATIENCE:
            alignment.patience *= 2
            self._go_round({*self._paused})
        else:
            self._aligned = not self._returned
            self._stop(now)

    def _go_round(self, ranks: set[int], ticks: int = 0) -> None:
        assert self._alignment
        self._alignment.next_round = None
        self._paused = {rank: each for rank, each in self._paused.items() if rank not in ranks}
        self._tell(ranks, say.Go(self.cell, ticks=ticks))

    def _stop(self, now: float) -> None:
        self._alignment, self._stop_at = None, float("inf")
        self._tell(self._ranks - {*self._returned}, say.Stop(self.cell))
        if self._rested:
            self._give_up_at = min(self._give_up_at, now + _STOPPING)

    def _open_gate(self, together: bool) -> None:
        self._at_gate, self._gate_at = set(), float("inf")
        self._tell(self._ranks, say.Go(self.cell, together))

    def _conclude(self) -> None:
        if all(each.outcome == "done" for each in self._returned.values()) and not self._failure:
            self.over = say.CellOver(self.cell, Status.SUCCEEDED)
        else:
            self._settle(spent=any(each.broken for each in self._returned.values()))

    def _settle(self, spent: bool) -> None:
        unfinished = {rank: each.ticks for rank, each in self._returned.items() if each.outcome != "done"}
        raised = [ticks for rank, ticks in unfinished.items() if self._returned[rank].outcome == "raised"]
        ticks = None if self._aligned else min(raised or unfinished.values(), default=None)
        donor = min(self._rested, key=lambda rank: self._returned[rank].ticks, default=0)
        # An error that all ranks met at one statement, or an interrupt that aligned them, leaves them alike.
        is_even = self._aligned or (len(raised) == len(self._ranks) and len(set(raised)) == 1)
        compare = not is_even and len(self._ranks) > 1
        self._begin_settling(say.Settle(self.cell, ticks, donor if spent else None, compare), spent)

    def _begin_settling(self, order: say.AboutCell, spent: bool) -> None:
        self._settled, self._alignment, self.spent = {}, None, spent
        self._gate_at = self._stop_at = self._give_up_at = float("inf")
        self._tell(self._ranks, order)

    def _tell(self, ranks: set[int], order: say.AboutCell) -> None:
        for rank in sorted(ranks):
            self._send(rank, order)
