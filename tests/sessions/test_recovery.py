"""An error or an interrupt must not cost the variables, and never leaves the collectives out of step."""

import os
import random
import signal

import psutil
import pytest

from ..waiting import wait_until

SETUP = """
x = jt.shard(np.arange(8.0))
total = jax.jit(lambda v: v.sum())
# Enough work that JAX runs it behind Python's back.
slow = jax.jit(lambda v: v.sum() + 0 * jnp.sin(jnp.ones((200, 200)) * v.sum() @ jnp.eye(200)).sum())
rank = jax.process_index()
def fail_on(which):
    if rank == which:
        raise ValueError("planted")
float(total(x) + slow(x))
"""
MODEL = """
from flax import nnx
import optax
class Net(nnx.Module):
    def __init__(self):
        self.layer = nnx.Linear(64, 64, rngs=nnx.Rngs(0))
def build():
    model = Net()
    return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
@nnx.jit(donate_argnums=(0, 1))
def train(model, optimizer, batch):
    optimizer.update(model, nnx.grad(lambda m: (m.layer(batch) ** 2).mean())(model))
rows = np.arange(64 * 64, dtype='float32').reshape(64, 64) / 4000
"""


@pytest.fixture
def ready(ranks):
    ranks(SETUP)
    return ranks


def pids(kernel, ranks):
    ranks("os.getpid()")
    return kernel.value("[_job.result(0), _job.result(1)]")


@pytest.mark.parametrize("cell", ["1 / 0", "fail_on(1)\nafter = float(total(x))", "fail_on(0)\nafter = 1"])
def test_an_error_that_leaves_nobody_waiting_keeps_the_workers(kernel, ready, cell):
    before = pids(kernel, ready)
    ready(cell, fails=True)
    assert ready.value("'after' in dir(), float(total(x))") == (False, 28)
    assert pids(kernel, ready) == before


def test_a_peer_that_ran_ahead_is_taken_back(kernel, ready):
    ready("sums, acc = [], total(x)")
    loop = "for i in range(20):\n    if i == 4: fail_on(1)\n    acc = acc + slow(x)\n    sums.append(acc)"
    assert "Warning" not in ready(loop, fails=True).text
    assert ready.value("i, float(acc), [float(s) for s in sums], float(total(x))") == (
        4,
        140,
        [56, 84, 112, 140],
        28,
    )


def test_a_sum_that_one_rank_dropped_never_pairs_with_the_next(ready):
    error = ready("if rank == 0:\n    slow(x * 50);", fails=True).error
    assert "Rank 0 launched a computation that needs the other ranks" in error
    assert ready.value("float(slow(x))") == 28


def test_what_cannot_be_kept_is_named_and_no_older_value_stands_in(kernel, ready):
    kernel.run("numbers = [1]")
    ready("numbers = (n for n in numbers); shared = twin = {'x': x}; key = jax.random.key(3)")
    ready("os.environ['A'] = 'b'")
    ready("mesh = jt.mesh(rows=-1); place = jax.NamedSharding(mesh, jax.P('rows')); mine = [rank]")
    ready("jax.set_mesh(jax.sharding.Mesh(mesh.devices, 'data'));")
    assert "`numbers` (generator) cannot be saved" in ready("fail_on(1) or float(total(x))", fails=True).text
    assert "It was lost when the session got new processes" in ready("numbers", fails=True).error
    assert ready.value(
        "shared is twin, shared['x'] is x, mine == [jax.process_index()], os.environ['A']"
    ) == (
        *(True, True, True),
        "b",
    )
    assert ready.value("jax.random.key_data(key).tolist(), float(jax.device_put(x, place).sum())") == (
        [0, 3],
        28,
    )
    assert ready.value("jax.sharding.get_abstract_mesh().axis_names") == ("data",)
    ready("jax.set_mesh(None); mesh = jt.mesh()")


def test_a_model_whose_weights_were_donated_is_taken_from_the_rank_that_failed(kernel, ready):
    kernel.run(f"{MODEL}model, optimizer = build()")
    ready(
        "for i in range(9):\n    if i == 3: fail_on(1)\n    train(model, optimizer, jt.shard(rows))",
        fails=True,
    )
    ready("train(model, optimizer, jt.shard(rows))")
    kernel.run("expected, theirs = build()\nfor _ in range(4): train(expected, theirs, rows)")
    kernel.run("handle.pull('model', 'optimizer')")
    kernel.run("np.testing.assert_allclose(model.layer.kernel[...], expected.layer.kernel[...], atol=1e-4)")
    assert kernel.value("int(optimizer.step[...])") == 4


