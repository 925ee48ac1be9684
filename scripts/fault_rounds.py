"""Run many rounds of the fault test: `python scripts/fault_rounds.py 50`."""

import argparse
import os
import sys
import tempfile
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.training import faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("rounds must be at least 1")
    passed = []
    with tempfile.TemporaryDirectory() as home:
        os.environ["JAXTRAIN_HOME"] = home
        expected = faults.undisturbed()
        for seed in range(options.first_seed, options.first_seed + options.rounds):
            try:
                passed.append(faults.run_round(seed, expected))
                print(f"seed {seed}: {passed[-1]}", flush=True)
            except Exception:
                print(f"seed {seed}: FAILED\n{traceback.format_exc()}", flush=True)
    cut = sum(outcome.cut_a_save for outcome in passed)
    print(f"{len(passed)} of {options.rounds} rounds matched bit for bit; {cut} of those cut a save short.")
    return int(len(passed) < options.rounds)


if __name__ == "__main__":
    sys.exit(main())
