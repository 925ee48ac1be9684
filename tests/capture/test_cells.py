"""What a cell means, what it takes from the notebook, and what is refused before anything starts."""

import json

import numpy as np
import pytest

from jaxtrain_nb import SubmitError

from .conftest import WorkerError

SCRIPT = '''
#!/usr/bin/env python
"""A script."""
from __future__ import annotations
import argparse, pathlib, sys

def main(argv: Unknown | None = None) -> None:
    global seen
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-steps", type=int, default=3)
    seen = parser.parse_args().max_steps, __doc__, pathlib.Path(__file__).parent == pathlib.Path.cwd()

if __name__ == "__main__":
    main()
seen
'''


@pytest.mark.parametrize(
    ("body", "options", "expected"),
    [
        ("def train(n=2): return n * base", {}, 20),
        ("def train(n, **rest): return n, rest", {"arguments": {"n": 1, "z": [2]}}, (1, {"z": [2]})),
        ("def a(): return 'a'\ndef b(): return 'b'", {"entry": "a"}, "a"),
        ("base = 1", {"entry": "helper"}, 1),
        ("base = base + 1\nhelper()", {}, 11),
        ("def hook(): return 5\nuses_hook()", {}, 5),
        ("1\nx = 2", {}, None),
        ("'only text'", {}, "only text"),
        ("async def train(): return base", {}, 10),
        ("import asyncio\nawait asyncio.sleep(0, 'slept')", {}, "slept"),
        ("import sys\n__name__, sys.modules['__main__'].__dict__ is globals()", {}, ("__main__", True)),
        ("try:\n    nothing\nexcept NameError:\n    nothing = 4\nnothing", {}, 4),
        ("from math import *\nfloor(pi)", {}, 3),
        ("setup()\nmade_by_helper", {}, 8),
        ("for i in range(2):\n    if i: out = last\n    last = i\nout", {}, 0),
        ("if base < 0: base = 0\nbase", {}, 10),
        ("class A:\n    base = base + 1\nA.base", {}, 11),
        ("with open('f', 'w') as f: f.write('x')\nf.closed", {}, True),
        ("import jaxtrain_nb\njt is jaxtrain_nb", {}, True),
        (SCRIPT, {}, (3, "A script.", True)),
        (SCRIPT, {"arguments": {"max_steps": 7}}, (7, "A script.", True)),
        ("import sys\nsys.argv[1:]", {"arguments": {"a_b": [1, 2], "c": True}}, ["--a_b", "1", "2", "--c"]),
        ("eval('base * 2')", {}, 20),
        ("def f(name): return globals()[name]()", {"arguments": {"name": "helper"}}, 10),
    ],
)
def test_meaning(notebook, worker, body, options, expected):
    notebook.run("""
        import jaxtrain_nb as jt
        base = 10
        def helper(): return base
        def uses_hook(): return hook()
        def setup():
            global made_by_helper
            made_by_helper = 8
    """)
    assert worker.run(notebook.capture(body, **options)) == expected
    assert notebook.names["base"] == 10


@pytest.mark.parametrize(
    ("body", "travels"),
    [
        ("x = 1\nx", set()),
        ("x = x", {"x"}),
        ("x += 1", {"x"}),
        ("del x", {"x"}),
        ("x = 1\nreads_x()", {"reads_x"}),
        ("reads_x()\nx = 1", {"reads_x", "x"}),
        ("def f(): return x\nx = 1\nf()", set()),
        ("def f(): return x\nf()\nx = 1", {"x"}),
        ("def f(x): return [y for y in x]\nf([])", set()),
        ("def f(a=x): return y", {"x", "y"}),
        ("[x for x in y], (lambda y: y)", {"y"}),
        ("if y: x = 1\nelse: x = 2\nx", {"y"}),
        ("if y: x = 1\nx", {"x", "y"}),
        ("if __name__ == '__main__':\n    x = 1\nx", set()),
        ("for x in y: print(x)", {"y"}),
        ("try: import a as x\nexcept ImportError: x = None\nx", set()),
        ("match y:\n    case [x]: print(x)", {"y"}),
        ("(x := 1) + x", set()),
        ("y.x = dict(x=1)", {"y"}),
        ("display(open)", set()),
        ("for _ in y: lock = 1\nlock", {"y"}),
        ("def f():\n    global lock\n    lock = 1\n    return lock", set()),
    ],
)
def test_only_what_is_used_travels(notebook, body, travels):
    notebook.run("import threading\nlock = threading.Lock()\nx = y = 1\ndef reads_x(): return x")
    assert {item.name for item in notebook.capture(body).inventory} == travels


