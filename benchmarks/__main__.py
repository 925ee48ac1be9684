"""Runs the named parts of the benchmark, or all of them, and prints a table for each."""

import os
import platform
import sys
import tempfile
from importlib import import_module, metadata

from jaxtrain_nb.protocol.wording import table

PARTS = (
    "edit_loop",
    "sessions",
    "holdings",
    "ipyparallel_peer",
    "beside_ray",
    "on_kubernetes",
    "on_hosts",
    "packages",
    "calls",
    "training",
    "checkpoints",
    "ranks",
    "large_models",
    "tuning",
    "sweeps",
    "growth",
    "views",
)


def main(parts: list[str]) -> None:
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"There is no part {unknown.pop()}. The parts are {', '.join(PARTS)}.")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, jax {metadata.version('jax')}")
    for name in [name for name in os.environ if name.startswith("JAXTRAIN_") and "_TEST_" not in name]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as home:
        os.environ["JAXTRAIN_HOME"] = home
        for part in parts or PARTS:
            rows = [row.cells() for row in import_module(f"benchmarks.{part}").measure()]
            print("\n" + table([[part.upper(), "MEDIAN", "RANGE", "RATIO", "TARGET", ""], *rows]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
