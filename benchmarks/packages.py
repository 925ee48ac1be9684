"""A job that needs Flax and Optax on SSH hosts that have only JAX, beside pip and a local index.

It runs on the test hosts. The index is a folder of wheels on their shared disk, downloaded beforehand.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from importlib import metadata

from tests import bare_python

from .measuring import Row, cell_seconds, new_kernel, timed

_WANTED = [f"{name}=={metadata.version(name)}" for name in ("flax", "optax", "jax", "jaxlib", "numpy")]
_CELL = """%%jaxtrain --backend ssh --hosts node1,node2 --ssh-config {config} --python {python}
import optax
from flax import nnx
float(nnx.Linear(2, 2, rngs=nnx.Rngs(0)).kernel[...].sum())
"""


def _on_both(command: str) -> None:
    ssh = ["ssh", "-F", os.environ["HOSTS_SSH_CONFIG"]]
    started = [
        subprocess.Popen([*ssh, node, command.replace("NODE", node)], stdout=subprocess.DEVNULL)
        for node in ("node1", "node2")
    ]
    assert not any(each.wait() for each in started), command


def _samples(rounds: int, wheels: str) -> dict[str, list[float]]:
    shared, seen = os.environ["HOSTS_SHARED"], defaultdict[str, list[float]](list)
    subprocess.run(["cp", "-r", wheels, f"{shared}/wheels"], check=True)
    bare = bare_python.make(f"{shared}/bare")

    def cell(python: str) -> float:
        with new_kernel() as kernel:
            return cell_seconds(kernel, _CELL.format(config=os.environ["HOSTS_SSH_CONFIG"], python=python))

    cell(os.environ["HOSTS_PYTHON"])
    for number in range(rounds):
        for node in ("node1", "node2"):
            bare_python.make(f"{shared}/{number}-{node}")
        pip = [os.environ["HOSTS_PYTHON"], "-m", "pip", "--python", f"{shared}/{number}-NODE/bin/python"]
        pip += ["install", "-q", "--no-index", "--find-links", f"{shared}/wheels", *_WANTED]
        seen["pip"].append(timed(lambda pip=pip: _on_both(shlex.join(pip))))  # type: ignore[misc]
        _on_both("rm -rf ~/.jaxtrain/cache/packages")
        subprocess.run(["rm", "-rf", f"{os.environ['JAXTRAIN_HOME']}/cache/copies"], check=True)
        seen["first"].append(cell(bare))
        seen["second"].append(cell(bare))
        seen["there"].append(cell(os.environ["HOSTS_PYTHON"]))
    return seen


def measure(rounds: int = 5) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=".") as wheels:
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", wheels, *_WANTED], check=True)
        command = ["tests/hosts/with-python.sh", sys.executable, "-m", __name__, str(rounds), wheels]
        seen = json.loads(subprocess.check_output(command).splitlines()[-1])
    yield Row("pip install on both hosts, and no job", seen["pip"])
    yield Row("First job, which copies them", seen["first"], "s", seen["pip"], "pip", at_most=1)
    yield Row("A job on hosts that have them", seen["there"])
    yield Row("Second job, with the copies", seen["second"], "s", seen["there"], "that", at_most=1.05)


if __name__ == "__main__":
    print(json.dumps(_samples(int(sys.argv[1]), sys.argv[2])))
