"""The floor: two bare Python processes, connected by JAX alone."""

import os
import socket
import subprocess
import sys

from .measuring import timed

# Rank 1 polls the port as we do; JAX's own retry would make the floor a second slower.
CONNECT = """
import socket, sys, time
import jax
rank, port = map(int, sys.argv[1:3])
while rank and socket.socket().connect_ex(("127.0.0.1", port)):
    time.sleep(0.003)
address = f"127.0.0.1:{port}"
jax.distributed.initialize(
    address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)
"""
SUM = """
import jax, numpy as np
from jax.experimental import multihost_utils
total = int(multihost_utils.process_allgather(np.int32(jax.process_index() + 1)).sum())
assert total == 3
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def run_pair(source: str, before: str = "") -> str:
    """Run the source on both ranks, and return the last line that rank 0 printed.

    `before` runs ahead of the import of JAX.
    """
    port = str(free_port())
    return _run([[before + CONNECT + source, rank, port] for rank in "01"], {})


def run_alone(source: str, devices: int = 1) -> str:
    """The same for one process, which connects to nothing."""
    return _run([[source]], {"JAX_NUM_CPU_DEVICES": str(devices)})


def _run(commands: list[list[str]], variables: dict[str, str]) -> str:
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", **variables}
    ranks = [
        subprocess.Popen([sys.executable, "-c", *command], env=environment, stdout=subprocess.PIPE, text=True)
        for command in commands
    ]
    printed = [rank.communicate()[0] for rank in ranks]
    assert not any(rank.returncode for rank in ranks), "a bare process failed"
    return printed[0].strip().rpartition("\n")[2]


def floor_seconds() -> float:
    return timed(lambda: run_pair(SUM))
