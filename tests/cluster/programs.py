"""What the jobs in these tests run."""

import hashlib
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

import jaxtrain_nb as jt


def sum_of_ranks():
    from jax.experimental import multihost_utils

    return int(multihost_utils.process_allgather(np.int32(rank() + 1)).sum())


def rank():
    return int(os.environ["JAX_PROCESS_ID"])


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.05)


def sleep():
    print("asleep")
    time.sleep(3600)


def sleep_until(path):
    print("asleep")
    wait_for(path)
    return sum_of_ranks()


def eat_memory():
    return [np.ones(50_000_000, np.uint8) for _ in range(100)]


def kill_the_supervisor():
    print("the function runs")
    time.sleep(0.5)
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(3600)


def count_and_save():
    """Saves only when it is told to stop."""
    start, state = jt.restore({"count": np.zeros(())})
    for step in range(start + 1, 10**6):
        state = {"count": state["count"] + sum_of_ranks()}
        jt.save(step, state, every=10**7)
        if step == start + 1:
            print("counting")
        time.sleep(0.1)


def surroundings():
    import tinylib

    print("the token is", os.environ["HUB_KEY"])
    return {
        "answer": tinylib.ANSWER,
        "user": os.getuid(),
        "secret": os.environ["HUB_KEY"],
        "overridden": os.environ["REGION"],
        "home": os.access(Path.home(), os.W_OK),
        "hash": hash("word"),
    }


def needs_pandas():
    import pandas

    return pandas.__version__


def digest(array):
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def echo(array, size):
    """The digest of what came in and, from rank 0, `size` bytes that depend on it."""
    out = np.resize(array, size if rank() == 0 else 1)
    return {"in": digest(array), "out": out, "digest": digest(out)}


def chatter(folder):
    """Prints a numbered round of lines each time that the test makes a file, and floods in round 0."""
    for number in range(10**6):
        wait_for(f"{folder}/{number}")
        order = Path(folder, str(number)).read_text()
        if order == "end":
            return number
        for line in range(int(order)):
            print(f"round {number} line {line} " + "x" * 1000)
    return None


def import_tinylib():
    import tinylib

    return tinylib.ANSWER


def one_slow_step(gate):
    """Returns the step that it resumed from. It saves only when it is told to stop."""
    start, state = jt.restore({"count": np.zeros(())})
    print("from step", start)
    for step in range(1, 1 if start else 100):
        print("in the slow step")
        wait_for(gate)
        jt.save(step, state, every=10**7)
        time.sleep(0.1)
    return start


def speak():
    print("from a cell")
    return rank()


def flood(lines):
    for line in range(lines):
        print(line, "x" * 1000)
    return lines


def speak_and_fail():
    print('said "é"', end="", flush=True)
    print(" in two parts")
    print("50%\r100%")
    raise ValueError("no good")


def patched():
    return os.getuid(), os.environ["PATCHED"]


def begin_counting():
    import jax

    mine = np.random.default_rng(rank()).bytes(6_000_000)
    held = vars(sys.modules["__main__"])  # The session's variables
    held.update(x=jt.shard(np.arange(8.0)), total=jax.jit(lambda v: v.sum()), mine=mine, sums=[])
    Path("notes.txt").write_text(f"of rank {rank()}")
    print("from a cell")


def go_on_counting():
    held = vars(sys.modules["__main__"])
    while True:
        held["sums"].append(float(held["total"](held["x"])))
        if len(held["sums"]) % 10 == 3:
            print("counting")
        time.sleep(0.05)


def what_was_kept():
    held = vars(sys.modules["__main__"])
    mine = held["mine"] == np.random.default_rng(rank()).bytes(6_000_000)
    return float(held["total"](held["x"])), mine, Path("notes.txt").read_text(), held["sums"]


def save_and_echo(array, size):
    start, state = jt.restore({"count": np.zeros(())})
    jt.save(start + 1, {"count": state["count"] + 7})
    return echo(array, size)


def log_in(password):
    """The text below stands for code."""
    print("the key is", os.environ["HUB_TOKEN"])
    return "a line of code", password, os.environ["HUB_TOKEN"]
