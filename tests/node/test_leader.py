"""The leader, with made-up supervisors and a made-up clock."""

import random
from collections import Counter, deque

import pytest

from jaxtrain_nb.node import messages
from jaxtrain_nb.node.leader import Leader
from jaxtrain_nb.protocol.records import Stack, Status
from jaxtrain_nb.protocol.requests import Cancel, Stacks
from jaxtrain_nb.protocol.settings import Settings


class Node:
    """Behaves as a supervisor does. Its messages are in order, but may take any time."""

    def __init__(self, rank, attempt):
        self.rank, self.attempt, self.stage = rank, attempt, "preparing"
        self.up, self.down = deque([messages.Hello("", rank, attempt=attempt)]), deque()
        self.preempted, self.endings = False, []

    def say(self, kind, **fields):
        self.up.append(kind(attempt=self.attempt, **fields))

    def work(self):
        if self.stage == "preparing":
            self.stage = "prepared"
            self.say(messages.Prepared)
        elif self.stage == "running":
            self.stage = "finished"
            self.say(messages.Finished, preempted=self.preempted)

    def fail(self, fatal):
        if self.stage in ("preparing", "running"):
            self.stage = "failed"
            self.say(messages.Failed, fatal=fatal)

    def obey(self):
        match order := self.down.popleft():
            case messages.Start():
                self.attempt, self.stage = order.attempt, "running"
            case messages.Abort():
                self.attempt, self.stage, self.preempted = order.attempt, "preparing", False
            case messages.Join():
                self.attempt = order.attempt
                if self.stage in ("prepared", "failed"):
                    self.say(messages.Prepared if self.stage == "prepared" else messages.Failed)
            case messages.Preempt():
                self.preempted = True
            case Stacks():
                self.say(messages.Located, stack=Stack(f"at line {self.rank}", request=order.id))
            case messages.End():
                self.endings.append(order.status)


class Play:
    """The leader's world."""

    def __init__(self, replaceable=True, **settings):
        self.now, self.records, self.starts, self.done = 1000.0, [], [], set()
        self.settings, self.replaceable = Settings("", **settings), replaceable
        self.nodes = [Node(rank, 1) for rank in range(self.settings.nodes)]
        self.losses = Counter()
        self.leader = Leader(self, self.settings, replaceable)

    def monotonic(self):
        return self.now

    time = monotonic

    def coordinator_port(self):
        return 1

    def record(self, rank, record):
        self.records.append((rank, record))

    def send(self, rank, order):
        self.nodes[rank].down.append(order)
        if isinstance(order, messages.Start) and rank == 0:
            self.starts.append(order.attempt)

    def carry_up(self, node):
        message = node.up.popleft()
        if isinstance(message, messages.Finished) and not message.preempted:
            self.done.add((node.rank, message.attempt))
        if isinstance(message, messages.Hello):
            self.leader.join(message)
        else:
            self.leader.hear(node.rank, message)

    def lose(self, rank):
        if rank in self.leader.members:
            self.leader.lose(rank)
            self.losses[rank] += 1
            self.nodes[rank] = Node(rank, 1 + self.losses[rank])
            if not self.replaceable:
                self.nodes[rank].up.clear()
                self.nodes[rank].stage = "gone"

    def wait(self, seconds):
        self.now += seconds
        self.leader.tick()

    def talk(self):
        while busy := [node for node in self.nodes if node.up or node.down]:
            for node in busy:
                self.carry_up(node) if node.up else node.obey()

    def work(self):
        for node in self.nodes:
            node.work()
        self.talk()


def disturb(play, chance):
    """Take random steps, and return the kinds of trouble among them."""
    trouble, rate = set(), chance.choice([0, 0.03, 0.1, 0.3])
    for _ in range(chance.randrange(120)):
        node = chance.choice(play.nodes)
        if chance.random() >= rate:
            steps = [
                node.work,
                *[lambda n=node: play.carry_up(n)] * bool(node.up),
                *[node.obey] * bool(node.down),
            ]
            chance.choice(steps)()
            continue
        trouble.add(
            kind := chance.choice(["fail", "fail", "fatal", "lose", "lose", "sigterm", "wait", "cancel"])
        )
        if kind in ("fail", "fatal"):
            node.fail(fatal=kind == "fatal")
        elif kind == "lose" and node.rank:
            play.lose(node.rank)
        elif kind == "sigterm" and node.stage in ("running", "finished"):
            node.say(messages.Signalled, leaving=chance.random() < 0.5)
        elif kind == "wait":
            play.wait(chance.choice([1, 5, 40]))
        elif kind == "cancel" and node.stage != "gone":
            node.up.append(Cancel())
    return trouble


def test_any_order_of_start_failure_loss_and_cancel_ends_in_one_outcome():
    outcomes = Counter()
    for seed in range(5000):
        chance = random.Random(seed)
        limits = {name: chance.choice([None, None, 30]) for name in ("timeout", "stall_timeout")}
        play = Play(chance.random() < 0.5, nodes=chance.randint(1, 4), retries=chance.randrange(4), **limits)
        trouble = disturb(play, chance)
        for _ in range(12):
            play.work()

        assert play.leader.verdict, f"seed {seed} never ends"
        status = play.leader.verdict.status
        assert all(node.endings == [status] for node in play.nodes if node.stage != "gone"), seed
        assert play.starts == sorted(set(play.starts)), seed
        assert max(play.starts, default=1) <= play.settings.retries + 1, seed
        if status is Status.SUCCEEDED:
            assert {(node.rank, play.starts[-1]) for node in play.nodes} <= play.done, seed
        else:
            assert "cancel" in trouble if status is Status.CANCELLED else trouble - {"cancel"}, seed
        outcomes[status, len(play.starts) > 1] += 1
    assert len(outcomes) == 6
    assert min(outcomes.values()) > 5


@pytest.mark.parametrize(
    ("retries", "fatal", "starts"), [(0, False, [1]), (1, False, [1, 2]), (5, True, [1])]
)
def test_a_failure_is_retried_unless_it_is_fatal_or_the_last(retries, fatal, starts):
    play = Play(nodes=2, retries=retries)
    play.work()
    play.nodes[1].fail(fatal)
    for _ in range(3):
        play.work()
    assert (play.starts, play.leader.verdict.status) == (starts, "succeeded" if starts[1:] else "failed")


def test_ranks_that_do_not_save_within_the_grace_period_are_stopped():
    play = Play(nodes=2, grace=30)
    play.work()
    play.nodes[0].say(messages.Signalled, leaving=True)
    play.talk()
    play.wait(29)
    assert not play.leader.verdict
    play.wait(2)
    assert play.leader.verdict.status == "failed"


def test_a_late_rank_is_named_and_a_silent_one_does_not_hold_up_a_timeout():
    play = Play(nodes=2, timeout=10)
    play.carry_up(play.nodes[0])
    play.wait(3)
    assert play.records[-1][1].reason == "Waiting for rank 1 to start"
    play.work()
    play.wait(11)
    play.wait(4)
    assert [(rank, record.cause) for rank, record in play.records[-2:]] == [(0, "timeout"), (1, "timeout")]
