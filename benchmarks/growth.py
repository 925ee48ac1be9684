"""Ten times the input should take at most about ten times as long, in flat memory."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from unittest import mock

import psutil

import jaxtrain_nb as jt
from jaxtrain_nb.client import listing
from jaxtrain_nb.history.journal import Journal
from tests.kernel import Kernel

from .measuring import ROUNDS, Row, cell_seconds, new_kernel, timed

_LINES = "%%jaxtrain\nfor n in range({}): print('line', n)"
_POINTS = "%%jaxtrain\nfor n in range({}): jt.report(n, loss=1 / (n + 1))"
_STEADY = """%%jaxtrain
import time
for n in range(1_000_000):
    print('line', n)
    jt.report(n, loss=1 / (n + 1))
    if n % 1000 == 0:
        time.sleep(0.01)
"""
_RECORDED = """%%jaxtrain --name recorded
import time
for step in range(2000):
    jt.report(step, loss=1 / (step + 1), accuracy=step / 2000)
    if step % 10 == 0:
        print("step", step)
        time.sleep(0.01)
"""


def _tenfold(name: str, small: int, seconds: Callable[[int], float], rounds: int = 3) -> Row:
    few, many = zip(*((seconds(small), seconds(10 * small)) for _ in range(rounds)), strict=True)
    return Row(f"{10 * small:,} {name}", many, "s", few, f"{small:,}", at_most=11)


def _captured(kernel: Kernel, megabytes: int) -> float:
    kernel.run(f"import numpy\nbig = numpy.ones({megabytes * 10**6}, 'uint8')")
    seconds = cell_seconds(kernel, "%%jaxtrain\nint(big.max())")
    kernel.run("del big\n_job.delete()")
    return seconds


def _memory(kernel: Kernel) -> Row:
    sizes, over = [], threading.Event()

    def sample() -> None:
        while not over.wait(0.2):
            sizes.append(psutil.Process(kernel.pid).memory_info().rss / 1e6)

    sampler = threading.Thread(target=sample)
    sampler.start()
    kernel.run(_STEADY)
    over.set()
    sampler.join()
    name = "Kernel memory after a million lines and points"
    return Row(name, sizes[-1:], "MB", [sizes[len(sizes) // 5]], "at a fifth", at_most=1.05)


def _listed(job: jt.Job, count: int) -> float:
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, JAXTRAIN_HOME=home):
        for number in range(count):
            with Journal.create(replace(job.record, name=f"job-{number}", id=f"job-{number}")) as journal:
                shutil.copy(job.feed.journal.folder / "outcome.json", journal.folder)
        return timed(lambda: listing.as_text(listing.rows({})))


def measure() -> Iterator[Row]:
    with new_kernel() as kernel:
        kernel.run(_LINES.format(1))
        yield _tenfold("log lines", 200_000, lambda count: cell_seconds(kernel, _LINES.format(count)))
        yield _tenfold("metric points", 100_000, lambda count: cell_seconds(kernel, _POINTS.format(count)))
        yield _tenfold("MB captured", 100, lambda megabytes: _captured(kernel, megabytes), ROUNDS)
    with new_kernel() as kernel:
        yield _memory(kernel)
        kernel.run(_RECORDED)
    job = jt.attach("recorded")
    yield _tenfold("stored jobs, listed", 200, lambda count: _listed(job, count), ROUNDS)
