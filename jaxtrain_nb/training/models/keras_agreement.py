"""Finds out whether every rank has come to the same Keras `fit`, so that they can share it."""

import itertools
import json
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from .. import context, key_value_store, sharding
from ..inputs.fingerprints import fingerprint

# How long a rank waits for the others. One that trains alone gets the same weights, only later.
_PATIENCE = 30.0
_SHARED = "shared"
_OBSTACLES = {
    "absent": f"not all came to it within {_PATIENCE:.0f} s. A model of jt.shard_model waits longer",
    "data": "their data differs. Load and shuffle it with one seed on every rank",
    "settings": "their settings differ. Give `compile` and `fit` the same arguments on every rank",
    "weights": "their models differ. Call keras.utils.set_random_seed before you build the model",
}
_SETTINGS = (
    "batch_size",
    "class_weight",
    "epochs",
    "initial_epoch",
    "shuffle",
    "steps_per_epoch",
    "validation_split",
)
_rounds: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def is_same_everywhere(model: Any, arguments: dict[str, Any]) -> bool:
    """Every rank that calls this gets the same answer. If it is no, a warning says why."""
    cell = sharding.current_cell()
    folder = f"keras-fit/{cell}/{next(_rounds[cell])}"
    mine = _describe(model, arguments)
    key_value_store.put(f"{folder}/{jax.process_index()}", json.dumps(mine))
    finding = _compare(mine, folder)
    # A rank may come just as another gives up, so one of them decides for all.
    if key_value_store.claim(f"{folder}/judge"):
        key_value_store.put(f"{folder}/verdict", finding)
        if finding != _SHARED:
            context.warn(
                f"The ranks each run Keras's `fit` alone, since {_OBSTACLES[finding]}. "
                "If they are meant to work apart, add `--independent`."
            )
    return key_value_store.wait_for(f"{folder}/verdict", 10 * _PATIENCE) == _SHARED


def _compare(mine: dict[str, int], folder: str) -> str:
    deadline = time.monotonic() + _PATIENCE
    for rank in range(jax.process_count()):
        text = key_value_store.get(f"{folder}/{rank}", max(deadline - time.monotonic(), 0.01))
        if text is None:
            return "absent"
        if differing := [name for name, mark in json.loads(text).items() if mine[name] != mark]:
            return str(differing[0])
    return _SHARED


def _describe(model: Any, arguments: dict[str, Any]) -> dict[str, int]:
    data = jax.tree.leaves([arguments.get(name) for name in ("x", "y", "sample_weight")])
    settings = [[arguments.get(name) for name in _SETTINGS], model.optimizer.get_config(), model.loss]
    trainable = [variable.trainable for variable in model.variables]
    return {
        "data": _checksum(data),
        "settings": zlib.crc32(json.dumps([settings, trainable], default=_plain, skipkeys=True).encode()),
        "weights": _checksum([each.value for each in [*model.variables, *model.optimizer.variables]]),
    }


def _plain(value: Any) -> Any:
    """What JSON can hold of a loss, a function or a number, with no address in it."""
    if hasattr(value, "get_config"):
        return value.get_config()
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "__name__", type(value).__name__)


def _checksum(arrays: list[Any]) -> int:
    mark = 0
    for array in map(np.asarray, arrays):
        numbers = array.astype(str) if array.dtype.kind in "OT" else array
        mark = fingerprint(numbers, zlib.crc32(str(array.shape).encode(), mark))
    return mark
