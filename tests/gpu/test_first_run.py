"""A user's first steps. `make test-gpu` takes them on GPUs, and `make test` on CPU ranks."""

import os

import pytest

from ..gallery.running import run_notebook
from ..kernel import Kernel
from ..waiting import wait_until

GPUS = int(os.environ.get("JAXTRAIN_TEST_GPUS", "0"))
NODES = 1 if GPUS == 1 else 2
OPTIONS = "--gpu 1" if GPUS else ""
# The notebook leaves the GPUs to its jobs.
ON_THE_CPU = {"JAX_PLATFORMS": "cpu"}

NOTEBOOK = f"""
%load_ext jaxtrain_nb
%jaxtrain config --nodes {NODES} {OPTIONS}
import jax, jax.numpy as jnp, numpy as np
import jaxtrain_nb as jt

weights = np.zeros(8, "float32")
step = jax.jit(lambda w, batch: w + batch.sum())
"""


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("notebook"), JAXTRAIN_VIEW="text", **ON_THE_CPU) as kernel:
        kernel.run(NOTEBOOK)
        yield kernel


@pytest.fixture(scope="module")
def trained(notebook):
    notebook.run("""%%jaxtrain --out trained
weights = step(weights, jt.shard(np.arange(8.0)))
jt.save(1, {"weights": weights, "key": jax.random.key(3)})
{"devices": [each.platform for each in jax.devices()], "key": jax.random.key(7)}
""")
    return notebook


def test_a_job_has_the_devices_that_it_asked_for(trained):
    assert trained.value("trained.result()['devices']") == ["gpu" if GPUS else "cpu"] * NODES


def test_a_result_with_a_key(trained):
    assert trained.value("jax.random.key_data(trained.result()['key']).tolist()") == [0, 7]


def test_a_pull(trained):
    assert trained.value("(trained.pull(), weights.tolist())[1]") == [28] * 8


def test_a_checkpoint(trained):
    trained.run("""%%jaxtrain --storage {trained.storage}
start, state = jt.restore({"weights": jnp.zeros(8), "key": jax.random.key(0)})
start, float(state["weights"][0]), jax.random.key_data(state["key"]).tolist()
""")
    assert trained.value("_job.result()") == (1, 28, [0, 3])


def test_a_session_through_an_error(notebook):
    """The error is in the workers' first cell, and leaves rank 0 waiting in a collective."""
    try:
        cell = """%%jaxtrain --session first-run
x = jt.shard(np.arange(8.0))
def fail():
    if jax.process_index() == jax.process_count() - 1:
        raise ValueError("planted")
    return float(x.sum())
fail()
"""
        assert "planted" in notebook.run(cell, fails=True).error
        notebook.run("%%jaxtrain --session first-run\nfloat((2 * x).sum())")
        assert notebook.value("_job.result()") == 56
    finally:
        notebook.run("jt.session('first-run').close()")


def test_a_profile(notebook):
    notebook.run("""%%jaxtrain --detach --out busy
square = jax.jit(lambda x: jnp.tanh(x.T @ x).sum())
x = jt.shard(np.ones((1024, 1024), "float32"))
for number in range(10**6):
    jt.report(number, loss=float(square(x)))
""")
    try:
        wait_until(lambda: notebook.value("busy.status.finished or (busy.state().step or 0) > 5"))
        notebook.run("profile = busy.profile(1)")
        assert notebook.value("list(profile.problems)") == []
        computing = notebook.value("[shares['compute'] for shares in profile.ranks.values()]")
        assert len(computing) == NODES
        assert min(computing) > 0
    finally:
        notebook.run("busy.cancel()")


def test_the_mnist_notebook(tmp_path):
    settings = {"nodes": NODES, "options": OPTIONS, "epochs": 2, "sweep": []}
    assert run_notebook("mnist", tmp_path, read=["accuracy"], env=ON_THE_CPU, **settings)["accuracy"] > 0.9
