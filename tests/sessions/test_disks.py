"""A session on a disk that is full, and on devices whose memory is not the host's."""

import os
import signal
import time

import numpy as np
import pytest

import jaxtrain_nb as jt

from ..small_disk import run_on_a_small_disk
from ..waiting import wait_until

UNEVEN = """
float(x.sum())
def fail():
    if jax.process_index() == 1:
        time.sleep(0.5)  # Until rank 0 waits in the sum.
        raise ValueError("planted")
    return float(x.sum())
fail()
"""


def build():
    globals()["weights"] = jt.shard(np.random.default_rng(0).random(12_000_000, "float32"))
    return total()


def total():
    return float(globals()["weights"].sum())


def train(wait):
    for step in range(1, 4):
        jt.save(step, globals()["weights"], wait=wait)
        total()


def fail_unevenly():
    import jax

    if jax.process_index() == 1:
        time.sleep(0.5)
        raise ValueError("planted")
    total()


def on_a_small_disk():
    """Runs in namespaces of its own, where JAXTRAIN_HOME has room for half of the weights."""
    session = jt.session("cramped", nodes=2, keep_warm="2s")
    before = session.submit(build).result()
    for wait in (True, False):
        with pytest.raises(jt.JobFailed, match=r"checkpoint of step 1 could not be written.*No space left"):
            session.submit(train, (wait,)).wait(100)
        assert session.submit(total).result() == before
    assert (
        session.submit(lambda: jt.save(1, np.ones(3), wait=True) or jt.restore(np.zeros(3))[0]).result() == 1
    )

    with pytest.raises(jt.JobFailed, match="planted"):
        session.submit(fail_unevenly).wait(100)
    assert session.submit(total).result() == before

    now = time.time()
    wait_until(lambda: any(e["kind"] == "warning" and e["time"] > now for e in jt.attach("cramped").events()))
    job = session.submit(total)
    assert job.result() == before
    assert "could not save its variables: its disk is full" in job.state().warnings[0]

    os.kill(jt.attach("cramped").state().ranks[0].pid, signal.SIGTERM)
    wait_until(lambda: session.status == "failed")
    with pytest.raises(jt.SubmitError, match=r"It could not pause\. Rank.* its disk is full"):
        session.submit(total)


def test_a_full_disk_costs_a_cell_and_a_pause_that_it_spoils_says_so(tmp_path):
    run_on_a_small_disk(on_a_small_disk, tmp_path, megabytes=24)


def test_a_rescue_holds_one_array_on_the_host_at_a_time_and_keeps_memory_kinds(ranks):
    ranks("""
import weakref
from jaxtrain_nb.shipping import arrays
x = jt.shard(np.arange(8.0))
model = [jt.shard(np.full(10_000, float(number))) for number in range(20)]
offloaded = jax.device_put(x, x.sharding.with_memory_kind("pinned_host"))
def count_copies(notes=f"held-{jax.process_index()}"):
    copies = []
    def copy(array):  # As on an accelerator.
        made = np.array(array)
        copies.append(weakref.ref(made))
        with open(notes, "a") as file:
            print(sum(each() is not None for each in copies), file=file)
        return made
    arrays.to_host = copy
count_copies()
""")
    ranks(UNEVEN, fails=True)
    assert ranks.value("offloaded.sharding.memory_kind, float(model[19].sum())") == ("pinned_host", 190_000)
    ranks("held = list(map(int, open(f'held-{jax.process_index()}')))")
    assert ranks.value("len(held) > 20, max(held) <= 2") == (True, True)


def test_a_device_that_is_stuck_ends_the_cell_with_a_message(kernel, ranks):
    ranks("""
from jaxtrain_nb.shipping import arrays
x = jt.shard(np.arange(8.0))
arrays._COPY_SECONDS, arrays.to_host = 1, lambda array: time.sleep(600)
""")
    assert "a device did not hand over a finished array" in ranks(UNEVEN, fails=True).error
