"""What the tests run on the hosts."""

import importlib.util
import itertools
import os
import socket
import subprocess
import time
from pathlib import Path

import numpy as np

import jaxtrain_nb as jt


def nothing():
    pass


def surroundings(*names):
    import jax

    return {
        "host": socket.gethostname(),
        "has_the_package": importlib.util.find_spec("jaxtrain_nb.client") is not None,
        "visible": jax.config.values["jax_cuda_visible_devices"],
        "world": (jax.process_index(), jax.process_count()),
        **{name: os.environ.get(name) for name in names},
    }


def counts_until(mark):
    """With a child that has left our process group."""
    subprocess.Popen(["sleep", "98765"], start_new_session=True)
    number = 0
    while not Path(mark).exists():
        print("line", number := number + 1)
        time.sleep(0.01)
    return number


def trains_until_resumed():
    """It saves only when it is told to stop."""
    start, state = jt.restore({"count": np.zeros(())})
    for step in itertools.count(start + 1):
        state = {"count": state["count"] + 1}
        jt.save(step, state, every=10**9)
        if step == 3:
            print("training")
        if start and step > 3:
            break
        time.sleep(0.02)
    return start, step, float(state["count"])


def uses_tinylib():
    import tinylib

    return tinylib.ANSWER


def hoards():
    hoard = np.ones(100_000_000)
    time.sleep(600)
    return hoard[0]
