"""Code that works in a script or a plain cell works in a job: child processes, finalizers, last values."""

import os
import sys
import zipfile

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.node.rank.display import as_text

POOLS = """%%jaxtrain --timeout 2m
import dataclasses, multiprocessing, threading
from concurrent.futures import ProcessPoolExecutor

@dataclasses.dataclass
class Point:
    x: int

offset, lock = None, threading.Lock()

def prepare(value):
    global offset
    offset = value

def shifted(point):
    jt.report(point.x, seen=point.x * scale)
    return Point(point.x * scale + offset)

def locked(_):
    return lock.locked()

found = []
for number, method in enumerate(["spawn", "fork"]):
    with multiprocessing.get_context(method).Pool(1, prepare, (100,)) as pool:
        found += pool.map(shifted, [Point(2 * number), Point(2 * number + 1)])
        try:
            print(pool.map(locked, [0]))
        except RuntimeError as error:
            print(error)
with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), prepare, (200,)) as pool:
    found.append(pool.submit(shifted, Point(4)).result())
[point.x for point in found if type(point) is Point]
"""

FINALIZERS = """%%jaxtrain
import json, zipfile

class Log:
    def __init__(self):
        self.lines = []
    def __del__(self):
        with open("log.json", "a") as file:
            json.dump(self.lines, file)

class Trainer:
    def __del__(self):
        self.log.lines.append("last")

class Broken:
    def __del__(self):
        raise ValueError("in a finalizer")

log, broken, trainer = Log(), Broken(), Trainer()
trainer.log, trainer.cycle = log, trainer
log.lines.append("first")
archives = [zipfile.ZipFile("all.zip", "w")]
archives[0].writestr("a", "text")
"""


def test_pools_run_the_cells_functions_and_their_reports_arrive(kernel):
    kernel.run("scale = 10")
    kernel.run(POOLS)
    assert kernel.value("_job.result()") == [100, 110, 120, 130, 240]
    assert kernel.value("[(row['step'], row['seen']) for row in _job.metrics()]") == [
        (step, 10 * step) for step in range(5)
    ]
    logs = kernel.value("list(_job.logs())")
    assert any("`locked` could not be sent to a spawned process (TypeError" in line for line in logs)
    assert "[False]" in logs


def test_a_forked_child_ends_alone():
    def train():
        codes = []
        for ending in (lambda: "the child's", lambda: sys.exit(3), lambda: 1 / 0):
            if not (child := os.fork()):
                return ending()
            codes.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        if not os.fork():
            return "a child that outlives the code"
        return codes

    job = jt.submit(train)
    assert job.result() == [0, 3, 1]
    assert "ZeroDivisionError: division by zero" in job.logs()


def test_objects_finish_their_files(kernel):
    kernel.run(FINALIZERS)
    assert (kernel.folder / "log.json").read_text() == '["first", "last"]'
    with zipfile.ZipFile(kernel.folder / "all.zip") as archive:
        assert archive.read("a") == b"text"
    assert "ValueError: in a finalizer" in kernel.value("list(_job.logs())")


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("import jax\n{'é': 1, 'rank': jax.process_index()}  # a comment;", ["{'é': 1, 'rank': 0}"]),
        ("'é' * 7 ;  # quiet", []),
        ("print(7)", []),
        ("def main():\n    return 7", []),
    ],
)
def test_the_last_expression_is_shown_once(kernel, body, shown):
    kernel.run(f"%%jaxtrain --nodes 2\n{body}")
    displays = "[event.data.content for event in _job.state()._kept['display']]"
    assert kernel.value(displays) == shown


def test_a_large_value_is_abridged():
    circle = [1]
    circle.append(circle)
    for value in (list(range(10**6)), "x" * 10**7, dict.fromkeys(range(10**5), "y" * 99), circle):
        assert "..." in as_text(value)
        assert len(as_text(value)) < 4100
    assert as_text(({"b": [1.5], "a": ()}, "text")) == "({'b': [1.5], 'a': ()}, 'text')"


def test_notebook_bars_become_text(kernel):
    kernel.run("from tqdm.auto import tqdm\nfrom tqdm.notebook import trange")
    kernel.run(
        "%%jaxtrain\nimport tqdm.notebook as widgets\nlist(tqdm(range(3)))\nlist(trange(4, ncols='100%'))\n"
        "with widgets.tqdm(total=5, display=True) as bar:\n    bar.update(5)"
    )
    logs = kernel.value("'\\n'.join(_job.logs())")
    assert all(f"| {count}/{count} [" in logs for count in (3, 4, 5))
