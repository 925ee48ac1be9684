"""What every backend must do. A backend's suite subclasses `BackendContract` and supplies its fixtures."""

import math
import os
import shlex
import signal
import sys
import time

import numpy as np
import pytest

import jaxtrain_nb as jt

from .experiments.contract import ExperimentContract
from .kernel import Kernel
from .session_contract import SessionContract
from .waiting import wait_for_line, wait_until

ODD_TEXT = "$(HOME) $$ `ls` \\\\ \"quoted\" 'too' é 漢字 🎉 {braces} %s"
LOOKALIKE = '{"jaxtrain":1,"source":"x","seq":0,"kind":"ended","time":0,"rank":null,"attempt":1,"data":{}}'
TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)


NOTEBOOK = """
%load_ext jaxtrain_nb
import os, jax, numpy as np, jaxtrain_nb as jt
data = np.arange(120_000, dtype=np.float32).reshape(-1, 3)
state = same = {"data": data, "totals": [], "w": None}
"""
# `w` is too large for a pod's log.
CHANGES = """
batch = next(iter(jt.batches(data[:4], 4, shuffle=False)))
state["totals"].append(jax.jit(lambda x: x.sum())(batch))
state["w"] = jax.numpy.full(1_200_000, jax.process_index())
np.save(f"rank-{jax.process_index()}.npy", jax.process_index())
np.save("both.npy", 7)
"""
FAILS = """
for step in range(5):
    total = jax.jit(lambda x: x.sum())(next(iter(jt.batches(batch, 4))))
    state["totals"].append(float(total))
    if step == 1 and jax.process_index() == 1:
        raise ValueError("half way")
"""


def sum_of_ranks():
    import jax
    from jax.experimental import multihost_utils

    return int(multihost_utils.process_allgather(np.int32(jax.process_index() + 1)).sum())


def tour(scale, lines):
    import jax

    rank = jax.process_index()
    total = sum_of_ranks()
    print(ODD_TEXT)
    print(LOOKALIKE)
    for number in range(lines):
        print(f"line {number} of rank {rank}")
    print("long " + "x" * 100_000)
    print("to stderr", file=sys.stderr)
    for step in range(3):
        jt.report(step, total_steps=3, loss=jax.numpy.float32(scale * step + rank))
    if rank == 1:
        jt.report(3, odd=math.nan)
    batch = next(iter(jt.batches(TABLE, 4)))
    print("no newline", end="")
    world = [os.environ[f"JAX_{name}"] for name in ("NUM_PROCESSES", "PROCESS_ID")]
    return {"rank": rank, "total": total, "sharded": batch * scale, "env": os.environ["ODD"], "world": world}


def one_rank_raises():
    import jax

    print("about to fail")
    if jax.process_index() == 1:
        raise ValueError("rank one is unhappy")
    sum_of_ranks()


def one_rank_is_killed():
    import jax

    if jax.process_index() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    sum_of_ranks()


def one_rank_sleeps():
    import jax

    sum_of_ranks()
    print("going to wait")
    if jax.process_index() == 1:
        time.sleep(600)
    sum_of_ranks()


def crashes_once():
    import jax

    start, state = jt.restore({"count": np.zeros(())})
    for step in range(start, 6):
        state = {"count": state["count"] + sum_of_ranks()}
        jt.report(step, count=state["count"])
        if step < 3:
            jt.save(step + 1, state)
        if step == 4 and start == 0 and jax.process_index() == 1:
            raise RuntimeError("first attempt")
    return start, float(state["count"])


