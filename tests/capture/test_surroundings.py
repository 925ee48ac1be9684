"""What a job takes from around its variables: generators, modules' state, logging and a script's header."""

import ast
import logging
import random
import sys

import numpy as np
import pytest

from jaxtrain_nb.capture import header

from .test_files import write


@pytest.fixture(autouse=True)
def unseeded():
    random.seed(), np.random.seed()
    yield
    random.seed(), np.random.seed()


def test_seeded_generators_carry_on_and_others_differ(notebook, worker):
    notebook.run("import random, numpy as np\nfrom random import randrange\nfrom numpy.random import rand")
    draw = "randrange(10**9), random.random(), float(rand()), float(np.random.rand())"
    assert not set(worker.run(notebook.capture(draw))) & set(eval(draw, notebook.names))
    seeds = "random.seed(5); np.random.seed(5)"
    in_job = worker.run(notebook.capture(f"{seeds}\n{draw}"))
    notebook.run(seeds)
    assert in_job == eval(draw, notebook.names)
    notebook.run("random.shuffle(list(range(100_000))); np.random.randn(100_001)")
    assert worker.run(notebook.capture(draw)) == eval(draw, notebook.names)


def test_a_pull_moves_a_seeded_generator_on(notebook):
    notebook.run("%load_ext jaxtrain_nb", "import numpy as np\nnp.random.seed(1)\ndrawn = []")
    notebook.run(*["%%jaxtrain --pull --view none\ndrawn.append(np.random.rand())"] * 2)
    assert notebook.names["drawn"] == np.random.RandomState(1).rand(2).tolist()


LOSSES = """
import os, threading
PID, RATE, OPTIONS, REGISTRY, MODE, TABLE = os.getpid(), 1, dict(a=1), {}, None, {}
LEVEL = 0
FILLED = []
FILLED.append(os.getpid())
def penalty(): return 1
def other(): return 3
def bonus(): return 0
def register(f): REGISTRY[f.__name__] = f
def configure(level):
    global LEVEL
    LEVEL = level
class Model:
    width = 1
    def run(self): return "file"
def state():
    made = [f() for f in REGISTRY.values()]
    own = PID == FILLED[0] == os.getpid()
    return penalty(), bonus(), RATE, OPTIONS, made, LEVEL, Model.width, Model().run(), own
"""


@pytest.mark.parametrize("bytecode", [True, False])
def test_a_module_is_as_the_notebook_sees_it(notebook, worker, tmp_path, monkeypatch, bytecode):
    monkeypatch.setattr(sys, "dont_write_bytecode", not bytecode)
    write(tmp_path, {"losses.py": LOSSES, "loop.py": "from losses import OPTIONS"})
    notebook.run("""
        import threading, loop, losses as L
        two = 2
        L.penalty, L.bonus, L.RATE, L.guard = lambda: two, L.other, 0.5, threading.Lock()
        L.OPTIONS["a"] = 2
        L.register(lambda: "mine")
        L.configure(4)
        L.Model.width, L.Model.run = 8, lambda self: "notebook"
    """)
    capture = notebook.capture("import losses, loop\nlosses.state(), loop.OPTIONS is losses.OPTIONS")
    assert worker.run(capture) == ((2, 3, 0.5, {"a": 2}, ["mine"], 4, 8, "notebook", True), True)
    (warning,) = capture.warnings
    assert "losses.guard" in warning


def test_an_edit_to_a_modules_file_still_wins_over_what_was_imported(notebook, worker, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write(tmp_path, {"sizes.py": "WIDTH = 1\nOLD = 1"})
    notebook.run("import sizes")
    write(tmp_path, {"sizes.py": "WIDTH = 22"})
    assert worker.run(notebook.capture("sizes.WIDTH, hasattr(sizes, 'OLD')")) == (22, False)


def test_the_notebooks_logging_holds_in_the_job(notebook, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    level = logging.root.level
    try:
        notebook.run(
            "%load_ext jaxtrain_nb",
            "import logging\nlogging.basicConfig(level=logging.INFO, format='said %(message)s')",
            "logging.getLogger('hushed').setLevel('ERROR')",
            "%%jaxtrain --view none\nfor name in 'train', 'hushed': logging.getLogger(name).info(name)",
        )
    finally:
        logging.root.setLevel(level)
    assert list(notebook.names["_job"].logs()) == ["said train"]


@pytest.mark.parametrize(
    ("text", "env", "unknown"),
    [
        ("import os\nos.environ['JAX_ENABLE_X64'] = '1'\nimport jax", {"JAX_ENABLE_X64": "1"}, {}),
        ("n = 2 + width\nos.environ.setdefault('XLA_A', f'--n={n}')", {"XLA_A": "--n=5"}, {}),
        ("os.environ.update({'TF_A': '1', 'HF_TOKEN': 'x'}, XLA_B='2')", {"TF_A": "1", "XLA_B": "2"}, {}),
        ("if width > 5:\n    os.environ['XLA_A'] = '1'", {}, {}),
        ("import jax\nos.environ['JAX_A'] = os.environ['XLA_A'] = '1'", {"XLA_A": "1"}, {}),
        ("width = pick()\nos.environ['XLA_A'] = str(width)", {}, {"XLA_A": 2}),
        ("def main():\n    os.environ['JAX_A'] = '1'", {}, {"JAX_A": 2}),
    ],
)
def test_a_header_is_followed_or_else_named(text, env, unknown):
    assert header.read(ast.parse(text), {"width": 3}) == header.Header(env, unknown)


def test_a_header_that_cannot_be_followed_names_the_option(notebook, capsys):
    notebook.run(
        "%load_ext jaxtrain_nb", "%%jaxtrain --dry-run\nimport os\nos.environ['XLA_FLAGS'] = input()"
    )
    assert "Line 3 sets XLA_FLAGS too late" in (said := capsys.readouterr().out)
    assert "--env XLA_FLAGS=VALUE" in said
