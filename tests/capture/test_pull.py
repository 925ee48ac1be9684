"""What a cell changed comes back. A real kernel, and real local jobs."""

import shutil
import textwrap
from pathlib import Path

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.protocol import kept

from ..kernel import Kernel

SETUP = """
import dataclasses, threading, jax, jax.numpy as jnp, numpy as np, optax
from flax import nnx

class Net(nnx.Module):
    def __init__(self, rngs):
        self.z, self.a = nnx.Linear(4, 200, rngs=rngs), nnx.Linear(200, 100, rngs=rngs)
        self.norm, self.act = nnx.BatchNorm(200, rngs=rngs, use_running_average=True), jax.nn.relu
    def __call__(self, x):
        return self.a(self.act(self.norm(self.z(x)))).sum(-1)

@nnx.jit
def step(model, optimizer, x):
    loss, grads = nnx.value_and_grad(lambda model: (model(x) ** 2).mean())(model)
    optimizer.update(model, grads)
    return loss

def fresh():
    model = Net(nnx.Rngs(0))
    return model, nnx.Optimizer(model, optax.sgd(1e-3, momentum=0.9), wrt=nnx.Param)

X = np.random.default_rng(0).random((500_000, 4), np.float32)
"""


@pytest.fixture(scope="module")
def run(kernel):
    kernel.run(SETUP)
    return lambda source, **how: kernel.run(textwrap.dedent(source).strip(), **how)


def kept_bytes(kernel):
    return kernel.value(
        "sum(b.size for r in _job.state().ranks for b in r.blobs.values() if b.name != 'result')"
    )


def test_training_carries_on_in_place_and_survives_an_error(run, kernel):
    run("model, optimizer = fresh(); layer, history = model.z, []; losses = history")
    cell = run("%%jaxtrain --nodes 2\nprint(nnx.jit(lambda model, x: model(x))(model, X[:2]))")
    assert "job.pull()" not in cell.text
    assert kept_bytes(kernel) == 0

    train = """
        %%jaxtrain --nodes 2 --pull
        for batch in jt.batches(X[:16], 8, shuffle=False):
            history.append(step(model, optimizer, batch))
            if len(history) == 3 and jax.process_index() == 1:
                jax.block_until_ready(history)
                raise ValueError("unlucky")
    """
    assert "Updated in the notebook: history, model, optimizer, batch" in run(train).text
    run("np.testing.assert_array_equal(batch, X[8:16])")
    assert kept_bytes(kernel) < 1e6
    # Rank 0 is left inside the fourth step, with weights that will never be ready.
    cell = run(train, fails=True)
    assert "Rank 1 raised ValueError: unlucky" in cell.error
    assert "history, model, optimizer" in cell.text
    assert "`batch` is sharded across processes" in cell.text
    run("""
        twin, twin_optimizer = fresh()
        expected = [step(twin, twin_optimizer, x) for x in (X[:8], X[8:16], X[:8])]
        np.testing.assert_allclose(losses, expected, rtol=1e-3)
        np.testing.assert_allclose(layer.kernel[...], twin.z.kernel[...], atol=1e-4)
        np.testing.assert_array_equal(batch, X[8:16])  # Not halves of two batches.
        assert layer is model.z and model.act is jax.nn.relu and optimizer.step[...] == 3
        assert isinstance(batch, jax.Array) and isinstance(losses[0], jax.Array)
    """)


def test_the_notebook_stays_until_it_pulls_and_then_is_as_after_a_plain_cell(run, kernel):
    run("""
        @dataclasses.dataclass
        class Trainer:
            data: np.ndarray
            rows: list
            log: dict
            def __getstate__(self):
                return {name: value for name, value in vars(self).items() if name != "guard"}
        class Config:
            runs = 0
        def counter(seen):
            return lambda: seen.append(1)
        trainer = Trainer(X, [str(n) for n in range(200_000)], {"loss": [], "old": [1]})
        trainer.guard, trainer.spare = threading.Lock(), 1
        loss, old, rows, seen = trainer.log["loss"], trainer.log["old"], trainer.rows, []
        count, table, params = counter(seen), np.zeros(5000), {"w": jnp.ones(2)}
        view, first, rng, settings = table[:3], params, np.random.default_rng(0), {"a": 1}
        same_rng = rng
        import pandas
        trainer.frame = frame = pandas.DataFrame({"a": np.arange(1e5)})
    """)
    cell = run("""
        %%jaxtrain --nodes 2
        import math
        trainer.log["loss"].append(jax.process_index()); trainer.log["old"] = [2]; del trainer.spare
        table[1] = 7; count(); rng.random(); Config.runs += 1; frame.a.sum()
        params = jax.tree.map(lambda w: w * 2, params)
        class Point:
            def norm(self): return math.hypot(3, len(table) / 1250)
        both, point, key = (trainer, settings), Point(), jax.random.key(3)
        shared = []; again = {"shared": shared}
        lock, mixed = threading.Lock(), [shared, threading.Lock()]
        import sys, types
        sys.modules["only.there"] = sys.modules["only"] = there = types.ModuleType("only.there")
        exec("class Thing: pass", vars(there)); thing = there.Thing(); del there
    """)
    assert "The job changed Config, count, params, rng, table, trainer." in cell.text
    assert "job.pull()" in cell.text
    assert "Warning" not in cell.text
    assert kept_bytes(kernel) < 200_000
    assert kernel.value("(loss, Config.runs, 'point' in dir())") == ([], 0, False)

    assert kernel.value("(_job.pull('trainer', rank=1), loss, 'point' in dir())") == (["trainer"], [1], False)
    cell = run("names = _job.pull()")
    for problem in (
        "`lock` (_thread.lock) cannot",
        "`mixed[1]` (_thread.lock)",
        "`thing` cannot be loaded here",
    ):
        assert problem in cell.text
    run("""
        assert loss == [0] and old == [1] and trainer.log["old"] == [2] and seen == [1] and Config.runs == 1
        assert trainer.data is X and trainer.rows is rows and trainer.guard and not hasattr(trainer, "spare")
        assert trainer.frame is frame and view[1] == 7 and first["w"][0] == 1 and params["w"][0] == 2
        assert same_rng.random() == np.random.default_rng(0).random(2)[1]
        assert both[0] is trainer and both[1] is settings and again["shared"] is shared
        assert point.norm() == 5 and isinstance(point, Point) and key == jax.random.key(3)
        assert {"math", "point", "table"} <= set(names) and not {"X", "lock", "settings"} & set(names)
    """)
    assert "Did you mean `trainer`?" in run("_job.pull('traner')", fails=True).error
    assert 'job.pull("model")' in run("_job.pull(trainer)", fails=True).error
    assert "cannot travel" in run("_job.pull('lock')", fails=True).error
    run("trainer.data = other = X + 1; _job.pull('trainer'); assert trainer.data is other")