def test_the_rest_of_a_helpers_cell_stays(notebook, tmp_path):
    notebook.run("TOKEN = 'hunter2'\ndef helper(): return 1\nprint(len('hunter2'))")
    (bundle := tmp_path / "bundle").mkdir()
    notebook.capture("helper()").write(bundle)
    manifest = json.loads((bundle / "bundle.json").read_text())
    assert manifest["sources"] == {"Cell 1": "\ndef helper(): return 1\n", "Cell 2": "\nhelper()"}
    assert not any(b"hunter2" in path.read_bytes() for path in bundle.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("body", "options", "parts"),
    [
        ("x = (1,\ny = 2 +", {}, ["SyntaxError in Cell 2, line"]),
        ("x = 1\nreturn x", {}, ["line 3", "'return' outside function", "return x"]),
        ("x = '\0'", {}, ["null bytes"]),
        ("x = '\udc80'", {}, ["cannot be compiled"]),
        ("x = 1\n!ls", {}, ["line 3 is IPython syntax", "!ls"]),
        ("def f():\n    %time g()", {}, ["IPython syntax", "%time g()"]),
        ("files = !ls", {}, ["IPython syntax"]),
        ("get_ipython().system('ls')", {}, ["plain Python"]),
        ("# nothing", {}, ["empty"]),
        ("def f():\n    return learning_rte", {}, ["line 3 uses `learning_rte`", "mean `learning_rate`"]),
        ("print(later)\nlater = 1", {}, ["line 2 uses `later`"]),
        ("def f():\n    steps = 1\n    return stepps", {}, ["`stepps`", "mean `steps`"]),
        ("lists_files()", {}, ["lists_files() uses IPython syntax"]),
        ("broken()", {}, ["broken() uses `absent`"]),
        ("def a(): b()\ndef b(): pass\nx = 1", {}, ["`a`, `b`", "none of them", "--entry"]),
        ("def a(): pass\na", {}, ["none of them"]),
        ("def train(): pass", {"entry": "trian"}, ["`trian`", "mean `train`"]),
        ("pass", {"entry": "learning_rate"}, ["float, not a function"]),
        ("def f(): pass", {"extras": {"train": "nope"}}, ["`nope`"]),
        ("def f(a, *, b): pass", {}, ["`a`, `b`", "--arg a=VALUE"]),
        ("pass", {"entry": "takes_one"}, ["takes_one() needs a value for `one`"]),
        ("def f(epochs=1): pass", {"arguments": {"epoch": 1}}, ["`epoch`", "mean `epochs`"]),
        ("1", {"arguments": {"n": 1}}, ["--arg n has no function"]),
        ("trainer", {}, ["`trainer.parts['io'][1].guard` (_thread.lock)"]),
        ("indirect()", {}, ["`trainer.parts['io'][1].guard`"]),
        ("closure()", {}, ["`closure.<closure>.held`"]),
        ("Guarded()", {}, ["`Guarded.lock`"]),
        ("log.read()", {}, ["`log`", "--include"]),
        ("next(stream)", {}, ["`stream` (generator)"]),
        ("def f(a): pass", {"arguments": {"a": [iter(x for x in ())]}}, ["`a[0]`"]),
        ("1", {"include": ["data.cvs"]}, ["matches nothing", "mean `data.csv`"]),
        ("1", {"include": [".."]}, ["holds the notebook's own folder"]),
    ],
)
def test_refusals(notebook, body, options, parts):
    notebook.run("""
        import threading, types
        learning_rate = 0.1
        def broken(): return absent
        def takes_one(one): pass
        def lists_files():
            !ls
        trainer = types.SimpleNamespace(parts={"io": [1, types.SimpleNamespace(guard=threading.Lock())]})
        def indirect(): return trainer
        closure = (lambda held: lambda: held)(threading.Lock())
        class Guarded: lock = threading.Lock()
        log, stream = open("data.csv", "w+"), (x for x in ())
    """)
    with notebook.names["log"], pytest.raises(SubmitError) as caught:
        notebook.capture(body, **options)
    for part in parts:
        assert part in str(caught.value)


def test_a_name_from_an_earlier_job_cell_is_explained(notebook):
    notebook.shell.register_magic_function(lambda line, cell: notebook.capture(cell), "cell", "jaxtrain")
    notebook.run("%%jaxtrain\nweights = 1")
    with pytest.raises(SubmitError, match=r"`weights`, which only Cell 1 defines.*job\.result"):
        notebook.run("%%jaxtrain\nprint(weights)")


