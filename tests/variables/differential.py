"""Runs many random notebooks, and prints each one that differs from plain Python."""

import argparse
import contextlib
import multiprocessing
import os
import random
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from ..kernel import Kernel
from .drivers import KernelDriver, difference
from .in_process import InProcess
from .notebooks import LIBRARIES, MODES, generate

# A kernel's history of cells and jobs grows, so each batch gets a new one.
MAX_BATCH = 125


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.variables.differential", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000, help="how many seeds")
    parser.add_argument("--seeds", type=int, nargs="+", help="only these seeds")
    parser.add_argument("--workers", type=int, default=2, help="how many kernels run at once")
    parser.add_argument("--nodes", type=int, help="by default 1 for an even seed, and 2 for an odd one")
    parser.add_argument("--mode", choices=MODES, help="by default the seed chooses")
    parser.add_argument("--libraries", nargs="*", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--in-process", action="store_true", help="no kernel and no job, and so much faster")
    parser.add_argument(
        "--mishaps", action="store_true", help="in process, lose deliveries and replace workers"
    )
    return parser.parse_args()


@contextlib.contextmanager
def private_folder():
    """A working folder, in a process that knows nothing of the user's jobs and settings."""
    for name in [name for name in os.environ if name.startswith("JAXTRAIN_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as top:
        for name in ("JAXTRAIN_HOME", "XDG_CONFIG_HOME", "IPYTHONDIR", "notebook"):
            Path(top, name).mkdir()
            if name.isupper():
                os.environ[name] = str(Path(top, name))
        yield Path(top, "notebook")


@contextlib.contextmanager
def new_driver(nodes, arguments):
    with private_folder() as folder:
        if arguments.in_process:
            warnings.simplefilter("ignore")
            with contextlib.closing(InProcess(folder)) as driver:
                yield driver
            return
        with Kernel(folder, JAXTRAIN_VIEW="text") as kernel:
            kernel.run("%load_ext jaxtrain_nb")
            with KernelDriver(kernel, nodes) as driver:
                yield driver


def run_batch(seeds, nodes, arguments):
    """Returns the seeds that differ."""
    differing = []
    with new_driver(nodes, arguments) as driver:
        for seed in seeds:
            notebook = generate(seed, arguments.mode, arguments.libraries)
            if arguments.mishaps:
                driver.mishaps = random.Random(seed)
            if found := difference(driver, notebook):
                differing.append(seed)
                print(f"=== Seed {seed}, {notebook.mode}, --nodes {nodes}\n{notebook}\n{found}\n", flush=True)
    print(f"Seeds {seeds[0]} to {seeds[-1]}, --nodes {nodes}: {len(differing)} differ.", flush=True)
    return differing


def batches(seeds, arguments):
    """Pairs of seeds and their number of nodes."""
    size = min(MAX_BATCH, -(-len(seeds) // arguments.workers))
    by_nodes = {}
    for seed in seeds:
        by_nodes.setdefault(1 if arguments.in_process else arguments.nodes or 1 + seed % 2, []).append(seed)
    for start in range(0, len(seeds), size):
        for nodes, theirs in by_nodes.items():
            if batch := theirs[start : start + size]:
                yield batch, nodes


def main():
    arguments = parse_arguments()
    seeds = arguments.seeds or range(arguments.first, arguments.first + arguments.count)
    began = time.monotonic()
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
        runs = [pool.submit(run_batch, *batch, arguments) for batch in batches(seeds, arguments)]
        differing = sorted(seed for run in runs for seed in run.result())
    print(f"{len(differing)} of {len(seeds)} notebooks differ, in {time.monotonic() - began:.0f} s.")
    if differing:
        sys.exit(f"To run them again: --seeds {' '.join(map(str, differing))}")


if __name__ == "__main__":
    main()
