"""The warning for values that JAX takes to be replicated, and that differ between ranks.

A rank posts two numbers for each array, and compares them with those of the ranks on either side.
"""

import itertools
import json
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import jax
import numpy as np

from ....training.meshes import is_global
from .notes import RankNotes

_log = logging.getLogger(__name__)
# What one sample may cost: how many arrays, the bytes copied on the device, the elements read of each.
_ARRAYS = 48
_BYTES = 4 << 20
_ELEMENTS = 4096
# How far the search for arrays goes into one variable.
_NODES = 1000
_MESSAGE = (
    "Values that JAX takes to be replicated differ between ranks {} and {}: {}. Give every rank the same "
    "seed and the same whole batch, and pass that through `jt.shard(batch)`; under `shard_map`, average "
    "with `jax.lax.pmean`."
)

# A piece of an array, under a description for people and its place in the whole.
Pieces = dict[tuple[str, str], Any]


class Replicas:
    """Compares this rank's replicated arrays with those of its neighbours.

    `exact` is for ranks that round alike. Elsewhere, a difference in the last digits is no fault.
    """

    def __init__(self, notes: RankNotes, warn: Callable[[str], None], exact: bool) -> None:
        self._notes = notes
        self._warn = warn
        self._exact = exact
        self._pending: deque[tuple[str, Pieces]] = deque(maxlen=16)
        self.found = False

    def sample(self, occasion: str, values: Iterable[tuple[str, Any]]) -> None:
        """Take values that every rank has on this occasion. It never waits for the device.

        They are copied, since the next step may be given their memory.
        """
        if self.found:
            return
        pieces = _pieces(values, _BYTES)
        on_device = {key: piece for key, piece in pieces.items() if isinstance(piece, jax.Array)}
        copies = jax.device_put(list(on_device.values()), may_alias=False)
        if pieces:
            self._pending.append((occasion, pieces | dict(zip(on_device, copies, strict=True))))

    def sample_variables(self, occasion: str, variables: Mapping[str, Any]) -> None:
        if not self.found and any(map(has_replicas, jax.live_arrays())):
            # The CPU's arrays are read where they lie.
            budget = math.inf if jax.default_backend() == "cpu" else 8 * _BYTES
            self._pending.append((occasion, _pieces(_arrays_in(variables), budget)))

    def compare(self, patience: float = 0) -> None:
        """Deal with the samples that have been computed. One may never be, if a rank has left."""
        deadline = time.monotonic() + patience
        while self._pending:
            for _ in range(len(self._pending)):
                occasion, pieces = sample = self._pending.popleft()
                if all(piece.is_ready() for piece in pieces.values() if hasattr(piece, "is_ready")):
                    self._compare(occasion, pieces)
                else:
                    self._pending.append(sample)
            if not self._pending or time.monotonic() >= deadline:
                return
            time.sleep(0.002)

    def _compare(self, occasion: str, pieces: Pieces) -> None:
        if self.found or not pieces:
            return
        notes, topic = self._notes, f"replicas/{occasion}"
        mine = {" ".join(key): digest(np.asarray(piece)) for key, piece in pieces.items()}
        notes.post(topic, json.dumps(mine))
        for other in {notes.rank - 1, notes.rank + 1} & set(range(notes.nodes)):
            theirs = json.loads(notes.read(topic, other) or "{}")
            differing = [
                key[0]
                for key, piece in pieces.items()
                if (name := " ".join(key)) in theirs
                and differ(mine[name], theirs[name], tolerance(piece.dtype, self._exact))
            ]
            if differing:
                self.found = True
                more = f" and {len(differing) - 1} more" if len(differing) > 1 else ""
                if notes.claim("differing"):
                    self._warn(_MESSAGE.format(*sorted((notes.rank, other)), differing[0] + more))
                return


def has_replicas(value: Any) -> bool:
    """Whether this is an array over several processes, with more than one copy of each part."""
    if not is_global(value):
        return False
    sharding = value.sharding
    if value.is_deleted() or getattr(getattr(sharding, "spec", None), "unreduced", None):
        return False
    return bool(math.prod(sharding.shard_shape(value.shape)) * sharding.num_devices > value.size)


def digest(values: np.ndarray) -> tuple[float, float]:
    """A weighted sum, and the length to judge it by. Unlike a hash, it tells rounding from a fault."""
    numbers = _thinned(values)
    if numbers.dtype.kind == "c":
        numbers = numbers.real + math.pi * numbers.imag
    with np.errstate(all="ignore"):
        numbers = np.nan_to_num(numbers.astype(np.float64), nan=0, posinf=0, neginf=0)
        return float((numbers * _weights()[: numbers.size]).sum()), math.sqrt((numbers * numbers).sum())


def differ(one: tuple[float, float], other: tuple[float, float], allowed: float) -> bool:
    return any(abs(a - b) > allowed * max(one[1], other[1]) for a, b in zip(one, other, strict=True))


def tolerance(dtype: Any, exact: bool) -> float:
    rounded = not exact and jax.numpy.issubdtype(dtype, np.inexact)
    return min(1000 * float(jax.numpy.finfo(dtype).eps), 0.05) if rounded else 1e-13


@cache
def _weights() -> np.ndarray:
    return np.cos(np.arange(_ELEMENTS, dtype=np.float64) ** 2)


def _thinned(values: np.ndarray) -> np.ndarray:
    """A copy of some elements. The stride is odd, or it would stay in one column of most matrices."""
    return np.asarray(values.flat[:: -(-values.size // _ELEMENTS) | 1])


def _pieces(values: Iterable[tuple[str, Any]], budget: float) -> Pieces:
    """This rank's piece of each, or of an even selection, as far as the budget of bytes goes."""
    arrays = [(name, each if hasattr(each, "dtype") else np.asarray(each)) for name, each in values]
    arrays = [(name, array) for name, array in arrays if _is_compared(array)]
    pieces: Pieces = {}
    for number, (name, array) in list(enumerate(arrays))[:: 1 + len(arrays) // _ARRAYS]:
        label = f"{name} ({array.dtype}{list(array.shape)})"
        # Variables are told apart by name. A program's values have only their order.
        place = "" if name.startswith("`") else f"#{number}"
        if not isinstance(array, jax.Array):
            pieces[label, place] = _thinned(np.asarray(array))
        elif (shards := array.addressable_shards) and (size := shards[0].data.nbytes) <= budget:
            budget -= size
            pieces[label, place + str(shards[0].index)] = shards[0].data
    return pieces


def _is_compared(array: Any) -> bool:
    """Random keys are not: ranks are often given different ones on purpose."""
    if array.dtype == np.uint32 and array.shape == (2,):
        return False
    return bool(array.size) and (array.dtype == bool or jax.numpy.issubdtype(array.dtype, np.number))


def _arrays_in(variables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in variables.items():
        try:
            leaves = jax.tree.leaves_with_path(value, is_leaf=_out_of_reach())
        except Exception as error:
            _log.debug("%s was not searched for arrays: %s", name, error)
            continue
        for path, leaf in leaves:
            if has_replicas(leaf):
                yield f"`{name}{jax.tree_util.keystr(path)}`", leaf


def _out_of_reach() -> Callable[[Any], bool]:
    """Keeps the search out of a data set that is held as a list."""
    visited = itertools.count()
    return lambda node: (
        next(visited) > _NODES or (isinstance(node, list | tuple | dict) and len(node) > _NODES)
    )
