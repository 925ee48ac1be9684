"""The arrays that a frame can see: shapes, dtypes and shardings, with no data moved.

The text is the same on every rank where the arrays are alike, so that one error is still told once.
"""

import itertools
import logging
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

_log = logging.getLogger(__name__)
_MOST_LINES = 20
_PER_VARIABLE = 6
_WIDTH, _DEPTH = 30, 4


def describe_arrays(frame: FrameType) -> list[str]:
    """A line for each, among the frame's own variables and the globals that its code names."""
    own = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
    named = {name: frame.f_globals[name] for name in frame.f_code.co_names if name in frame.f_globals}
    lines = []
    for name, value in (own | {name: value for name, value in named.items() if name not in own}).items():
        try:
            found = list(itertools.islice(_lines(name, value, _DEPTH), _PER_VARIABLE + 1))
        except Exception as error:
            _log.debug("%s was not described: %s", name, error)
            continue
        lines += found[:_PER_VARIABLE]
        if len(found) > _PER_VARIABLE:
            lines.append(f"{name}: and more")
    return [*lines[:_MOST_LINES], "and more"] if len(lines) > _MOST_LINES else lines


def _lines(name: str, value: Any, depth: int) -> Iterator[str]:
    jax, numpy = sys.modules["jax"], sys.modules["numpy"]
    if isinstance(value, numpy.ndarray | jax.Array):
        yield f"{name[:80]}: {value.dtype}{list(value.shape)}, {_whereabouts(value)}"
    elif depth:
        for step, child in itertools.islice(_children(value), _WIDTH):
            yield from _lines(name + step, child, depth - 1)


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    tree_util = sys.modules["jax"].tree_util
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in value.items() if isinstance(key, str | int))
    elif type(value) in (list, tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    else:
        parts = tree_util.tree_leaves_with_path(value, is_leaf=lambda node: node is not value)
        yield from ((tree_util.keystr(path), part) for path, part in parts if path)


def _whereabouts(array: Any) -> str:
    jax = sys.modules["jax"]
    if isinstance(array, jax.core.Tracer):
        spec = getattr(getattr(array.aval, "sharding", None), "spec", ())
        return f"traced, {spec}" if any(spec) else "traced"
    if not isinstance(array, jax.Array):
        return "NumPy"
    if array.is_deleted():
        return "deleted or donated"
    sharding = array.sharding
    if sharding.num_devices == 1:
        return "on one device"
    if isinstance(sharding, jax.sharding.NamedSharding):
        layout = "replicated" if sharding.is_fully_replicated else f"sharded {sharding.spec}"
        return f"{layout} over the mesh {dict(sharding.mesh.shape)}"
    return f"in shards of {list(sharding.shard_shape(array.shape))} on {sharding.num_devices} devices"
