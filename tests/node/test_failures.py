"""Every way for a rank to end is named, and ends the job."""

import os
import signal
import subprocess
import sys
import time

import pytest

import jaxtrain_nb as jt

from ..contract import one_rank_sleeps, sum_of_ranks
from ..waiting import is_running, wait_for_line, wait_until


def on_rank_one(action):
    import jax

    if jax.process_index() == 1:
        action()
    sum_of_ranks()


def segfault():
    import ctypes

    ctypes.string_at(0)


def failure_of(job):
    with pytest.raises(jt.JobFailed) as failed:
        job.wait()
    return str(failed.value)


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (lambda: sys.exit(3), "Rank 1 called sys.exit(3)"),
        (lambda: os._exit(4), "Rank 1 exited with status 4"),
        (lambda: os.kill(os.getppid(), signal.SIGKILL) or time.sleep(60), "Rank 1 vanished"),
        (
            lambda: os.kill(os.getpid(), signal.SIGTERM) or time.sleep(60),
            "Rank 1 was told to stop by SIGTERM",
        ),
        (lambda: os.stat("words.txt"), "needs `--include words.txt`"),
        (segfault, "Rank 1 was killed by SIGSEGV (a segmentation fault"),
    ],
)
def test_the_death_is_named_with_its_rank(action, expected):
    job = jt.submit(on_rank_one, (action,), nodes=2)
    message = failure_of(job)
    assert expected in message.splitlines()[0]
    assert ("ctypes.string_at(0)" in message) == (action is segfault)
    wait_until(lambda: not any(is_running(rank.pid) for rank in job.state().ranks if rank.pid))


def test_identical_errors_are_told_once():
    def train():
        sum_of_ranks()
        raise ValueError("the same everywhere")

    job = jt.submit(train, nodes=3)
    message = failure_of(job)
    assert message.count("Traceback") == 1
    assert [failure.message for failure in job.state().failures] == ["raised ValueError: the same everywhere"]


def test_ranks_may_finish_far_apart_and_exit_with_zero():
    def train():
        import jax

        sum_of_ranks()
        if jax.process_index() == 0:
            sys.exit(0)
        time.sleep(2)
        return float(jax.numpy.ones(3).sum())

    job = jt.submit(train, nodes=2)
    assert (job.result(0), job.result(1)) == (None, 3)


def test_retries_run_out_and_each_attempt_is_told():
    message = failure_of(jt.submit(on_rank_one, (lambda: 1 / 0,), nodes=2, retries=2))
    assert "Rank 1 raised ZeroDivisionError" in message.splitlines()[0]
    assert [line[:9] for line in message.splitlines() if line.startswith("Attempt")] == [
        "Attempt 1",
        "Attempt 2",
    ]


def test_a_job_whose_processes_vanished_reads_as_failed():
    import psutil

    job = jt.submit(one_rank_sleeps, nodes=2)
    wait_for_line(job, "going to wait", ranks=2)
    workers = [psutil.Process(rank.pid) for rank in job.state().ranks]
    supervisors = [worker.parent() for worker in workers]
    everyone = [*(each.parent() for each in supervisors), *supervisors, *workers]
    assert os.getpid() not in [process.pid for process in everyone]
    for stage in (psutil.Process.suspend, psutil.Process.kill):
        for process in everyone:
            stage(process)
    assert "processes vanished" in failure_of(jt.attach(job.name))


def test_a_job_starts_behind_a_dead_proxy_and_keeps_the_variables():
    proxies = dict.fromkeys(["http_proxy", "HTTPS_PROXY", "grpc_proxy"], "http://127.0.0.1:9")
    job = jt.submit(lambda: (sum_of_ranks(), os.environ["HTTPS_PROXY"]), nodes=2, env=proxies)
    assert job.result() == (3, "http://127.0.0.1:9")


def test_a_module_may_import_every_public_name_but_a_job_cannot_submit(tmp_path):
    (tmp_path / "sweeps.py").write_text("""
from jaxtrain_nb import *

def train(nested):
    return submit(print) if nested else "trained"

def start(nested) -> Job | None:
    return submit(train, (nested,))
""")
    script = "import sweeps; print(sweeps.start(False).result()); sweeps.start(True).wait()"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "trained\n"
    assert "RuntimeError: jt.submit does not work inside a job" in done.stderr


def test_a_traceback_lists_the_arrays_of_the_failing_frame():
    def train():
        import jax
        import numpy as np

        def predict(params, batch, spent, table):
            return batch @ params["layers"][0]

        spent = jax.numpy.ones(2)
        spent.delete()
        batch = next(iter(jt.batches(np.ones((4, 3), np.float32), 4)))
        predict({"layers": [jax.numpy.ones((5, 2), "bfloat16")]}, batch, spent, np.zeros(7, np.int8))

    message = failure_of(jt.submit(train, nodes=2))
    assert message.count("Traceback") == 1
    assert message.partition("Arrays in predict:\n")[2].replace("PartitionSpec", "P").splitlines() == [
        "  params['layers'][0]: bfloat16[5, 2], on one device",
        "  batch: float32[4, 3], sharded P('data',) over the mesh {'data': 2}",
        "  spent: float32[2], deleted or donated",
        "  table: int8[7], NumPy",
    ]


def test_setting_the_number_of_devices_names_the_option():
    def train():
        import jax

        jax.config.update("jax_num_cpu_devices", 8)

    assert "`--devices N`" in failure_of(jt.submit(train)).splitlines()[0]