def test_the_environment_is_not_copied(notebook, worker, monkeypatch):
    notebook.run("from os import environ")
    assert worker.run(notebook.capture("1")) == 1
    monkeypatch.setenv("SET_LATER", "secret")
    assert worker.run(notebook.capture("environ.get('SET_LATER')")) is None


def test_orbax_is_listed_only_for_cells_that_save(notebook):
    notebook.run("import jaxtrain_nb as jt\ndef resume(): return jt.restore(0)")
    assert "orbax.checkpoint" in notebook.capture("resume()").imports
    assert "orbax.checkpoint" not in notebook.capture("jt.report(a=1)").imports


def test_the_kernels_devices_are_refused(notebook):
    notebook.run("""
        import jax
        device = jax.devices()[0]
        layout = {"w": jax.sharding.SingleDeviceSharding(device)}
        step = jax.jit(lambda x: x, out_shardings=layout)
        def place(): return device
        gone = jax.numpy.ones(2); gone.delete()
    """)
    for body, name in (
        ("device", "device"),
        ("place()", "device"),
        ("layout", r"layout\['w'\]"),
        ("step", "step"),
    ):
        with pytest.raises(SubmitError, match=rf"`{name}.*a mesh of all devices"):
            notebook.capture(body)
    with pytest.raises(SubmitError, match=r"`gone`.*donated"):
        notebook.capture("gone")
    assert [item.name for item in notebook.capture("device = 1\nplace()").inventory] == ["place"]


def test_tracebacks_show_the_notebooks_cells_and_lines(notebook, any_worker):
    notebook.run("import dataclasses")
    notebook.shell.run_cell("\n\nx = '\f'\ndef divide(n):\n    return 1 / n", store_history=True)
    notebook.run("@dataclasses.dataclass\nclass A:\n    def go(self):\n        return divide(0)")
    with pytest.raises(WorkerError) as caught:
        any_worker.run(notebook.capture("def train():\n    A().go()"))
    assert caught.value.kind == "ZeroDivisionError"
    for frame in (
        'File "Cell 4", line 3, in train\n    A().go()',
        'File "Cell 3", line 4, in go\n    return divide(0)',
        'File "Cell 2", line 5, in divide\n    return 1 / n',
    ):
        assert frame in caught.value.traceback


def test_cells_with_the_same_count_are_told_apart(notebook, worker):
    for name in "ab":
        notebook.shell.run_cell(f"def {name}(): return {name!r}", store_history=False)
    assert worker.run(notebook.capture("a() + b()")) == "ab"


def test_exit_is_not_caught(notebook, worker):
    with pytest.raises(WorkerError) as caught:
        worker.run(notebook.capture("raise SystemExit(3)"))
    assert (caught.value.kind, caught.value.message) == ("SystemExit", "3")


def test_extras_come_from_the_cell_or_the_notebook(notebook, worker):
    notebook.run("def earlier(): return 'notebook'")
    body = "runs = []\nruns.append(1)\ndef make(): return 'cell'\ndef train(): return runs"
    capture = notebook.capture(body, extras={"a": "make", "b": "earlier"})
    assert worker.run(capture, "a") == ("cell", [1])
    assert worker.run(capture, "b") == ("notebook", [1])


def test_description(notebook):
    notebook.run("import numpy as np\ndata = np.zeros((1000, 3), 'f4')\nRATE = 0.5\nclass A: pass")
    capture = notebook.capture(
        """
        import optax.losses
        def train(x, config, hf_token, rate=RATE, size=2 * RATE, max_tokens=5, apiKey="k"):
            return np.sum(data), A
        """,
        arguments={"x": np.ones(4), "config": {"password": "p", "url": "s3://a:b@c"}, "hf_token": "t"},
    )
    assert capture.name == "train"
    assert capture.arguments == {
        "x": "float64[4]",
        "config": "{'password': <redacted>, 'url': 's3://<redacted>@c'}",
        "hf_token": "<redacted>",
        "rate": "0.5",
        "size": "2 * RATE",
        "max_tokens": "5",
        "apiKey": "<redacted>",
    }
    items = {item.name: item for item in capture.inventory}
    assert [items[name].kind for name in ("data", "np", "A")] == ["array float32[1000,3]", "import", "class"]
    assert 12_000 <= items["data"].size_bytes < 13_000
    assert {"numpy", "optax.losses"} <= set(capture.imports)
    assert set(capture.versions) == {"python", "jax", "jaxlib", "numpy", "optax"}
    assert capture.versions["numpy"] == np.__version__