@pytest.mark.parametrize("failing", [0, 1])
def test_a_pull_leaves_the_failed_frame_though_a_rank_is_stuck(kernel, ready, failing):
    kernel.run(f"{MODEL}model, optimizer = build()\nlog = []\nexpected, theirs = build()")
    cell = f"""
def loop():
    for step in range(9):
        if step == 3: fail_on({failing})
        train(model, optimizer, jt.shard(rows))
log.append('first')
parts = {{'x': x + 1, 'model': model}}
loop()"""
    same = "np.testing.assert_allclose(model.layer.kernel[...], expected.layer.kernel[...], atol=1e-4)"
    ready(cell, "--pull", fails=True)
    kernel.run(f"for _ in range(3): train(expected, theirs, rows)\n{same}")
    assert kernel.value("(int(optimizer.step[...]), log, parts['model'] is model)") == (3, ["first"], True)
    assert kernel.value("parts['x'].tolist()") == list(range(1, 9))
    assert kernel.value("'model' in str(handle.variables())")
    assert "42\n" in kernel.run("%jaxtrain debug", typing=["up", "p step * 14", "q"]).text

    kernel.run("log.append('second')")
    shown = ready("train(model, optimizer, jt.shard(rows))\nlog.append('third')", "--pull")
    kernel.run(f"train(expected, theirs, rows)\n{same}")
    assert "Warning" not in shown.text
    assert kernel.value("(int(optimizer.step[...]), log)") == (4, ["first", "second", "third"])


def test_a_pull_works_after_a_stuck_worker_has_died(kernel, ready):
    stuck = pids(kernel, ready)[0]
    ready("kept = [1, 2]\nfail_on(1) or float(total(x))", fails=True)
    os.kill(stuck, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(stuck))
    kernel.run("handle.pull('kept')")
    assert kernel.value("kept") == [1, 2]


@pytest.mark.parametrize(
    "rest",
    ["time.sleep(600)", "time.sleep(600) if rank else float(total(x))", "if rank:\n    float(total(x))"],
)
def test_an_interrupt_ends_any_wait(ready, rest):
    assert (
        "keeps its variables"
        in ready.interrupt(f"got = 7\nprint('waiting')\n{rest}", once="1] waiting").error
    )
    assert ready.value("got, float(total(x))") == (7, 28)


def test_an_interrupt_in_a_function_stops_all_ranks_after_one_step(kernel, ready):
    before = pids(kernel, ready)
    cell = """
seen = []
def loop():
    while True:
        time.sleep(0.05 * rank)
        seen.append(slow(x))
        print("step", len(seen))
loop()"""
    ready.interrupt(cell, once="1] step 3")
    assert ready.value("len(seen), float(sum(seen)) / len(seen)")[1] == 28
    assert pids(kernel, ready) == before


def test_a_timeout_fails_the_cell_alone(ready):
    assert "past the --timeout of 0.5 s" in ready("while True: pass", "--timeout 0.5s", fails=True).error
    assert ready.value("float(total(x))") == 28


def test_random_cells_give_one_processs_values(kernel, ready):
    """The reference is the same text in the kernel, where every planted error is raised."""
    chance = random.Random(15)
    start = "a, b, c, log = 1.0, total(x), jt.shard(np.arange(4.0)), []"
    state = "[float(a), float(b), float(total(c)), len(log), float(sum(log))]"
    ready(start)
    kernel.run("one = dict(globals())")
    here = "exec({!r}, one)".format
    kernel.run(here(f"{SETUP}def fail_on(which):\n    raise ValueError\n{start}"))

    def statement():
        k = chance.randint(1, 9)
        return chance.choice(
            [
                f"a = (a + float(total(x))) % 97 + {k}",
                f"b = (b + slow(c)) % 89 + {k}",
                f"c = (c + {k}) % 13",
                "log.append(total(c))",
            ]
        )

    for number in range(200):
        body = [statement() for _ in range(chance.randint(1, 3))]
        kind = chance.choices(["plain", "notebook", "raise", "loop", "interrupt"], [60, 12, 18, 6, 4])[0]
        if kind == "notebook":
            kernel.run(f"a = one['a'] = {number}.0")
        elif kind == "interrupt":
            loop = "".join(f"\n    {line}" for line in body)
            ready.interrupt(
                f"n = 0\nwhile True:{loop}\n    n += 1\n    if n == 2: print('going')", "1] going"
            )
            kernel.run(here(f"for _ in range({ready.value('n')}):{loop}"))
        else:
            if kind != "plain":
                failing = f"fail_on({chance.randrange(2)})"
                body.insert(
                    chance.randint(0, len(body)), failing if kind == "raise" else f"if i == 2: {failing}"
                )
            cell = "\n    ".join(["for i in range(5):", *body]) if kind == "loop" else "\n".join(body)
            ready(cell, fails=kind != "plain")
            kernel.run(here(cell), fails=kind != "plain")
        if kind != "plain" or number % 10 == 9:
            assert ready.value(state) == kernel.value(f"eval({state!r}, one)"), (number, kind, body)


def test_the_values_that_are_held_for_going_back_are_bounded(ready):
    loop = """
import weakref
state, made = {}, []
for step in range(40):
    state = {"w": np.ones(1_000_000)}
    made.append(weakref.ref(state["w"]))
alive = sum(each() is not None for each in made)"""
    ready(loop)
    assert ready.value("alive") <= 10
