"""A session's cell beside ipyparallel's, and what a long or an idle session costs."""

import time
from collections.abc import Iterator

import psutil

from tests.kernel import Kernel

from .bare import CONNECT, SUM, floor_seconds, free_port
from .edit_loop import RAISE, failing
from .ipyparallel_peer import START
from .measuring import ROUNDS, Row, cell_seconds, new_kernel, seconds_after_mark, timed

_LINE = "%%jaxtrain --session bench --nodes 2"
_CELLS, _IDLE_SECONDS = 1000, 20


def _processes(kernel: Kernel) -> list[psutil.Process]:
    """The workers, and then their supervisors."""
    workers = [psutil.Process(pid) for pid in kernel.value("[rank.pid for rank in _job.state().ranks]")]
    return [*workers, *filter(None, (each.parent() for each in workers))]


def _long(kernel: Kernel) -> Iterator[Row]:
    seconds, memory = [], []
    for number in range(1, _CELLS + 1):
        seconds.append(timed(lambda n=number: kernel.run(f"{_LINE}{SUM}total + {n}")))
        if number in (_CELLS // 10, _CELLS):
            everyone = [psutil.Process(kernel.pid), *_processes(kernel)]
            memory.append([each.memory_info().rss / 1e6 for each in everyone])
    yield Row("The last 100 of 1,000 cells", seconds[-100:], "s", seconds[:100], "the first 100", at_most=1.1)
    for name, part in (("kernel", slice(1)), ("ranks", slice(1, None))):
        first, last = ([sum(each[part])] for each in memory)
        yield Row(f"... the memory of the {name}", last, "MB", first, "at cell 100", at_most=1.1)


def _idle(kernel: Kernel) -> Row:
    processes = _processes(kernel)
    before = sum(sum(each.cpu_times()[:2]) for each in processes)
    time.sleep(_IDLE_SECONDS)
    used = sum(sum(each.cpu_times()[:2]) for each in processes) - before
    return Row("Idle, both ranks together", [100 * used / _IDLE_SECONDS], "% of a core", at_most=1)


def measure() -> Iterator[Row]:
    floor = [floor_seconds() for _ in range(3)]
    with new_kernel() as kernel, new_kernel(load=False) as peer:
        peer.run(START.format(port=free_port(), source=CONNECT + SUM))
        kernel.run(f"{_LINE}{SUM}")
        ours, theirs = [], []
        for number in range(3 * ROUNDS):
            ours.append(cell_seconds(kernel, f"{_LINE}{SUM}total + {number}", pause=0.2))
            theirs.append(cell_seconds(peer, f"engines.execute({f'{SUM}{number}'!r})", pause=0.2))
        peer.run("cluster.stop_cluster_sync()")
        yield Row("ipyparallel's cell", theirs, reference=floor)
        yield Row("A session's cell, with its view", ours, "s", theirs, "ipyparallel", at_most=1)
        kernel.run("%jaxtrain on --session bench")
        plain = [cell_seconds(kernel, f"{SUM}total + {number}", pause=0.2) for number in range(3 * ROUNDS)]
        kernel.run("%jaxtrain off")
        yield Row("... under %jaxtrain on", plain, "s", theirs, "ipyparallel")
        yield from _long(kernel)
        yield _idle(kernel)
        # Within one statement, so that rank 0 does get into its collective.
        stuck = "if True:" + failing(RAISE, kernel.folder).replace("\n", "\n    ")
        failures, recoveries = [], []
        for _ in range(3):
            failures.append(seconds_after_mark(kernel, f"{_LINE}\n{stuck}"))
            recoveries.append(cell_seconds(kernel, f"{_LINE}{SUM}"))
        yield Row("Rank 1 raises in a collective, to the cell's end", failures, at_most=1.5)
        yield Row("... and the next cell, on new workers", recoveries, reference=floor)
        kernel.run("jt.session('bench').close()")
