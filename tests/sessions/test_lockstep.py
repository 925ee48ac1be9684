"""Sharded weights that are too large to hold a second time outlive an error on one rank."""

import pytest

SETUP = """
rank, pid = jax.process_index(), os.getpid()
w = jt.shard(np.zeros((3000, 3000), "float32"))
def advance(w):
    return w + 1 + 0 * w.sum()
plain, donating = jax.jit(advance), jax.jit(advance, donate_argnums=0)
class Model:
    def train(self):
        self.w = donating(self.w)
model = Model()
model.w = w + 0
float(plain(w).mean() + donating(w + 0).mean())
"""
STEPS = {
    "w = plain(w)": "w",
    "w = donating(w)": "w",
    "w = donating(w); float(w.mean())": "w",
    "if i >= 0: w = donating(w)": "w",
    "model.train()": "model.w",
}


@pytest.fixture
def ready(ranks):
    ranks(SETUP)
    return ranks


@pytest.mark.parametrize(("step", "weights"), STEPS.items())
def test_no_rank_starts_the_step_after_an_error(ready, step, weights):
    loop = f"""
for i in range(9):
    {step}
    if i == 2 and rank == 1:
        time.sleep(0.3)
        raise ValueError("planted")"""
    assert "Warning" not in ready(loop, fails=True).text
    assert ready.value(f"i, float({weights}.mean()), os.getpid() == pid") == (2, 3, True)


def test_an_interrupt_keeps_them_while_one_rank_is_busy_elsewhere(ready):
    loop = """
for i in range(9):
    w = donating(w)
    if i == 2 and rank == 1:
        print("aside")
        time.sleep(1000)"""
    ready.interrupt(loop, once="aside")
    assert ready.value("float(w.mean()), os.getpid() == pid") == (3, True)


def test_an_interrupt_stops_them_after_the_same_step(ready):
    loop = "done = 0\nwhile True:\n    w = donating(w)\n    done += 1\n    print('stepped')"
    ready.interrupt(loop, once="stepped")
    assert ready.value("float(w.mean()) == done, os.getpid() == pid") == (True, True)


def test_ranks_that_count_differently_wait_in_vain_only_once(kernel, ready):
    loop = """
from unittest import mock
from jaxtrain_nb.node.session.worker import lockstep
waits, wait = [], lockstep.Lockstep._wait
def counted(self):
    waits.append(wait(self))
    return waits[-1]
with mock.patch.object(lockstep, "_PATIENCE", 3), mock.patch.object(lockstep.Lockstep, "_wait", counted):
    for i in range(20):
        for _ in range(1 + rank):
            seen = model.w.shape
        w = donating(w)
        float(w.mean())
waits.count(False)"""
    ready(loop)
    assert [kernel.value(f"_job.result({rank})") for rank in (0, 1)] == [0, 1]
    assert ready.value("float(w.mean())") == 20


def test_a_profile_says_that_the_rank_waits(kernel, ready):
    loop = "for i in range(10**6):\n    w = donating(w)\n    print('stepped')\n    time.sleep(4 * rank)"
    ready(loop, "--detach --out slow")
    try:
        kernel.run("while not list(slow.logs()): time.sleep(0.05)")
        assert kernel.value("slow.profile(1).ranks[0]['waiting']") > 0.5
    finally:
        kernel.run("slow.cancel()")
