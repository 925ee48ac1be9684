"""A cell's course, with no socket and no clock: whatever the ranks do, it ends, and safely."""

import random

from jaxtrain_nb.node.session import cell_messages
from jaxtrain_nb.node.session.turn import Turn
from jaxtrain_nb.protocol.records import Status

GRACE = 30
FATES = ("done", "raises", "loops", "handles", "sleeps", "stuck", "unmatched", "broken")


class Rank:
    """Says what a worker with that fate would, each thing some time after its cause."""

    def __init__(self, fate, chance):
        self.fate, self._chance, self.outbox = fate, chance, []
        self.has_rested = self.has_returned = self.has_handled = self.went_on = False
        self.ticks = chance.randrange(4)
        if fate in ("done", "raises", "unmatched", "broken"):
            self._return(0, "done" if fate in ("done", "unmatched") else "raised")

    def _say(self, now, message):
        self.outbox.append(
            (max([now, *(when for when, _ in self.outbox)]) + self._chance.expovariate(20), message)
        )

    def _return(self, now, outcome):
        self.has_returned = True
        self._say(now, cell_messages.Returned("cell", outcome, self.ticks, broken=self.fate == "broken"))
        self._say(
            now, cell_messages.Unmatched("cell") if self.fate == "unmatched" else cell_messages.Rested("cell")
        )

    def obey(self, now, order):
        if isinstance(order, cell_messages.Settle):
            self.settled_by = order
            self._say(now, cell_messages.Settled("cell"))
        elif self.has_returned or self.fate == "stuck":
            pass
        elif self.has_handled and isinstance(order, cell_messages.Go):
            self.went_on = True
            self._return(now, "done")
        elif isinstance(order, cell_messages.Stop):
            if self.fate == "handles" and order.may_go_on and not self.has_handled:
                self.has_handled = True
                self._say(now, cell_messages.Handled("cell"))
            else:
                self._return(now, "stopped")
        elif self.fate in ("loops", "handles") and isinstance(order, cell_messages.Hold | cell_messages.Go):
            self.ticks = max(self.ticks + 1, getattr(order, "ticks", 0))
            self._say(now, cell_messages.Held("cell", "top", self.ticks))


def play(seed):
    chance, now = random.Random(seed), 0.0
    ranks = [Rank(chance.choice(FATES), chance) for _ in range(chance.randint(1, 4))]
    turn = Turn("cell", len(ranks), GRACE, now, lambda rank, order: ranks[rank].obey(now, order))
    interrupt_at = chance.choice([0.01, 0.3, 100])
    is_soft = seed % 2 == 1
    for _ in range(10_000):
        if turn.over:
            return turn, ranks, now, interrupt_at
        heard = [(each.outbox[0][0], number) for number, each in enumerate(ranks) if each.outbox]
        now, who = min([*heard, (turn.wake_at, -1), *[(interrupt_at, -2)] * (interrupt_at > now)])
        assert now < float("inf"), "nothing would ever happen"
        if who >= 0:
            message = ranks[who].outbox.pop(0)[1]
            ranks[who].has_rested |= isinstance(message, cell_messages.Rested) and not hasattr(
                ranks[who], "settled_by"
            )
            turn.hear(who, message, now)
        elif who == -1:
            turn.tick(now)
        else:
            turn.interrupt(now, is_soft=is_soft)
    raise AssertionError("it goes round for ever")


def test_workers_are_used_again_only_if_all_have_come_to_rest():
    seen = set()
    for seed in range(3000):
        turn, ranks, ended, interrupt_at = play(seed)
        fates = {each.fate for each in ranks}
        in_step = all(each.has_rested for each in ranks) and "broken" not in fates
        assert turn.needs_new_workers != in_step, seed
        goes_on = fates == {"handles"} and seed % 2 == 1
        assert {each.went_on for each in ranks} == {goes_on}, seed
        assert (turn.over.status is Status.SUCCEEDED) <= (fates == {"done"} or goes_on), seed
        assert ended < interrupt_at + GRACE + 2, seed
        if "raises" in fates and interrupt_at == 100:
            assert (turn.over.status, ended < 5) == (Status.FAILED, True), seed
        if fates == {"loops"}:
            assert (turn.needs_new_workers, len({each.ticks for each in ranks})) == (False, 1), seed
        seen.add((turn.over.status, turn.needs_new_workers))
    assert len(seen) == 5
