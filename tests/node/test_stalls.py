"""A job that stops making progress says where its ranks are."""

import os
import time

import psutil
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.node.stalls import StallWatch
from jaxtrain_nb.protocol.records import Doing, Stack
from jaxtrain_nb.views import snapshot

from ..contract import one_rank_sleeps, sum_of_ranks
from ..waiting import wait_for_line, wait_until

STALLS = """%%jaxtrain --nodes 3 --detach
import os, time, jax
from jax.experimental import multihost_utils
multihost_utils.sync_global_devices("compiled")
for step in range(6):
    while step == 5 and jax.process_index() == 1 and not os.path.exists("go"): time.sleep(0.1)
    multihost_utils.sync_global_devices("step")
    jt.report(step, loss=1.0)
time.sleep(600)
"""


def test_a_stall_is_told_unasked_in_notebook_lines_and_clears(kernel):
    cell = kernel.run(STALLS)
    job = jt.attach(kernel.value("_job.name"))
    stall = wait_until(lambda: job.state().stall)
    assert stall.endswith(
        f": rank 1 is stuck at Cell {cell.number} line 6; ranks 0, 2 wait for it at line 7."
    )
    (kernel.folder / "go").touch()
    wait_until(lambda: not job.state().stall)
    job.delete()


COMPILED = """%%jaxtrain --nodes 2 --detach
import time, jax, numpy as np
step = jax.jit(lambda x: (x * x).sum())
rows = jt.shard(np.ones(({size}, {size}), np.float32))
{warm_up}
for number in range(100):
    if number == {at} and jax.process_index() == 1: time.sleep(10000)
    loss = step(rows)
    {report}
"""


def test_the_rank_that_others_wait_for_in_a_compiled_step_is_named(kernel):
    """A small step runs on the calling thread, and a large one in the background. The last job is silent."""
    report, started = "jt.report(number, loss=loss)", []
    for size, at, warm_up, last_line in [
        (2, 20, "step(rows)", report),
        (300, 20, "", report),
        (2, 0, "", ""),
    ]:
        cell = kernel.run(COMPILED.format(size=size, at=at, warm_up=warm_up, report=last_line))
        started.append((cell, jt.attach(kernel.value("_job.name"))))
    for cell, job in started:
        stall = wait_until(lambda job=job: job.state().stall)
        assert stall.endswith(
            f": rank 1 is stuck at Cell {cell.number} line 7; rank 0 waits for it at line 8."
        )
        assert [tile["phase"] for tile in snapshot.ranks(job.state())] == ["waiting", "stuck"]
        job.delete()


def test_the_limit_turns_a_stall_into_a_retry(tmp_path):
    def train(marker):
        first = not os.path.exists(marker)
        sum_of_ranks()
        jt.report(0, loss=1.0)
        if first:
            open(marker, "w").close()
            time.sleep(600)
        return "second attempt"

    job = jt.submit(train, (str(tmp_path / "marker"),), nodes=2, retries=1, stall_timeout="3s")
    assert job.result() == "second attempt"
    assert "past --stall-timeout" in job.state().failures[0].headline


def test_a_long_compile_is_no_stall_even_past_the_limit():
    def train():
        import jax

        @jax.jit
        def step(x):
            time.sleep(5)  # While tracing.
            return x + 1

        return int(step(1))

    assert jt.submit(train, stall_timeout="2s").result() == 2


def test_a_frozen_rank_is_named_in_the_stacks():
    job = jt.submit(one_rank_sleeps, nodes=2)
    wait_for_line(job, "going to wait", ranks=2)
    worker = psutil.Process(job.state().ranks[1].pid)
    worker.suspend()
    wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)  # Until then, another thread can answer.
    assert "does not respond" in job.stacks()[1]
    job.delete()


def test_a_rank_that_holds_the_interpreter_lock_still_shows_its_stack():
    def train():
        return print("holding") or sum(range(10**15))

    job = jt.submit(train)
    wait_for_line(job, "holding")
    assert "sum(range(10**15))" in job.stacks()[0]
    job.delete()


@pytest.mark.parametrize(
    ("reports_at", "now", "expected"),
    [
        ([100, 101, 102], 111, False),
        ([100, 101, 102], 113, True),  # The wait for the first step is not part of the pace.
        ([0, 1, 61, 62], 200, False),  # An evaluation has taken a minute before.
        ([0, 1, 61, 62], 250, True),
    ],
)
def test_a_stall_is_a_pause_much_longer_than_usual(reports_at, now, expected):
    watch = StallWatch(0, None)
    for moment in reports_at:
        watch.progress(moment, 1)
    assert watch.suspicious(now) is expected


def standing(*doing, calls=0):
    return {
        rank: Stack(f"at Cell 7 line {12 + rank}", doing=its, calls=calls) for rank, its in enumerate(doing)
    }


def test_a_silent_job_has_stalled_only_while_it_stands_still():
    watch, uneven = StallWatch(0, None), (Doing.WITH_PEERS, Doing.PYTHON)
    assert not watch.suspicious(9)
    assert watch.suspicious(11)
    assert not watch.judge(11, standing(*uneven, calls=5)).message
    assert not watch.judge(20, standing(*uneven, calls=9)).message
    assert not watch.suspicious(21)
    assert watch.judge(31, standing(*uneven, calls=9)).message.startswith(
        "No progress for 11 s: rank 1 is stuck"
    )
    assert not watch.judge(40, standing(*uneven, calls=10)).message


@pytest.mark.parametrize("doing", Doing)
def test_silent_ranks_that_wait_for_none_have_stalled_if_their_devices_stay_idle(doing):
    watch = StallWatch(0, None)
    said = [watch.judge(now, standing(doing, doing)).message for now in (11, 30, 70)]
    assert [*map(bool, said)] == [False, False, doing is Doing.PYTHON]


@pytest.mark.parametrize(
    ("doing", "calls", "expected"),
    [
        (Doing.PYTHON, 0, "rank 1 is stuck at Cell 7 line 13; rank 0 waits for it at line 12"),
        (Doing.COMPUTING, 0, "rank 1 is still computing at Cell 7 line 13; rank 0 waits for it at line 12"),
        (Doing.WITH_PEERS, 0, "rank 0 is at Cell 7 line 12; rank 1 is at Cell 7 line 13"),
        (Doing.PYTHON, 8, "rank 0 is at Cell 7 line 12; rank 1 is at Cell 7 line 13"),  # They move on.
    ],
)
def test_a_rank_is_blamed_if_it_has_not_joined_a_computation_that_stands_still(doing, calls, expected):
    watch = StallWatch(0, None)
    watch.expect_progress()
    watch.judge(29, standing(Doing.WITH_PEERS, doing))
    stall = watch.judge(30, standing(Doing.WITH_PEERS, doing, calls=calls))
    assert stall.message == f"No progress for 30 s: {expected}."
