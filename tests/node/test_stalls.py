"""A job that stops making progress says where its ranks are."""

import os
import time

import psutil
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.node.stalls import StallWatch, diagnose
from jaxtrain_nb.protocol.records import Stack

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
    assert stall.endswith(f": rank 1 is at Cell {cell.number} line 6; the other 2 wait at line 7.")
    (kernel.folder / "go").touch()
    wait_until(lambda: not job.state().stall)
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
        ([], 3600, False),  # Nothing is known of the pace yet.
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


def test_between_two_ranks_the_one_outside_jax_is_the_odd_one():
    stacks = {0: Stack("at Cell 7 line 15", in_jax=True), 1: Stack("at Cell 7 line 12")}
    assert (
        diagnose(stacks, 30) == "No progress for 30 s: rank 1 is at Cell 7 line 12; rank 0 waits at line 15."
    )
