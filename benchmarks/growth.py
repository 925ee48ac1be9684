"""Ten times the input should take at most about ten times as long, in flat memory."""

import json
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

import psutil

import jaxtrain_nb as jt
from jaxtrain_nb.client import listing
from jaxtrain_nb.history.journal import Journal, Reader
from jaxtrain_nb.history.record import new_id
from jaxtrain_nb.notebook.dashboard import JobPanel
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


def replayed(job: jt.Job, ranks: int) -> tuple[float, int]:
    """Seconds to fold one rank's records as those of `ranks` and draw them, and the message's size.

    A dashboard needs a kernel, so this is called in one.
    """
    events = list(Reader(job.feed.journal).read())
    with Journal.create(replace(job.record, id=new_id("replay"), nodes=ranks)) as journal:
        for rank in range(ranks):
            journal.append(replace(event, source=f"rank-{rank}", rank=rank) for event in events)
    began = time.perf_counter()
    panel = JobPanel(jt.attach(journal.record.name))
    panel.refresh()
    parts = panel.collect()
    panel.static_view(parts)
    size = len(json.dumps({**parts, **panel.additions(afresh=True)}))
    assert parts["head"]["status"] == "succeeded"
    return time.perf_counter() - began, size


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
        kernel.run(f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})")
        kernel.run(f"from {__name__} import replayed")
        few, many = ([kernel.value(f"replayed(_job, {ranks})") for _ in range(3)] for ranks in (26, 256))
    job = jt.attach("recorded")
    yield _tenfold("stored jobs, listed", 200, lambda count: _listed(job, count), ROUNDS)
    seconds, sizes = zip(*many, strict=True)
    yield Row("256 ranks, replayed and drawn", seconds, "s", [each for each, _ in few], "26", at_most=11)
    yield Row("... the message to the browser", [sizes[0] / 1000], "KB")
