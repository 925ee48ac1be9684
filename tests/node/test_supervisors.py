"""Supervisors that are killed or stopped, and disks that fill up."""

import ctypes
import os
import subprocess
import sys

import psutil
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.training import context

from ..contract import one_rank_sleeps, sum_of_ranks
from ..small_disk import run_on_a_small_disk
from ..waiting import is_running, wait_for_line, wait_until
from .programs import fills_the_disk


def holds_the_gil_with_a_child_at_first():
    if context.current().attempt > 1:
        return sum_of_ranks()
    sum_of_ranks()
    print("child", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    return ctypes.PyDLL(None).sleep(600)


def supervisor_of(job, rank):
    return psutil.Process(job.state().ranks[rank].pid).parent()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands the keeper a dead supervisor's orphans")
@pytest.mark.parametrize(("rank", "retries"), [(0, 1), (1, 1), (0, 0), (1, 0)])
def test_a_killed_supervisor_leaves_nothing_behind_and_is_retried(rank, retries):
    job = jt.submit(holds_the_gil_with_a_child_at_first, nodes=2, retries=retries)
    wait_for_line(job, "child", ranks=2)
    processes = [int(line.split()[-1]) for line in job.logs() if "child" in line]
    processes += [each.pid for each in job.state().ranks]
    supervisor_of(job, rank).kill()
    if retries:
        assert job.result() == 3
    else:
        with pytest.raises(jt.JobFailed):
            job.wait(60)
    assert job.state().failures[0].headline.startswith(f"Rank {rank} vanished: its supervisor was killed")
    wait_until(lambda: not any(map(is_running, processes)), 30)


def test_a_timeout_and_a_cancel_take_effect_though_the_supervisors_were_stopped():
    timed, cancelled = (jt.submit(one_rank_sleeps, nodes=2, timeout=timeout) for timeout in ("4s", None))
    for job in (timed, cancelled):
        wait_until(lambda job=job: all(rank.pid for rank in job.state().ranks))
        for rank in (0, 1):
            supervisor_of(job, rank).suspend()
    cancelled.cancel()
    assert cancelled.status == "cancelled"
    with pytest.raises(jt.JobFailed, match="ran past the --timeout"):
        timed.wait(60)


def on_a_small_disk():
    """Runs in namespaces of its own, where JAXTRAIN_HOME is a small tmpfs."""
    from jaxtrain_nb.cli import main

    filler = os.path.join(os.environ["JAXTRAIN_HOME"], "filler")
    job = jt.submit(fills_the_disk, ("frees it",))
    assert job.result() == "done"
    assert sum("while it is full" in line for line in job.logs()) == 5000

    job = jt.submit(fills_the_disk, ("returns",))
    with pytest.raises(jt.JobFailed, match=r"(?s)No space left.*found its disk full"):
        job.wait(60)
    assert [main(words) for words in (["jobs"], ["logs", job.name], ["delete", job.name])] == [0, 0, 0]
    os.unlink(filler)

    job = jt.submit(fills_the_disk, ("sleeps",))
    wait_until(lambda: not os.statvfs(os.path.dirname(filler)).f_bavail)
    assert [main(words) for words in (["jobs"], ["delete", job.name])] == [0, 0]


def test_a_full_disk_is_named_and_can_be_freed(tmp_path):
    run_on_a_small_disk(on_a_small_disk, tmp_path, megabytes=16)
