"""The edit loop on plain Ray Train, in turns with ours and the floor. Ray's own start is not timed."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tests.kernel import Kernel

from . import ray_peer
from .bare import floor_seconds
from .edit_loop import edited
from .measuring import Row, cell_seconds, new_kernel, seconds_after_mark


def _session_cells(kernel: Kernel) -> list[float]:
    """The same edits in a session on Ray. Its first cell, which starts the ranks, is not timed."""
    line = f"%%jaxtrain --session bench --backend ray --address {os.environ['JAXTRAIN_TEST_RAY_ADDRESS']}"
    cells = [edited(edit).replace("%%jaxtrain", line) for edit in range(4)]
    kernel.run(cells[0])
    seconds = [cell_seconds(kernel, cell, pause=3) for cell in cells[1:]]
    kernel.run("jt.session('bench').close()")
    return seconds


def _samples() -> dict[str, list[float]]:
    seen: dict[str, list[float]] = defaultdict(list)
    for _ in range(3):
        seen["floor"].append(floor_seconds())
        with new_kernel() as ours, new_kernel(load=False) as theirs:
            ours.run(edited(0))
            seen["first"].append(cell_seconds(theirs, ray_peer.SETUP + ray_peer.FIRST_JOB))
            for edit in (1, 2):
                seen["rerun"].append(cell_seconds(theirs, ray_peer.RERUN))
                seen["ours"].append(cell_seconds(ours, edited(edit), pause=3))
            seen["session"] += _session_cells(ours)
            mark = f"open({str(Path(theirs.folder, 'mark'))!r}, 'w').close(); "
            for name, cell in (("raises", ray_peer.RANK_1_RAISES), ("killed", ray_peer.RANK_1_KILLED)):
                marked = cell.replace("== 1:\n        ", f"== 1:\n        {mark}")
                seen[name].append(seconds_after_mark(theirs, marked))
            theirs.run("ray.shutdown()")
    return seen


def measure() -> Iterator[Row]:
    command = ["tests/ray/with-ray.sh", sys.executable, "-m", __name__]
    seen = json.loads(subprocess.check_output(command).splitlines()[-1])
    yield Row("Ray: first job", seen["first"], reference=seen["floor"])
    yield Row("Ray: rerun after an edit", seen["rerun"], reference=seen["floor"])
    yield Row("... against our rerun", seen["rerun"], "s", seen["ours"], "ours", at_least=20)
    yield Row("A session's cell on Ray", seen["session"], "s", seen["rerun"], "Ray's rerun", at_most=0.1)
    yield Row("Ray: rank 1 raises, to the cell's end", seen["raises"], reference=seen["floor"])
    yield Row("Ray: rank 1 is killed, to the cell's end", seen["killed"], reference=seen["floor"])


if __name__ == "__main__":
    print(json.dumps(_samples()))
