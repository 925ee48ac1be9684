"""Reading a checkpoint into the shape of a state, on devices or on the host."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding

from ..shipping import placements
from . import leaves, manifests
from .folders import Folder
from .manifests import Leaf
from .meshes import current_mesh
from .places import cause_of


def load_plain(folder: Folder, step: int) -> Any:
    """The checkpoint as dicts and lists of NumPy arrays."""
    saved = folder.manifest(step).leaves
    with _reading(folder, step):
        stores = folder.open_arrays(step, saved)
        return leaves.nest([(entry.path, _on_host(entry, stores.get(entry.array))) for entry in saved])


def load_into(
    state: Any, folder: Folder, step: int, *, host: bool, progress: Callable[[], None] = lambda: None
) -> Any:
    """The checkpoint in the form of `state`, which is untouched unless all of it can be read."""
    saved = folder.manifest(step).leaves
    flat = leaves.flatten(state)
    if differences := manifests.misfits(saved, manifests.describe(flat)):
        raise ValueError(
            f"The checkpoint of step {step} in {folder} does not fit this state:\n{differences}\n"
            "Build the state as the run that saved it did, or use another storage to start afresh."
        )
    by_label = {leaves.label(entry.path): entry for entry in saved}
    values = []
    with _reading(folder, step):
        stores = folder.open_arrays(step, saved)
        for path, like in flat:
            entry = by_label[leaves.label(path)]
            values.append(_load(entry, stores.get(entry.array), like, host))
            progress()
    return leaves.refill(state, values)


@contextmanager
def _reading(folder: Folder, step: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # TensorStore raises this for every kind of failure.
        raise OSError(
            f"The checkpoint {folder.where(step)} could not be read. If it is damaged, remove it "
            f"to use the one before. The cause: {cause_of(error)}"
        ) from error


def _load(entry: Leaf, store: Any, like: Any, host: bool) -> Any:
    if entry.kind == "function":
        return like
    if entry.dtype is None:
        return _on_host(entry, store)
    # A counter that began as Python's 0 goes on as the kind of array that it had become.
    as_numpy = isinstance(like, np.ndarray | np.generic) or (
        entry.kind == "numpy" and not hasattr(like, "shape")
    )
    sharding = None if host or as_numpy else _sharding(like)
    if sharding is not None:
        value: Any = jax.make_array_from_callback(
            tuple(entry.shape), sharding, lambda index: _read(entry, store, index)
        )
    else:
        value = _read(entry, store)
        if not (host or as_numpy):
            # Uncommitted, like a new model's arrays, so that any jit can place it.
            value = jax.numpy.asarray(value.item() if entry.is_loose_number else value)
        elif not value.shape and not isinstance(like, np.ndarray):
            value = value[()]
    if entry.kind != "key":
        return value
    with placements.on_cpu() if host else nullcontext():
        return jax.random.wrap_key_data(value, impl=entry.value)


def _sharding(like: Any) -> Any:
    """Where `like` asks to be put; None if anywhere will do."""
    if isinstance(like, jax.Array) and like.is_fully_addressable and not like.committed:
        return None
    sharding = getattr(like, "sharding", None)
    if isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, AbstractMesh):
        return None if sharding.mesh.empty else NamedSharding(current_mesh(), sharding.spec)
    return sharding


def _on_host(entry: Leaf, store: Any) -> Any:
    if entry.dtype is not None:
        return _read(entry, store)
    return bytes.fromhex(entry.value) if entry.kind == "bytes" else entry.value


def _read(entry: Leaf, store: Any, index: Any = ...) -> np.ndarray:
    if store is None:
        return np.asarray(np.empty(entry.shape, entry.dtype)[index])
    return np.asarray(store[index].read().result(), dtype=entry.dtype)