def test_data_that_the_job_only_read_must_still_be_in_the_notebook(run):
    run("data = np.arange(500_000.0)")
    run("%%jaxtrain\nholder = {'data': data}")
    run("data = data + 0; data[12_345] += 1")
    assert "data of `data`, which the job only read" in run("_job.pull('holder')", fails=True).error
    run("data = np.arange(500_000.0); _job.pull('holder'); assert holder['data'] is data")


def test_a_value_over_the_limit_is_named_and_pull_lifts_the_limit(run, kernel):
    run("big = small = None")
    body = f"big, small = np.ones({kept.VALUE_BYTES + 1}, np.uint8), 5"
    cell = run(f"%%jaxtrain\n{body}")
    assert "`big` (64.0 MB) was too large to keep" in cell.text
    assert "--pull" in cell.text
    run("assert _job.pull() == ['small'] and big is None")
    run(f"%%jaxtrain --pull\n{body}")
    assert kernel.value("big.size") == kept.VALUE_BYTES + 1


def test_an_interrupt_brings_back_whole_steps_of_a_loop_that_donates(run, kernel):
    run("w = jnp.zeros(500_000)")
    request = kernel.start("""%%jaxtrain --pull
add = jax.jit(lambda w, n: (w + 1, n + 1), donate_argnums=0)
n = 0
while True:
    w, n = add(w, n)
    if n == 3:
        print("under way")
""")
    kernel.finish(request, until_text="under way")
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).error_name == "KeyboardInterrupt"
    run("assert w[0] == w[-1] == n >= 3")


def test_a_new_kernel_pulls_a_detached_job_and_starts_no_accelerator(run, tmp_path):
    run("""
        state = {"w": jnp.zeros(2)}
        get_ipython().run_cell_magic("jaxtrain", "--detach --name detached", '''
        import os
        os.environ["JAX_ENABLE_X64"] = "1"
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3"
        import jax
        state["w"] = jnp.arange(jax.device_count()) * 2**40
        ''')
    """)
    with Kernel(tmp_path, JAX_PLATFORMS="") as other:
        other.run("""
import jax, jax.extend, jaxtrain_nb as jt
taken = []
jax.extend.backend.register_backend_factory("accelerator", lambda: taken.append(1), priority=500)
assert jt.submit(lambda: jax.random.key(7)).result().dtype.name == "key<fry>"
jt.attach("detached").pull("state")
""")
        assert other.value("(isinstance(state['w'], jax.Array), state['w'].tolist(), taken)") == (
            True,
            [0, 2**40, 2**41],
            [],
        )


def test_only_ranks_that_write_one_path_draw_a_warning(run, kernel):
    run("""
        %%jaxtrain --nodes 2
        import pathlib
        np.save("both.npy", 1)
        pathlib.Path(f"own-{jax.process_index()}.txt").write_text("x")
        open("/dev/null", "w").close(), open(".cache", "w").close(), open("both.npy", "rb").close()
    """)
    warnings = set(kernel.value("[e['message'] for e in _job.events() if e['kind'] == 'warning']"))
    assert [each.partition(",")[0] for each in warnings] == ["Two or more ranks wrote both.npy"]


def test_a_function_has_no_variables_to_pull():
    with pytest.raises(jt.JobFailed, match=r"ran a function.*job\.result\(\)"):
        jt.submit(int).pull()


def test_a_job_of_the_last_release_says_that_it_kept_nothing(empty_home):
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1", empty_home, dirs_exist_ok=True)
    assert jt.attach("stored").files() == {}
    with pytest.raises(jt.JobFailed, match="earlier jaxtrain-nb"):
        jt.attach("stored").pull()


LATE_RANK = """
import os, threading, time, jax

def arrive_late():
    from jaxtrain_nb.node.rank.execution import Execution
    if jax.process_index() == 1:
        while not os.path.exists("rank-0-waits"):
            time.sleep(0.01)
        return
    halted, halt = threading.Event(), Execution.halt
    Execution.halt = lambda *arguments: (halt(*arguments), halted.set())
    open("rank-0-waits", "w").close()
    halted.wait()

class Late:
    def __reduce__(self):
        return arrive_late, ()

late = Late()
"""


def test_a_rank_that_fails_after_the_order_to_stop_does_not_hold_up_the_end(kernel):
    """It has 100 seconds to keep its changes, and must not be given them all."""
    kernel.run(LATE_RANK)
    kernel.run("%%jaxtrain --nodes 2 --pull\nlate, 1 / 0", fails=True)
    times = kernel.value("[each['time'] for each in _job.events() if each['kind'] in ('failure', 'ended')]")
    assert max(times) - min(times) < 100
