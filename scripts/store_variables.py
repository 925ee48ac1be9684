"""Store variables in a folder, as this release does, for later releases' tests to open.

The folder gets a job whose values wait for a pull, a paused session, and a sweep whose trials wait.
"""

import multiprocessing
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

import jaxtrain_nb as jt

MODULE = """\
UNIT = 10

class Meter:
    def __init__(self, count):
        self.count = count
    def read(self):
        return UNIT * self.count
"""

NOTEBOOK = """\
import os, random, types
import jax, jax.numpy as jnp, numpy as np
from flax import nnx
import jaxtrain_nb as jt
import stored_meters

class Config:
    rate = 1

SCALE = 3
def scaled(x):
    return SCALE * x

scores, losses, counts = {"old": 1}, [0.5], np.zeros(3)
weights = jnp.ones(2)
corpus = {"tokens": np.arange(16_384, dtype=np.float32) % 4, "epoch": 0}
model = nnx.Linear(2, 1, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
random.seed(5)
np.random.seed(5)
"""

JOB = """\
%%jaxtrain --nodes 2 --name waiting
scores["new"] = scaled(2)
losses.append(0.25)
counts += 1
weights = weights * 2
corpus["epoch"] = 1
model.kernel[...] += 1
Config.rate = 2
config = Config()
sharded = jt.shard(np.arange(8.0))
layer = {"width": 4}
trainer = types.SimpleNamespace(layer=layer, losses=losses)
generator = np.random.default_rng(3)
drawn = [random.random(), np.random.rand(), generator.random()]
def shifted(x):
    return scaled(x) + 1
shifted(1)
"""

SESSION = """\
%%jaxtrain --nodes 2 --session paused
os.chdir("/")  # A pause keeps the working folder, which must not be one of this machine's.
mesh = jt.mesh()
sharded = jt.shard(np.arange(8.0))
state = {"sharded": sharded, "replicated": weights * 2}
key = jax.random.key(7)
own = [jax.process_index()]
layer = {"width": 4}
trainer = types.SimpleNamespace(layer=layer, losses=losses)
losses.append(0.25)
meter = stored_meters.Meter(scores["old"])
drawn = np.random.rand()

class Counter:
    step = 2
    def __init__(self):
        self.count = 0
    def add(self):
        self.count += self.step
        return self.count

counter, config = Counter(), Config()
counter.add()
total = jax.jit(lambda x: scaled(x.sum()))
float(total(sharded))
"""

SWEEP = """\
table = np.arange(16_384, dtype=np.float32) % 4
first, second = [layer := {"width": 4}], [layer]

def trial(n):
    jt.report(loss=1 / n)
    return scaled(n), stored_meters.Meter(n).read(), float(table.sum()), first[0] is second[0], Config.rate

jt.sweep(trial, {"n": [1, 2, 4]}, parallel=1, name="halted", nodes=1)
"""


def run_notebook() -> None:
    """Run the cells, and end as a killed kernel does, so that nothing starts the sweep's other trials."""
    sys.path.insert(0, "")
    Path("stored_meters.py").write_text(MODULE)
    shell = InteractiveShell.instance()
    for cell in ("%load_ext jaxtrain_nb", NOTEBOOK, JOB, SESSION):
        shell.run_cell(cell, store_history=True).raise_error()
    os.kill(jt.attach("paused").state().ranks[1].pid, signal.SIGTERM)
    while jt.session("paused").status != "paused":
        time.sleep(0.1)
    shell.run_cell(SWEEP, store_history=True).raise_error()
    os._exit(0)


def scrub(home: Path) -> None:
    """Leave what must stay readable, less the name and the paths of the machine that made it."""
    for cache in ("cache", "runtimes"):
        shutil.rmtree(home / cache)
    for launch in home.glob("jobs/*/launch.json"):
        launch.unlink()
    for named_pipe in [path for path in home.rglob("*") if path.is_fifo()]:
        named_pipe.unlink()
    for file in [*home.rglob("*.json"), *home.rglob("*.jsonl")]:
        text = file.read_text().replace(f"{home}/", "")
        file.write_text(re.sub(r'("host\\?":\\?")[^"\\]+', r"\1node", text))


def main(home: Path) -> None:
    home.mkdir(parents=True)
    os.environ.update(JAXTRAIN_HOME=str(home), JAXTRAIN_VIEW="text")
    with tempfile.TemporaryDirectory() as notebook_folder:
        os.chdir(notebook_folder)
        kernel = multiprocessing.get_context("fork").Process(target=run_notebook)
        kernel.start()
        kernel.join()
        if kernel.exitcode:
            sys.exit("A cell has failed.")
        jt.attach("halted.1").wait()
        time.sleep(2)  # Its supervisor is still tidying up.
    scrub(home)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
