"""Whether tuning the workers helps on each backend, also beside a process that keeps one core busy."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from .measuring import Row, new_kernel
from .ranks import in_job, source_of

_INSIDE = {"local": [], "kubernetes": ["tests/cluster/on-cluster.sh"], "ray": ["tests/ray/with-ray.sh"]}


@contextmanager
def _other_load() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True) as busy:
        try:
            yield
        finally:
            busy.kill()


def _samples(backend: str) -> dict[str, list[float]]:
    line = f"--nodes 2 --backend {backend}"
    if backend == "kubernetes":
        os.environ["KUBECONFIG"] = os.environ["JAXTRAIN_TEST_KUBECONFIG"]
        line += f" --image {os.environ['JAXTRAIN_TEST_IMAGE']}"
    elif backend == "ray":
        line += f" --address {os.environ['JAXTRAIN_TEST_RAY_ADDRESS']}"
    seen = {}
    with new_kernel() as kernel:
        for name, load in (("idle", nullcontext), ("busy", _other_load)):
            for tune in "01":
                with load():
                    rates = in_job(kernel, f"{line} --env JAXTRAIN_TUNE={tune}", source_of("short"))
                seen[name + tune] = rates["short"]
    return seen


def measure() -> Iterator[Row]:
    for backend, inside in _INSIDE.items():
        printed = subprocess.check_output([*inside, sys.executable, "-m", __name__, backend], text=True)
        seen = json.loads(next(line for line in printed.splitlines() if line.startswith("{")))
        for load in ("idle", "busy"):
            yield Row(
                f"{backend}, {load}", seen[f"{load}1"], "steps/s", seen[f"{load}0"], "untuned", at_least=1
            )


if __name__ == "__main__":
    print(json.dumps(_samples(sys.argv[1])))
