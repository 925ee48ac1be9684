"""What a session's cell costs for the variables that the session holds."""

from collections.abc import Iterator

from tests.kernel import Kernel

from .measuring import ROUNDS, Row, cell_seconds, new_kernel

_LINE = "%%jaxtrain --session bench --nodes 2"
_ARRAY_BYTES, _OBJECTS = 10**9, 10**6
_BUILD = """
import pickle, time, types
import numpy as np
arrays = [np.random.default_rng(seed).random({elements}) for seed in range(10)]
records = [types.SimpleNamespace(number=number, label=str(number)) for number in range({objects})]
"""
_TOUCH = "records[0].number += 1\nfloat(arrays[0][0])"
_PICKLE = """
began = time.perf_counter()
pickle.dumps((arrays, records), protocol=5)
seconds = time.perf_counter() - began
"""


def _cells(kernel: Kernel, source: str) -> list[float]:
    """A plain cell runs before each, so the notebook's variables may have changed."""
    seconds = []
    for number in range(ROUNDS):
        kernel.run(f"edit = {number}")
        seconds.append(cell_seconds(kernel, f"{_LINE}\n{source}", pause=0.2))
    return seconds


def _pickle_seconds(kernel: Kernel) -> float:
    kernel.run(_PICKLE)
    return float(kernel.value("seconds"))


def _holding(array_bytes: int, objects: int) -> Iterator[Row]:
    with new_kernel() as kernel:
        kernel.run(f"{_LINE}\n0")
        empty = _cells(kernel, "edit + 1")
        kernel.run(_BUILD.format(elements=array_bytes // 80, objects=objects))
        pickling = [_pickle_seconds(kernel) for _ in range(3)]
        sending = cell_seconds(kernel, f"{_LINE}\nlen(arrays), len(records)")
        apart = _cells(kernel, "edit + 1")
        touching = _cells(kernel, _TOUCH)
        kernel.run("jt.session('bench').close()")
    held = f"{array_bytes / 1e6:,.0f} MB of arrays and {objects:,} objects"
    yield Row(f"Sending {held}", [sending], "s", pickling, "pickle.dumps")
    yield Row("... then a cell that touches none of them", apart, "s", empty, "an empty session")
    yield Row("... and one that reads them and changes one", touching, "s", pickling, "pickle.dumps")


def measure() -> Iterator[Row]:
    yield from _holding(_ARRAY_BYTES, _OBJECTS)
    yield from _holding(_ARRAY_BYTES // 10, _OBJECTS // 10)
