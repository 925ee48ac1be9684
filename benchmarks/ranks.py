"""Steps a second of tuned workers, against the same loop in processes started by hand."""

import json
from collections.abc import Iterator

from tests.kernel import Kernel

from .bare import run_alone, run_pair
from .measuring import Row, new_kernel
from .training import IMPORTS, small_gpt

# Each process compiles once, and then times this many stretches of steps.
STRETCHES = 5
STEPS = {"short": 150, "long": 25, "gpt": 40}

_MLP = """
width, rows = {width}, {rows}
def create():
    keys = jax.random.split(jax.random.key(0), 4)
    return [(jax.random.normal(key, (width, width)) / width**0.5, jnp.zeros(width)) for key in keys]
def loss_of(layers, x):
    for w, b in layers:
        x = jnp.tanh(x @ w + b)
    return (x**2).mean()
@jax.jit
def advance(layers, batch):
    loss, slopes = jax.value_and_grad(loss_of)(layers, batch)
    return jax.tree.map(lambda value, slope: value - 0.01 * slope, layers, slopes), loss
share = np.ones((rows // 2, width), np.float32)
"""
_MODELS = {"short": _MLP.format(width=64, rows=1024), "long": _MLP.format(width=512, rows=512)}
_TIMING = """
mesh = jax.make_mesh((jax.device_count(),), ("data",), (jax.sharding.AxisType.Auto,))
jax.set_mesh(mesh)
rates = {}

def placed(share):
    own = np.concatenate([share] * (2 // jax.process_count()))
    while True:
        yield jax.make_array_from_process_local_data(jax.NamedSharding(mesh, jax.P("data")), own)

def timed(create, advance, batches, steps, stretches):
    state, samples = nnx.jit(create)(), []
    for count in [5] + [steps] * stretches:
        began = time.perf_counter()
        for _ in range(count):
            state, loss = advance(state, next(batches))
            loss.block_until_ready()
        samples.append(count / (time.perf_counter() - began))
    return samples[1:]
"""
# The loader waits, as for a disk or a network. One that computed would need a core of its own.
# The machine's speed drifts, so each stretch follows one with no loader, and takes its pause from that.
_LOADER = """
def loader(share, seconds):
    while True:
        time.sleep(seconds)
        yield share + jax.process_index()
rates["no loader"], rates["loader"] = [], []
for _ in range({stretches}):
    rates["no loader"] += timed(create, advance, placed(share), {steps}, 1)
    pause = float(jax.experimental.multihost_utils.broadcast_one_to_all(1 / rates["no loader"][-1]))
    slow = iter(jt.batches(loader(share, pause), rows, batched=True))
    rates["loader"] += timed(create, advance, slow, {steps}, 1)
"""
# What a worker does for itself, so that only the cost of watching the job is left to compare.
_TUNED_BY_HAND = """
import os
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
share = str(max(1, len(os.sched_getaffinity(0)) // 2))
os.environ.update(PJRT_NPROC=share, OMP_NUM_THREADS=share)
"""

Rates = dict[str, list[float]]


def source_of(*models: str) -> str:
    parts = [IMPORTS, "import jax.experimental.multihost_utils", _TIMING]
    for name in models:
        parts += [small_gpt() if name == "gpt" else _MODELS[name]]
        parts += [f"rates[{name!r}] = timed(create, advance, placed(share), {STEPS[name]}, {STRETCHES})"]
    return "\n".join(parts)


def _printing(*models: str) -> str:
    return f"{source_of(*models)}\nimport json\nprint(json.dumps(rates))"


def in_job(kernel: Kernel, options: str, source: str) -> Rates:
    kernel.run(f"%%jaxtrain {options}\n{source}\nrates")
    return kernel.value("_job.result()")


def measure() -> Iterator[Row]:
    pair = json.loads(run_pair(_printing("short", "long", "gpt")))
    alone = json.loads(run_alone(_printing("short", "long", "gpt")))
    devices = json.loads(run_alone(_printing("short"), devices=2))
    with new_kernel() as kernel:
        our_devices = in_job(kernel, "--nodes 1 --devices 2", source_of("short"))
        our_one = in_job(kernel, "--nodes 1", source_of("gpt"))
        loader = _LOADER.format(steps=STEPS["long"], stretches=3 * STRETCHES)
        ours = in_job(kernel, "--nodes 2", source_of("gpt", "short", "long") + loader)
    tuned = json.loads(run_pair(_printing("long"), before=_TUNED_BY_HAND))

    def row(name: str, rates: list[float], reference: list[float], against: str, bound: float | None) -> Row:
        return Row(name, rates, "steps/s", reference, against, at_least=bound)

    for model, bound in (("short", 3), ("long", 1.4)):
        yield Row(f"A {model} step in one bare process", [1000 / rate for rate in alone[model]], "ms")
        yield row(f"Two ranks, the {model} step", ours[model], pair[model], "bare", bound)
    yield row("Small GPT-2, two bare processes", pair["gpt"], alone["gpt"], "one process", None)
    yield row("Small GPT-2, two ranks", ours["gpt"], our_one["gpt"], "one rank", 0.85)
    yield row("One rank with two devices", our_devices["short"], devices["short"], "bare", 0.95)
    yield row("A loader as slow as the step", ours["loader"], ours["no loader"], "no loader", 0.91)
    yield row("Two watched ranks", ours["long"], tuned["long"], "bare, tuned alike", 0.99)
