"""The reconciling of pods, with a made-up cluster whose logs and watches run apart."""

import random
import time
from collections import Counter, defaultdict, deque
from dataclasses import replace

from jaxtrain_nb.backends.kubeflow import TRAIN_JOB
from jaxtrain_nb.backends.kubernetes import JOB
from jaxtrain_nb.backends.pods.watching.kueue import Admission
from jaxtrain_nb.backends.pods.watching.log_reader import Batch
from jaxtrain_nb.backends.pods.watching.pod_history import PodHistory
from jaxtrain_nb.backends.pods.watching.reconciler import Reconciler, Sight, StopRequest
from jaxtrain_nb.backends.pods.workloads import Pod
from jaxtrain_nb.history.record import JobRecord
from jaxtrain_nb.history.state import JobState
from jaxtrain_nb.protocol.events import Event
from jaxtrain_nb.protocol.records import Blob, Ended, Failure, Phase, Status, Verdict


class Memory:
    """As much of a journal as the reconciler uses."""

    def __init__(self, record):
        self.record, self.events, self.notes = record, [], []
        self.append = self.events.extend

    def note(self, record, rank=None, attempt=1):
        self.notes.append(record)
        self.events.append(Event("backend", len(self.notes) - 1, len(self.events), rank, attempt, record))


class History(PodHistory):
    def save(self, journal):
        pass


def container(**state):
    return {"containerStatuses": [{"name": "node", "state": state}]}


class Play:
    """The cluster, with the ranks and their leader, and the reconciler's surroundings."""

    def __init__(self, kind, nodes, retries, idle_timeout=None):
        self.journal = Memory(
            JobRecord("job", "job", "kubernetes", nodes, 0, retries, idle_timeout=idle_timeout)
        )
        self.collections = 0
        self.history, self.reconciler = History("job", submitted=True), Reconciler(self.journal, kind, self)
        self.workload = {"metadata": {"generation": 1}, "spec": {"suspend": False}}
        self.pods, self.departed, self.stop, self.now = {}, {}, None, 0.0
        self.logs, self.written, self.reading = defaultdict(deque), Counter(), set()
        self.attempt, self.made, self.verdict, self.lag = 1, 0, None, lambda: False

    def live(self):
        return [pod for pod in self.pods.values() if pod.running]

    def say(self, pod, record):
        event = Event(pod.uid, self.written[pod.uid], self.now, pod.rank, self.attempt, record)
        self.written[pod.uid] += 1
        self.logs[pod.uid].append(Batch(pod.uid, [event]))

    def start(self, rank):
        """The controller makes a missing pod, or the kubelet starts it."""
        if self.verdict or not self.workload or self.workload["spec"]["suspend"]:
            return
        pod = next((each for each in self.pods.values() if each.rank == rank), None)
        if not pod:
            self.made += 1
            self.pods[f"pod-{self.made}"] = Pod(
                f"pod-{self.made}", f"pod-{self.made}", rank, self.made, None, {}
            )
        elif not pod.started:
            self.pods[pod.uid] = replace(pod, status=container(running={}))
            self.say(pod, Phase("running"))

    def end(self, status):
        self.verdict = status
        for pod in self.live():
            self.say(pod, Verdict(status, absent=len(self.live()) < self.journal.record.nodes))
            self.logs[pod.uid].append(Batch(pod.uid, [], last=True))
            self.pods[pod.uid] = replace(pod, status=container(terminated={"exitCode": 0}))

    def succeed(self):
        if len(self.live()) == self.journal.record.nodes:
            self.end(Status.SUCCEEDED)

    def retry_or_fail(self):
        if self.attempt > self.journal.record.retries:
            self.end(Status.FAILED)
        else:
            self.attempt += 1

    def fail(self):
        if live := self.live():
            self.say(live[0], Failure("exception", "raised"))
            self.retry_or_fail()

    def remove(self, pod):
        self.departed[pod.uid] = replace(self.pods.pop(pod.uid), deleted_at=1.0)
        self.logs[pod.uid].append(Batch(pod.uid, [], last=True))

    def lose(self):
        if live := self.live():
            self.remove(live[-1])
            if live[1:]:
                self.retry_or_fail()

    def suspend(self, suspended=True):
        if self.workload and not self.verdict and self.workload["spec"]["suspend"] != suspended:
            generation = self.workload["metadata"]["generation"] + 1
            self.workload = {"metadata": {"generation": generation}, "spec": {"suspend": suspended}}
            for pod in list(self.pods.values()):
                self.remove(pod)
            self.attempt = 1

    def cancel(self):
        self.stop = self.stop or StopRequest(self.now)
        if len(self.live()) == self.journal.record.nodes:
            self.end(Status.CANCELLED)

    def delete(self):
        self.workload = None
        for pod in list(self.pods.values()):
            self.remove(pod)

    def look(self, seconds=0.1):
        self.now += seconds
        if not self.reconciler.ended:
            self.reconciler.look(
                self.history, Sight(self.now, self.workload, {**self.pods}, {**self.departed}, (), self.stop)
            )

    def read_logs(self, pods):
        self.reading.update(pods)
        for uid in sorted(self.reading):
            while self.logs[uid] and not self.lag():
                yield self.logs[uid].popleft()

    def workload_now(self):
        return self.workload

    def last_words(self, uid):
        return []

    def delivery_wait(self, first, history):
        return None

    def has_receipt(self):
        return False

    def admission(self, workload):
        return Admission()

    def paused_part(self, rank):
        return None

    def collect(self, then_delete):
        self.collections += 1


