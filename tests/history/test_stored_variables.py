"""Variables that a release stored. `scripts/store_variables.py` made the folder; never make it again."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxtrain_nb as jt

from ..kernel import Kernel

# The notebook that started the jobs, as far as its variables matter to a pull.
NOTEBOOK = """
from flax import nnx

class Config:
    rate = 1

SCALE = 3
def scaled(x):
    return SCALE * x

scores, losses, counts = {"old": 1}, [0.5], np.zeros(3)
weights = jax.numpy.ones(2)
corpus = {"tokens": np.arange(16_384, dtype=np.float32) % 4, "epoch": 0}
model = nnx.Linear(2, 1, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
"""


@pytest.fixture
def stored(empty_home):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "variables-1", empty_home, dirs_exist_ok=True)


@pytest.fixture
def notebook(stored, tmp_path):
    """A new kernel, in a folder that has none of the first notebook's files."""
    with Kernel(tmp_path, JAXTRAIN_VIEW="text") as kernel:
        kernel.run("%load_ext jaxtrain_nb\nimport random, jax, numpy as np, jaxtrain_nb as jt")
        yield kernel


def check_pulled_values(notebook):
    assert notebook.value("(scores, losses, counts.tolist())") == ({"old": 1, "new": 6}, [0.5, 0.25], [1] * 3)
    assert notebook.value("(weights.tolist(), np.asarray(sharded).tolist())") == ([2, 2], list(range(8)))
    assert notebook.value("model(np.ones(2)).tolist()") == [4]
    assert notebook.value("config.rate") == 2
    assert notebook.value("(layer, trainer.layer is layer, trainer.losses is losses)") == (
        {"width": 4},
        True,
        True,
    )
    generators = random.Random(5), np.random.RandomState(5), np.random.default_rng(3)
    first, second = ([generator.random() for generator in generators] for _ in range(2))
    assert notebook.value("drawn") == first
    assert notebook.value("[random.random(), np.random.rand(), generator.random()]") == second


def test_a_jobs_values_are_pulled_into_the_notebook_that_started_it(notebook):
    notebook.run(NOTEBOOK)
    notebook.run("jt.attach('waiting').pull()")
    check_pulled_values(notebook)
    assert notebook.value("(Config.rate, shifted(2))") == (2, 7)
    assert notebook.value("(corpus['epoch'], float(corpus['tokens'].sum()))") == (1, 6 * 4096)


def test_an_empty_notebook_gets_the_values_that_were_stored_whole(notebook):
    said = notebook.run("jt.attach('waiting').pull();").text
    check_pulled_values(notebook)
    # The release stored neither an unchanged large array, nor more of a class than its changed attributes.
    assert [name for name in ("`corpus`", "`Config`") if name not in said] == []
    assert not notebook.value("'corpus' in globals()")


def test_a_paused_session_goes_on(notebook):
    def on_ranks(expression):
        notebook.run(f"%%jaxtrain --session paused\n{expression}")
        first, second = notebook.value("(_job.result(0), _job.result(1))")
        assert first == second
        return first

    assert notebook.value("jt.session('paused').status") == "paused"
    try:
        assert on_ranks("float(total(sharded)), sharded.is_fully_addressable") == (84, False)
        assert on_ranks("state['sharded'] is sharded, state['replicated'].tolist()") == (True, [2, 2])
        assert on_ranks("dict(mesh.shape), sharded.sharding.mesh == mesh") == ({"data": 2}, True)
        assert on_ranks("bool(key == jax.random.key(7)), own == [jax.process_index()]") == (True, True)
        assert on_ranks("trainer.layer is layer, trainer.losses is losses") == (True, True)
        assert on_ranks("counter.add(), type(counter) is Counter") == (4, True)
        assert on_ranks("meter.read(), type(meter) is stored_meters.Meter") == (10, True)
        assert on_ranks("[drawn, np.random.rand()]") == np.random.RandomState(5).rand(2).tolist()
        # These came from the first notebook, and this one does not have them.
        assert on_ranks("scores, losses, scaled(2), config.rate") == ({"old": 1}, [0.5, 0.25], 6, 1)
        notebook.run("jt.session('paused').pull('sharded', 'trainer')")
        assert notebook.value("(np.asarray(sharded).tolist(), trainer.layer)") == ([*range(8)], {"width": 4})
    finally:
        notebook.run("jt.session('paused').close()")


def test_a_sweep_runs_the_trials_that_waited(stored):
    sweep = jt.attach("halted")
    assert sweep.statuses() == ["succeeded", "waiting", "waiting"]
    results = [job.result() for job in sweep.resume().wait().jobs]
    assert results == [(3 * n, 10 * n, 6 * 4096, True, 1) for n in (1, 2, 4)]
    assert [(row["n"], row["loss"]) for row in sweep.table()] == [(1, 1), (2, 0.5), (4, 0.25)]
    assert sweep.jobs[2].source == sweep.jobs[0].source + "\n# ---- This trial\nn = 4\n"


def test_a_jobs_source_is_read(stored):
    source = jt.attach("waiting").source
    for text in ("# jax 0.10.2", 'scores["new"] = scaled(2)', "return SCALE * x", "SCALE = 3"):
        assert text in source
    assert "return UNIT * self.count" in jt.attach("halted.1").source
