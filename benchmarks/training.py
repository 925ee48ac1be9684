"""Steps a second of the gallery's models, reporting every step, against the same loop in bare JAX."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tests.browser.lab import running_lab

from .bare import run_pair
from .measuring import ROUNDS, Row, new_kernel

_NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
IMPORTS = """
import time
from dataclasses import dataclass
from functools import partial
import jax, jax.numpy as jnp, numpy as np, optax
from flax import nnx
"""
# Speed does not depend on the values, so the inputs are zeros of the real shapes.
_MNIST = """
def create():
    model = CNN(nnx.Rngs(0))
    return model, nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)
def advance(state, batch):
    return state, train_step(*state, batch)[0]
share, steps = {"image": np.zeros((48, 28, 28), np.uint8), "label": np.zeros(48, np.int32)}, 800
"""
_GPT = """
recipe = Recipe()
def create():
    model = GPT(Shape(100, recipe.context, recipe.layers, recipe.heads, recipe.width), "float32", nnx.Rngs(0))
    return model, make_optimizer(model)
advance = train_step
share, steps = np.zeros((recipe.batch_size // 2, recipe.context + 1), np.uint16), 400
"""
_LOOP = """
mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))
with jax.set_mesh(mesh):
    state = nnx.jit(create)()
    for step in range(-20, steps):
        if step == 0:
            loss.block_until_ready()
            began = time.perf_counter()
        batch = jax.make_array_from_process_local_data(jax.NamedSharding(mesh, jax.P("data")), share)
        state, loss = advance(state, batch)
        {report}
    loss.block_until_ready()
rate = steps / (time.perf_counter() - began)
"""


def _cells(notebook: str, *markers: str) -> str:
    sources = ["".join(cell["source"]) for cell in json.loads((_NOTEBOOKS / notebook).read_bytes())["cells"]]
    found = [next(source for source in sources if marker in source) for marker in markers]
    return "\n".join(source.partition("# fmt: off")[0] for source in found)


def small_gpt() -> str:
    """Source that defines `create`, `advance`, and one of two ranks' `share` of a batch."""
    return _cells("gpt2.ipynb", "class Recipe", "class GPT", "def make_optimizer") + "\n" + _GPT


def measure() -> Iterator[Row]:
    models = {
        "MNIST": _cells("mnist.ipynb", "class CNN") + "\n" + _MNIST,
        "Small GPT-2": small_gpt(),
    }
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab, new_kernel() as kernel:
        page = lab.open("training.ipynb")
        page.run("%load_ext jaxtrain_nb\nimport jaxtrain_nb as jt")
        for name, model in models.items():
            bare = IMPORTS + model + _LOOP.format(report="pass")
            ours = (
                IMPORTS
                + model
                + _LOOP.format(report="jt.report(step + 20, total_steps=steps + 20, loss=loss)")
            )
            rates: dict[str, list[float]] = defaultdict(list)
            for _ in range(ROUNDS):
                rates["bare"].append(float(run_pair(f"{bare}print(rate)")))
                kernel.run(f"%%jaxtrain --nodes 2{ours}rate")
                rates["no browser"].append(kernel.value("_job.result()"))
                cell = page.start(f"%%jaxtrain --nodes 2{ours}rate")
                cell.evaluate("cell => cell.scrollIntoView(false)")
                # Polling the page from here would take the time that is being measured.
                page.page.evaluate(_UNTIL_IDLE)
                rates["open in Chromium"].append(float(page.run("_job.result()")))
            for view in ("no browser", "open in Chromium"):
                yield Row(
                    f"{name}, dashboard {view}", rates[view], "steps/s", rates["bare"], "bare", at_least=0.97
                )


_UNTIL_IDLE = """() => new Promise(done => setTimeout(() => {
    const kernel = window.jupyterapp.shell.currentWidget.sessionContext.session.kernel;
    kernel.requestExecute({code: "", silent: true}).done.then(() => done());
}, 500))"""
