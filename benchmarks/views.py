"""Live views at scale, asked of a real Jupyter server as the page asks them. The jobs are replays."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from tests.jupyter import running_server
from tests.views.streams import Stream

from .measuring import ROUNDS, Row, timed

Get = Callable[[str], Any]
# As often as the sidebar asks while a job runs.
_SIDEBAR_SECONDS = 2.0
_SPIKE = 1e6


@contextmanager
def _server() -> Iterator[tuple[Get, psutil.Process, Path]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, JAXTRAIN_HOME=f"{folder}/home"),
        running_server(Path(folder), [sys.executable, "-m", "jupyter_server"]) as server,
    ):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"token {server['token']}")]

        def get(path: str) -> Any:
            with opener.open(server["url"] + path) as response:
                return json.load(response)

        get("jaxtrain/jobs")
        yield get, psutil.Process(server["pid"]), Path(folder)


def _job(ranks: int, steps: int) -> Stream:
    """Still running, so that no stored outcome gives its status away. One rank has one spike."""
    stream = Stream("replay", ranks).begin()
    for rank in range(ranks):
        spike = steps // 3 if rank == ranks // 2 else None
        stream.report(
            rank, range(steps), loss=lambda step, at=spike: _SPIKE if step == at else math.sin(step)
        )
    return stream.write()


def _status_seconds(get: Get, stream: Stream) -> float:
    began = time.perf_counter()
    head = json.loads(get(f"jaxtrain/jobs/{stream.job.id}")["parts"]["head"])
    assert head["status"] == "running"
    return time.perf_counter() - began


def _large_job(ranks: int, points: int) -> Iterator[Row]:
    with _server() as (get, _, _):
        small, large = [_job(2, 100) for _ in range(ROUNDS)], _job(ranks, points // ranks)
        few = [_status_seconds(get, stream) for stream in small]
        many = [_status_seconds(get, large) for _ in range(ROUNDS)]
        yield Row(f"Status of {ranks:,} ranks, {points:,} points", many, "s", few, "2 ranks", at_most=3)
        waits = []
        with ThreadPoolExecutor() as pool:
            began = time.perf_counter()
            loading = pool.submit(get, f"jaxtrain/jobs/{large.job.id}?cursor=0")
            while not waits or not loading.done():
                waits.append(timed(lambda: get("api/status")))
                time.sleep(0.02)
            yield Row("... the rest of it", [time.perf_counter() - began])
        yield Row("... another request meanwhile", waits)
        parts = loading.result()["parts"]
        (chart,) = json.loads(parts["charts"])
        assert max(point[4] for point in chart["lines"][0]["points"]) == _SPIKE, "The spike was lost."
        yield Row("... sent, with its one spike kept", [sum(map(len, parts.values())) / 1000], "KB")


def _search(count: int) -> Iterator[Row]:
    with _server() as (get, _, folder):
        stream = Stream("talkative", 4).begin()
        lines = [f"step {n} loss {math.sin(n):.6f} rate 3.0e-04 tokens {n * 4096}" for n in range(count)]
        for rank in range(4):
            stream.print(rank, lines[rank::4])
        log = f"jaxtrain/jobs/{stream.end().job.id}/log"
        (folder / "log").write_text("\n".join(lines) + "\n")
        yield Row(f"Opening a log of {count:,} lines", [timed(lambda: get(log))])
        # No search is made twice, since the server would remember its answer.
        rare = [f"tokens {(count // 9 + n) * 4096}" for n in range(ROUNDS)]
        common = [" rate 3.0e-04 tok"[: 5 + n] for n in range(ROUNDS)]
        for name, needles in (("one line", rare), ("every line", common)):
            ours, greps = [], []
            for needle in needles:
                began = time.perf_counter()
                total = get(f"{log}?search={needle.replace(' ', '%20')}")["total"]
                ours.append(time.perf_counter() - began)
                began = time.perf_counter()
                grep = subprocess.run(
                    ["grep", "-Fic", needle, folder / "log"], capture_output=True, check=True
                )
                greps.append(time.perf_counter() - began)
                assert total == int(grep.stdout)
            yield Row(f"... a search that finds {name}", ours, "s", greps, "grep", at_most=5)


def _sidebar(count: int, seconds: float) -> Iterator[Row]:
    with _server() as (get, process, _):
        for number in range(count):
            Stream(f"job-{number}").begin().report(0, range(5), loss=float).end().job.wait()
        running, cursor = Stream("running").begin().write(), ""
        yield Row(f"The sidebar's first list of {count:,} jobs", [timed(lambda: get("jaxtrain/jobs"))])
        time.sleep(2.5)
        get("jaxtrain/jobs")
        used, began = sum(process.cpu_times()[:2]), time.perf_counter()
        for step in range(round(seconds / _SIDEBAR_SECONDS)):
            running.report(0, [step], loss=float).write()
            cursor = get(f"jaxtrain/jobs?cursor={cursor}")["cursor"]
            time.sleep(_SIDEBAR_SECONDS)
        share = 100 * (sum(process.cpu_times()[:2]) - used) / (time.perf_counter() - began)
        yield Row("... kept open while one runs", [share], "% of a core", at_most=1)


def measure(scale: float = 1) -> Iterator[Row]:
    yield from _large_job(round(1024 * scale), round(1_024_000 * scale))
    yield from _search(round(1_000_000 * scale))
    yield from _sidebar(round(2000 * scale), max(30 * scale, 2))
