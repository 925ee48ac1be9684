"""Timing cells in a real kernel, and the rows that are printed."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.kernel import Kernel, LabKernel

ROUNDS = 7


@dataclass(frozen=True)
class Row:
    """One measure: its median, its ratio to the reference's median, and the bound on that ratio."""

    name: str
    samples: Sequence[float]
    unit: str = "s"
    reference: Sequence[float] = ()
    reference_name: str = "floor"
    at_most: float | None = None
    at_least: float | None = None

    def cells(self) -> list[str]:
        median = statistics.median(self.samples)
        judged = median / statistics.median(self.reference) if self.reference else median
        target = verdict = ""
        if self.at_most is not None:
            target, verdict = f"<= {self.at_most:g}", "met" if judged <= self.at_most else "MISSED"
        if self.at_least is not None:
            target, verdict = f">= {self.at_least:g}", "met" if judged >= self.at_least else "MISSED"
        spread = f"{min(self.samples):.3g} to {max(self.samples):.3g}" if len(self.samples) > 1 else ""
        ratio = f"{judged:.3g} x {self.reference_name}" if self.reference else ""
        return [self.name, f"{median:.3g} {self.unit}", spread, ratio, target, verdict]


@contextmanager
def new_kernel(load: bool = True) -> Iterator[Kernel]:
    """A kernel in an empty folder, which does all its work for a live dashboard."""
    with tempfile.TemporaryDirectory() as folder, LabKernel(Path(folder)) as kernel:
        kernel.run("%load_ext jaxtrain_nb\nimport jaxtrain_nb as jt" if load else "pass")
        yield kernel


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def cell_seconds(kernel: Kernel, source: str, pause: float = 0.5) -> float:
    """From sending the cell until the kernel is idle, after a pause such as an edit takes."""
    time.sleep(pause)
    return timed(lambda: kernel.run(source))


def seconds_after_mark(kernel: Kernel, source: str) -> float:
    """From when a rank touched the file `mark` until its failing cell has ended."""
    mark = Path(kernel.folder, "mark")
    mark.unlink(missing_ok=True)
    kernel.run(source, fails=True)
    return time.time() - mark.stat().st_mtime