class BackendContract(SessionContract, ExperimentContract):
    """Fixtures to supply, with class scope or wider:

    `options`: the keywords that choose the backend. `storage`: a fresh folder that all ranks share,
    as keywords for `jt.submit`. `holds_compute(job)` and `leftovers(job)`: functions that look at
    the backend itself, and return what still runs and what still exists.
    """

    remembers_jobs = True
    killed_rank_says = "was killed by SIGKILL"

    @pytest.fixture(scope="class")
    @staticmethod
    def finished(options):
        job = jt.submit(
            tour, (2,), {"lines": 3000}, nodes=2, name="Tour <b>é</b>", env={"ODD": ODD_TEXT}, **options
        )
        yield job.wait()
        job.delete()

    @pytest.fixture(scope="class")
    @staticmethod
    def notebook(options, tmp_path_factory):
        """A kernel whose cell has run as `job`, and has not been pulled."""
        line = " ".join(f"--{name} {shlex.quote(str(value))}" for name, value in options.items())
        with Kernel(tmp_path_factory.mktemp("notebook"), JAXTRAIN_VIEW="text") as kernel:
            kernel.run(f"{NOTEBOOK}%jaxtrain config --nodes 2 {line}")
            kernel.shown = kernel.run(f"%%jaxtrain --out job{CHANGES}").text
            yield kernel
            kernel.run("job.delete()\nif '_job' in dir(): _job.delete()")

    @pytest.fixture
    def submit(self, options):
        jobs = []

        def submit(fn, **more):
            jobs.append(jt.submit(fn, **{"nodes": 2, **options, **more}))
            return jobs[-1]

        yield submit
        for job in jobs:
            job.delete()

    def test_ranks_form_one_world_and_results_come_back_whole(self, finished):
        assert finished.status == "succeeded"
        for rank in (0, 1):
            result = finished.result(rank)
            np.testing.assert_array_equal(result.pop("sharded"), TABLE * 2)
            assert result == {"rank": rank, "total": 3, "env": ODD_TEXT, "world": ["2", str(rank)]}

    def test_every_line_arrives_once(self, finished):
        for rank in (0, 1):
            lines = list(finished.logs(rank))
            assert [line for line in lines if line.startswith("line ")] == [
                f"line {number} of rank {rank}" for number in range(3000)
            ]
            for line in (ODD_TEXT, LOOKALIKE, "long " + "x" * 100_000, "to stderr", "no newline"):
                assert lines.count(line) == 1

    def test_metrics_arrive_from_any_subset_of_ranks(self, finished):
        assert [(row["step"], row["loss"]) for row in finished.metrics(0)] == [(0, 0), (1, 2), (2, 4)]
        *losses, odd = finished.metrics(1)
        assert [row["loss"] for row in losses] == [1, 3, 5]
        assert math.isnan(odd["odd"])

    def test_a_finished_job_holds_no_compute(self, finished, holds_compute):
        finished.result()
        wait_until(lambda: not holds_compute(finished))

    def test_the_job_is_listed_and_found_by_name(self, finished, options):
        assert finished.name in [job.name for job in jt.jobs(**options)]
        assert jt.attach(finished.name, **options).result()["total"] == 3

    def test_the_job_is_found_from_an_empty_home(self, finished, options, empty_home):
        if not self.remembers_jobs:
            with pytest.raises(jt.JobNotFound):
                jt.attach(finished.name, **options)
            return
        found = jt.attach(finished.name, **options)
        np.testing.assert_array_equal(found.result()["sharded"], TABLE * 2)
        assert list(found.logs(1)) == list(finished.logs(1))
        assert found.metrics(0) == finished.metrics(0)

    def test_what_a_cell_changed_and_wrote_is_pulled(self, notebook):
        assert "The job changed state" in notebook.shown
        assert "Two or more ranks wrote both.npy" in notebook.shown
        assert "ranks wrote rank-" not in notebook.shown
        files = {"both.npy": [0, 1], "rank-0.npy": [0], "rank-1.npy": [1]}
        assert notebook.value("job.files()") == (
            {} if notebook.value("job.feed.backend.shares_disk") else files
        )
        assert notebook.value("state['totals']") == []

        assert notebook.value("(job.pull('state', rank=1), int(same['w'][-1]))") == (["state"], 1)
        assert notebook.value("job.pull()") == ["batch", "state"]
        notebook.run("assert same['totals'] == [66] and same['w'][-1] == 0 and same['data'] is data")
        notebook.run("assert isinstance(batch, jax.Array) and (batch == data[:4]).all()")
        assert [np.load(notebook.folder / path) for path in files] == [7, 0, 1]

    def test_pull_brings_back_what_there_was_after_an_error(self, notebook):
        notebook.run("batch, state['totals'], state['w'] = data[:4], [], None")
        cell = notebook.run(f"%%jaxtrain --pull{FAILS}", fails=True)
        assert "Rank 1 raised ValueError: half way" in cell.error
        assert notebook.value("same['totals']") == [66, 66]

    def test_an_exception_ends_all_ranks_and_is_told_first(self, submit, holds_compute):
        job = submit(one_rank_raises)
        with pytest.raises(jt.JobFailed) as failed:
            job.result()
        message = str(failed.value)
        assert "Rank 1 raised ValueError: rank one is unhappy" in message.splitlines()[0]
        assert 'raise ValueError("rank one is unhappy")' in message
        assert "jaxtrain_nb" not in message
        wait_until(lambda: not holds_compute(job))
        assert list(job.logs(1)).count("about to fail") == 1

    def test_a_killed_rank_is_named(self, submit):
        with pytest.raises(jt.JobFailed) as failed:
            submit(one_rank_is_killed).wait()
        first_line = str(failed.value).splitlines()[0]
        assert "Rank 1" in first_line
        assert self.killed_rank_says in first_line

    def test_a_hung_job_shows_its_stacks_and_is_cancelled_and_deleted(
        self, submit, options, holds_compute, leftovers
    ):
        job = submit(one_rank_sleeps)
        wait_for_line(job, "going to wait", ranks=2)
        assert job.status == "running"
        assert holds_compute(job)
        stacks = job.stacks()
        assert "time.sleep(600)" in stacks[1]
        assert "process_allgather" in stacks[0]
        with pytest.raises(TimeoutError):
            job.wait(timeout=0.1)

        job.cancel()
        assert job.status == "cancelled"
        with pytest.raises(jt.JobCancelled):
            job.result()
        wait_until(lambda: not holds_compute(job))
        assert "going to wait" in job.logs(0)

        job.delete()
        wait_until(lambda: not leftovers(job))
        assert job.name not in [each.name for each in jt.jobs(**options)]

    def test_a_timeout_is_named(self, submit):
        with pytest.raises(jt.JobFailed, match=r"Ranks? 0.* ran past the --timeout of 2 s"):
            submit(one_rank_sleeps, timeout="2s").wait()

    def test_a_retry_resumes_from_the_checkpoint_without_doubled_steps(self, submit, storage):
        job = submit(crashes_once, retries=1, **storage)
        start, count = job.result()
        assert start > 0
        assert count == 18
        assert [(row["step"], row["count"]) for row in job.metrics(0)] == [(n, 3 * (n + 1)) for n in range(6)]
        cause = job.state().failures[0]
        assert (cause.attempt, cause.headline) == (1, "Rank 1 raised RuntimeError: first attempt")

    def test_a_dry_run_starts_nothing_and_shows_no_secret(self, options):
        before = len(jt.jobs(**options))
        plan = str(jt.submit(tour, (1, 1), nodes=2, env={"PLAIN": "hunter2hunter2"}, dry_run=True, **options))
        assert "TABLE" in plan
        assert "PLAIN" in plan
        assert "hunter2" not in plan
        assert len(jt.jobs(**options)) == before
