"""Run many rounds of the fault test: `python scripts/fault_rounds.py 50`.

It runs in namespaces of its own, where it can fill a disk and see every process that a job leaves behind.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests import fault_kinds
from tests.training import faults
from tests.waiting import is_running, wait_until


def processes() -> set[int]:
    return set(filter(is_running, psutil.pids()))


def rounds(seeds: range) -> int:
    outcomes: Counter[tuple[str, bool]] = Counter()
    expected = faults.undisturbed()
    wait_until(lambda: len(processes()) == 2)  # This one, and the warm parent.
    for seed in seeds:
        try:
            outcome = fault_kinds.local_round(seed, expected)
            wait_until(lambda: len(processes()) == 2, 30)
            outcomes[outcome] += 1
            print(f"seed {seed}: {outcome}", flush=True)
        except Exception:
            print(f"seed {seed}: FAILED\n{traceback.format_exc()}", flush=True)
    for (kind, recovered), count in sorted(outcomes.items()):
        print(f"{kind}: {count} {'matched bit for bit' if recovered else 'failed with the true cause'}")
    print(f"{outcomes.total()} of {len(seeds)} rounds ended well.")
    return int(outcomes.total() < len(seeds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("rounds must be at least 1")
    if options.inside and os.getpid() == 1:
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", os.environ["JAXTRAIN_HOME"]], check=True
        )
        return rounds(range(options.first_seed, options.first_seed + options.rounds))
    namespaces = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    with tempfile.TemporaryDirectory() as home:
        return subprocess.call(
            [*namespaces, sys.executable, *sys.argv, "--inside"], env={**os.environ, "JAXTRAIN_HOME": home}
        )


if __name__ == "__main__":
    sys.exit(main())
