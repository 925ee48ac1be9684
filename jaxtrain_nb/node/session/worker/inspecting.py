"""What the notebook can ask about a rank's variables, with no array moved."""

import itertools
import math
import rlcompleter
import sys
import types
from pathlib import Path
from typing import Any

from ....shipping import arrays, paths
from ...rank import display

_MOST_PARTS = 200_000
_MOST_MATCHES = 500


def describe(variables: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        name: _describe(value)
        for name, value in variables.items()
        if not name.startswith("_") and not isinstance(value, types.ModuleType)
    }


def _describe(value: Any) -> dict[str, Any]:
    walk = itertools.islice(paths.walk(value, into_code=False), _MOST_PARTS)
    found = {id(obj): obj for _, obj in walk if arrays.is_jax(obj) or arrays.is_numpy(obj)}
    is_array = id(value) in found
    layouts = dict.fromkeys(_layout(each) for each in found.values() if arrays.is_jax(each))
    return {
        "type": "jax.Array" if arrays.is_jax(value) else type(value).__name__,
        "shape": list(value.shape) if is_array else None,
        "dtype": str(value.dtype) if is_array else None,
        "sharding": "; ".join(layouts) or None,
        "bytes": sum(map(_bytes_here, found.values())) if found else sys.getsizeof(value, 0),
    }


def _layout(array: Any) -> str:
    if array.is_deleted():
        return "deleted or donated"
    sharding = array.sharding
    if sharding.num_devices == 1:
        return "one device"
    if sharding.is_fully_replicated:
        return "replicated"
    return str(getattr(sharding, "spec", None) or f"shards of {list(sharding.shard_shape(array.shape))}")


def _bytes_here(array: Any) -> int:
    if arrays.is_numpy(array):
        return int(array.nbytes)
    if array.is_deleted():
        return 0
    elements = math.prod(array.sharding.shard_shape(array.shape)) * len(array.sharding.addressable_devices)
    return int(elements * array.dtype.itemsize)


def complete(text: str, namespace: dict[str, Any]) -> list[str]:
    completer = rlcompleter.Completer(namespace)
    matches = completer.attr_matches(text) if "." in text else completer.global_matches(text)
    return [match.rstrip("() ") for match in matches[:_MOST_MATCHES]]


def explain(name: str, detail: str, folder: Path) -> dict[str, str] | None:
    """What Shift+Tab shows. `folder` is IPython's."""
    try:
        return {"text/plain": display.shell(folder).object_inspect_mime(name, int(detail))["text/plain"]}
    except Exception:  # The name is unknown, or its object's own code has failed.
        return None
