"""The same sum on two ipyparallel engines. Its rerun keeps the old processes and their modules."""

from collections import defaultdict
from collections.abc import Iterator

from .bare import CONNECT, SUM, floor_seconds, free_port
from .measuring import Row, cell_seconds, new_kernel

START = """
import ipyparallel
cluster = ipyparallel.Cluster(n=2, profile_dir=".", log_level=40)
engines = cluster.start_and_connect_sync()[:]
engines.block = True
engines.scatter("rank", [0, 1], flatten=True)
engines.execute("import sys; sys.argv = ['', str(rank), '{port}']")
engines.execute({source!r})
"""


def measure() -> Iterator[Row]:
    seen: dict[str, list[float]] = defaultdict(list)
    for _ in range(3):
        seen["floor"].append(floor_seconds())
        with new_kernel(load=False) as kernel:
            seen["first"].append(cell_seconds(kernel, START.format(port=free_port(), source=CONNECT + SUM)))
            seen["rerun"] += [cell_seconds(kernel, f"engines.execute({f'{SUM}{n}'!r})") for n in range(3)]
            kernel.run("cluster.stop_cluster_sync()")
    yield Row("ipyparallel: first job", seen["first"], reference=seen["floor"])
    yield Row("ipyparallel: rerun, in the old processes", seen["rerun"], reference=seen["floor"])
