"""The wait after Shift-Enter, on the local backend."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tests.kernel import Kernel

from .bare import SUM, floor_seconds
from .measuring import ROUNDS, Row, cell_seconds, new_kernel, seconds_after_mark

RAISE = "raise ValueError('on purpose')"
KILL = "os.kill(os.getpid(), 9)"


def edited(edit: int, more: str = "") -> str:
    return f"%%jaxtrain --nodes 2{SUM}{more}\ntotal + {edit}"


def failing(how: str, folder: Path) -> str:
    """Rank 1 fails while rank 0 waits for it in a collective."""
    mark = str(folder / "mark")
    return f"{SUM}import os\nif jax.process_index():\n    open({mark!r}, 'w').close()\n    {how}{SUM}"


def _memory(kernel: Kernel, field: str) -> float:
    status = Path(f"/proc/{kernel.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def measure() -> Iterator[Row]:
    seen: dict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        seen["floor"].append(floor_seconds())
        with new_kernel(load=False) as kernel:
            seen["load"].append(cell_seconds(kernel, "%load_ext jaxtrain_nb"))
            assert kernel.value("{'jax', 'kubernetes', 'ray'}.isdisjoint(__import__('sys').modules)")
            seen["first"].append(cell_seconds(kernel, edited(0), pause=0))
            seen["rerun"] += [cell_seconds(kernel, edited(edit)) for edit in (1, 2, 3)]
            assert kernel.value("_job.result()") == 6
            for name, how in (("raises", RAISE), ("killed", KILL)):
                cell = f"%%jaxtrain --nodes 2{failing(how, kernel.folder)}"
                seen[name].append(seconds_after_mark(kernel, cell))
            seen["lines"].append(cell_seconds(kernel, edited(4, "for n in range(100_000): print('line', n)")))
            assert kernel.value("sum('line' in line for line in _job.logs())") == 200_000

            kernel.run("import numpy\nbig = numpy.random.default_rng(0).random(25_000_000)")
            before = _memory(kernel, "VmRSS")
            with_array = cell_seconds(kernel, edited(5, "assert big[-1] < 1"))
            seen["array"].append(with_array - seen["rerun"][-1])
            seen["peak"].append(_memory(kernel, "VmHWM") - before)
            kernel.run("big = numpy.ones(125_000_000)")
            seen["again"] += [cell_seconds(kernel, edited(n, "assert big[-1] == 1")) for n in (6, 7)][1:]
        with new_kernel() as kernel:
            seen["typed"].append(cell_seconds(kernel, edited(0), pause=4))

    floor = seen["floor"]
    yield Row("Floor: two bare processes, one sum", floor)
    yield Row("%load_ext", seen["load"], reference=floor, at_most=0.1)
    yield Row("First job, at once", seen["first"], reference=floor, at_most=1.3)
    yield Row("First job, four seconds after %load_ext", seen["typed"], reference=floor, at_most=0.3)
    yield Row("Rerun after an edit", seen["rerun"], reference=floor, at_most=0.1)
    yield Row("... that reads 1 GB which it sent before", seen["again"], reference=floor, at_most=0.1)
    yield Row("Rank 1 raises, to the cell's end", seen["raises"], reference=floor, at_most=0.25)
    yield Row("Rank 1 is killed, to the cell's end", seen["killed"], reference=floor, at_most=0.25)
    yield Row("200,000 log lines, all kept", seen["lines"], reference=floor, at_most=1.5)
    yield Row("A captured 200 MB array adds", seen["array"], reference=floor, at_most=0.5)
    yield Row("... and to the kernel's peak memory", seen["peak"], "MB", [200], "the array", at_most=1)
