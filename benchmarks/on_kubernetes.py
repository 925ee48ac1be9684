"""The figures of `pods`, which runs inside the test cluster."""

import json
import subprocess
import sys
from collections.abc import Iterator

from .measuring import Row


def measure() -> Iterator[Row]:
    command = ["tests/cluster/on-cluster.sh", sys.executable, "-m", "benchmarks.pods", "5"]
    printed = subprocess.check_output(command, text=True).splitlines()
    seen = json.loads(next(line for line in printed if line.startswith("{")))
    by_hand = seen["hand_written"]
    yield Row("A hand-written Indexed Job", by_hand)
    yield Row("Importing the client, not counted in that", seen["client_import"])
    yield Row("First job, in a new kernel", seen["first"], "s", by_hand, "that Job", at_most=1.3)
    yield Row("Warm rerun", seen["warm_rerun"], "s", by_hand, "that Job", at_most=0.15)
    yield Row("A session's cell", seen["session_cell"], "s", by_hand, "that Job", at_most=0.03)
