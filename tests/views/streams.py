"""Jobs that exist only as records: replays of real ones, and floods that would take too long to run."""

import time
from dataclasses import replace

from jaxtrain_nb.backends.local.backend import Exited
from jaxtrain_nb.capture.header import Header
from jaxtrain_nb.client.feed import Feed
from jaxtrain_nb.client.job import Job
from jaxtrain_nb.client.sweeps.folder import SweepFolder, SweepRecord
from jaxtrain_nb.history.journal import Journal, Reader, private_folder
from jaxtrain_nb.history.record import JobRecord, new_id
from tests.records import event_of


class Stream:
    """A job on record whose records the test writes."""

    def __init__(self, name, nodes=1, age=0, **details):
        record = JobRecord(name, new_id(name), "local", nodes, time.time() - age, **details)
        with Journal.create(record) as self.journal:
            # Or the local backend would find that the processes have vanished.
            Exited().save(self.journal)
        self.name = self.journal.record.name
        self._next = [0] * nodes
        self._waiting = []

    @property
    def job(self):
        return Job(Feed(self.journal))

    def add(self, rank, kind, attempt=1, at=None, **data):
        event = event_of(f"rank-{rank}", self._next[rank], kind, at or time.time(), rank, attempt, data)
        self._waiting.append(event)
        self._next[rank] += 1
        return self

    def begin(self, attempt=1):
        for rank in range(len(self._next)):
            self.add(rank, "ready", attempt, host=f"host-{rank}", pid=1, devices=["cpu"], versions={})
            self.add(rank, "phase", attempt, phase="running")
        return self

    def report(self, rank, steps, attempt=1, total_steps=None, **functions):
        """A row for each step, with each function's value at that step."""
        for start in range(0, len(steps), 2000):
            rows = [
                [step, time.time(), {name: function(step) for name, function in functions.items()}]
                for step in steps[start : start + 2000]
            ]
            self.add(rank, "metrics", attempt, rows=rows, total_steps=total_steps)
        return self

    def print(self, rank, lines):
        for start in range(0, len(lines), 500):
            self.add(rank, "output", stream="stdout", text="\n".join(lines[start : start + 500]) + "\n")
        return self

    def end(self, status="succeeded", attempt=1):
        for rank in range(len(self._next)):
            self.add(rank, "phase", attempt, phase="done" if status == "succeeded" else "stopped")
            self.add(rank, "ended", attempt, status=status)
        return self.write()

    def write(self):
        with self.journal.lock():
            self.journal.append(self._waiting)
        self._waiting = []
        return self


def replay(job, name, nodes):
    """A finished job's records again, as if it had had that many ranks."""
    stream = Stream(name, nodes, arguments=job.record.arguments)
    stream.journal.amend(created=job.record.created)
    recorded = [event for event in Reader(job.feed.journal).read() if event.source.startswith("rank-")]
    # A copy that claimed its original's process index would be given that rank.
    recorded = [
        replace(event, data=replace(event.data, process_index=None)) if event.kind == "ready" else event
        for event in recorded
    ]
    with stream.journal.lock():
        for rank in range(nodes):
            original = f"rank-{rank % job.record.nodes}"
            stream.journal.append(
                replace(event, source=f"rank-{rank}", rank=None if event.rank is None else rank)
                for event in recorded
                if event.source == original
            )
    return stream


def sweep_of(name, rates):
    """A sweep on record, with a trial for each `lr`, none of which has started."""
    trials = [{"arguments": {"lr": str(rate), "steps": "5"}} for rate in rates]
    record = SweepRecord(
        name, new_id("rates"), time.time(), ["lr"], trials, {}, {}, {}, "train", [], [], {}, [], Header(), ""
    )
    path = private_folder("sweeps") / record.id
    (path / "started").mkdir(parents=True)
    (path / "sweep.json").write_bytes(record.encode())
    return SweepFolder(path, record)


def next_trial(sweep, age=0):
    index = sweep.count_started()
    arguments = sweep.record.trials[index]["arguments"]
    stream = Stream(sweep.trial_name(index), age=age, sweep=sweep.record.id, arguments=arguments)
    sweep.note_start(index, stream.name)
    return stream.begin().write()