def test_a_suspension_that_is_over_before_it_is_seen_costs_no_attempt():
    play = Play(TRAIN_JOB, nodes=1, retries=0)
    for step in (play.start, play.start):
        step(0)
        play.look()
    play.suspend()
    play.suspend(False)
    for step in (play.start, play.start, lambda _: play.succeed()):
        step(0)
        play.look()
    assert [note.cause for note in play.journal.notes if isinstance(note, Failure)] == ["suspended"]
    assert play.journal.notes[-1].status == "succeeded"


def preempted_session(**surroundings):
    play = Play(JOB, nodes=2, retries=0, idle_timeout=600)
    vars(play).update(surroundings)
    for rank in (0, 0, 1, 1):
        play.start(rank)
    play.look()
    play.workload = {"metadata": {"generation": 2}, "spec": {"suspend": True}}
    return play


def blobs_of(play):
    state = JobState(play.journal.record)
    for event in play.journal.events:
        state.apply(event)
    return state.status, [rank.blobs.get("paused") for rank in state.ranks]


def test_a_preempted_session_ends_only_once_its_slowest_pod_has_been_fetched_from():
    play, held = preempted_session(), Blob("paused", 1, "ab", "exec")
    play.delete = lambda: setattr(play, "workload", None)
    play.pods = {uid: replace(pod, deleted_at=time.time() + 600) for uid, pod in play.pods.items()}
    play.look()
    assert play.workload is None
    for pod in play.live():
        assert play.collections == 0
        play.say(pod, Verdict(Status.FAILED, blobs=[held]))
        for _ in range(3):
            play.look(20)
    assert (play.collections, play.reconciler.ended) == (1, False)
    for pod in play.live():
        play.remove(pod)
    play.look()
    assert blobs_of(play) == ("failed", [held, held])


def test_what_a_session_saved_to_storage_unseen_is_found():
    stored = Blob("paused", 1, "ab", "storage")
    play = preempted_session(paused_part=lambda rank: stored)
    for pod in play.live():
        play.remove(pod)
    play.look()
    assert blobs_of(play) == ("failed", [stored, stored])


def test_any_order_of_start_failure_loss_suspension_and_cancel_ends_in_one_outcome():
    outcomes = Counter()
    for seed in range(3000):
        chance = random.Random(seed)
        nodes = chance.randint(1, 3)
        play = Play(chance.choice([JOB, TRAIN_JOB]), nodes, retries=chance.randrange(3))
        play.lag = lambda chance=chance: chance.random() < 0.3
        trouble, rate = set(), chance.choice([0, 0.05, 0.2])
        for _ in range(chance.randrange(40)):
            if chance.random() < rate:
                trouble.add(kind := chance.choice(["fail", "lose", "lose", "suspend", "cancel", "delete"]))
                getattr(play, kind)()
            elif chance.random() < 0.1:
                chance.choice([play.succeed, lambda play=play: play.suspend(False)])()
            else:
                play.start(chance.randrange(nodes))
            if chance.random() < 0.7:
                play.look()
        play.lag = lambda: False
        play.look()
        play.suspend(False)
        for _ in range(8):
            for rank in range(nodes):
                play.start(rank)
            play.look(6)
            play.succeed()

        endings = [note.status for note in play.journal.notes if isinstance(note, Ended)]
        assert len(endings) == 1, f"seed {seed}: {endings}"
        assert isinstance(play.journal.events[-1].data, Ended), seed
        state = JobState(play.journal.record)
        for event in play.journal.events:
            state.apply(event)
        assert state.status == endings[0], seed
        if state.status == "succeeded":
            assert play.verdict == "succeeded", seed
        elif state.status == "cancelled":
            assert trouble & {"cancel", "delete"}, seed
        else:
            assert trouble & {"fail", "lose"}, seed
            assert state.failures, f"seed {seed} fails with no cause"
        outcomes[state.status, state.attempt > 1] += 1
    assert len(outcomes) == 6
    assert min(outcomes.values()) > 5
