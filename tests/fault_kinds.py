"""Faults at random moments of a training job, for `scripts/fault_rounds.py` and the cluster's rounds."""

import ctypes
import os
import random
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import jaxtrain_nb as jt

from .training import faults, programs
from .waiting import wait_until

_PIDFD_GETFD = 438
ARGUMENTS = (faults.STEPS, faults.EVERY, faults.PAUSE, faults.BALLAST)


def worker(job, draw):
    return psutil.Process(draw.choice(job.state().ranks).pid)


def killed_worker(job, draw):
    worker(job, draw).kill()


def killed_supervisor(job, draw):
    worker(job, draw).parent().kill()


def stopped_supervisor(job, draw):
    victim = worker(job, draw)
    victim.parent().send_signal(signal.SIGSTOP)
    victim.kill()


def cut_connection(job, draw):
    """One of a worker's or a supervisor's connections to a peer."""
    process = worker(job, draw)
    process = draw.choice([process, process.parent()])
    line = draw.choice([each for each in process.net_connections("tcp") if each.status == "ESTABLISHED"])
    handle = os.pidfd_open(process.pid)
    with socket.socket(fileno=ctypes.CDLL(None).syscall(_PIDFD_GETFD, handle, line.fd, 0)) as copy:
        copy.shutdown(socket.SHUT_RDWR)
    os.close(handle)
    time.sleep(1)
    if job.state().attempt == 1:  # That line was not in use, or was made again.
        with suppress(psutil.NoSuchProcess):
            killed_worker(job, draw)


def full_disk(job, draw):
    """JAXTRAIN_HOME must be a small file system of its own."""
    filler = Path(os.environ["JAXTRAIN_HOME"], "filler")
    with suppress(OSError), open(filler, "wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))
    time.sleep(draw.uniform(0.1, 3))
    filler.unlink()
    time.sleep(0.5)
    if job.state().attempt == 1 and not job.status.finished:
        with suppress(psutil.NoSuchProcess):
            killed_worker(job, draw)


def damaged_checkpoint(job, draw):
    wait_until(lambda: len(faults.steps_in(job.storage)[1]) > 1)
    workers = [psutil.Process(rank.pid) for rank in job.state().ranks]
    for each in workers:
        each.suspend()
    newest = Path(job.storage, f"jt-step-{max(faults.steps_in(job.storage)[1]):08d}")
    victim = draw.choice(sorted(path for path in newest.rglob("*") if path.is_file() and path.stat().st_size))
    content = bytearray(victim.read_bytes())
    content[draw.randrange(len(content))] ^= 1 << draw.randrange(8)
    victim.write_bytes(content)
    for each in workers:
        with suppress(psutil.NoSuchProcess):
            each.kill()


LOCAL = (killed_worker, killed_supervisor, stopped_supervisor, cut_connection, full_disk, damaged_checkpoint)


def play(job, fault, seed, expected, true_error=None):
    """Strike at a random step. Returns whether the job recovered; if not, it failed with `true_error`."""
    draw = random.Random(seed)
    step = draw.randrange(1, faults.STEPS)
    wait_until(lambda: min(rank.step or 0 for rank in job.state().ranks) >= step, 240)
    time.sleep(draw.uniform(0, 0.3))
    fault(job, draw)
    results, curves = expected
    try:
        job.wait(240)
    except jt.JobFailed as error:
        assert true_error and true_error in str(error), error
        assert all(
            found == wanted[: len(found)] for found, wanted in zip(faults.losses(job), curves, strict=True)
        )
        return False
    for rank, wanted in enumerate(results):
        found = job.result(rank)
        np.testing.assert_array_equal(found["weights"].view(np.uint32), wanted["weights"].view(np.uint32))
        assert found["ballast"] == wanted["ballast"]
    assert faults.losses(job) == curves
    return True


def local_round(seed, expected):
    """Returns the kind of fault, and whether the job recovered."""
    fault = LOCAL[seed % len(LOCAL)]
    job = jt.submit(programs.train_until_killed, ARGUMENTS, nodes=faults.NODES, retries=1)
    try:
        return fault.__name__, play(job, fault, seed, expected, "disk full" if fault is full_disk else None)
    finally:
        job.delete()
