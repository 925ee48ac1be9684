"""`jt.shard`: a batch from the user's own loader, which every rank holds whole, as global arrays."""

import functools
import itertools
import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..compat import jax_private
from . import context
from .agreement import by_rank
from .inputs import crosschecks
from .inputs.conversion import as_numpy, check_range, device_dtype, for_device, is_column, named_leaves
from .inputs.fingerprints import fingerprint
from .inputs.placement import BatchLayout
from .meshes import constrain, current_mesh, data_axis

Batch = TypeVar("Batch")

# Of a larger array, each call compares other rows, about this much of them.
_COMPARED_BYTES = 512 << 10
_DIFFERENT_VALUES = (
    "The ranks gave jt.shard different batches, so each trains on a part of its own, and rows are repeated "
    "or never seen. Give the loader's shuffling and augmentation one seed on every rank. If each rank "
    "loads only its own rows, use jt.batches(loader, batch_size, batched=True)."
)
_NO_BATCH = (
    "jt.shard takes one batch of arrays, and found none in this {}. "
    "Call it in the loop, as in `for batch in loader: step(jt.shard(batch))`."
)
_calls, _cell = itertools.count(1), ""
_forms: dict[Any, str] = {}


def shard(batch: Batch, *, mesh: Mesh | None = None) -> Batch:
    """Split a batch along the mesh's `data` axis, so that a jitted step trains on all ranks together.

    Every rank passes the same whole batch, and keeps only its share. The step then computes what it
    would in one process. An array whose rows do not divide among the devices, such as a short last
    batch, goes whole to each. Inside a jitted function the call is a sharding constraint. In the
    notebook itself, the batch goes to the notebook's devices.

    Args:
        batch: A pytree of NumPy arrays, JAX arrays, CPU tensors or lists of numbers, each split along
            its first dimension. Single numbers, PRNG keys and text come back as they are.
        mesh: By default the active mesh, else the last that `jt.mesh` made, else all devices.

    Example:
        `for batch in loader: loss = train_step(model, optimizer, jt.shard(batch))`
    """
    mesh = current_mesh() if mesh is None else mesh
    axis = data_axis(mesh, "jt.shard")
    if isinstance(batch, Iterator):
        raise TypeError(_NO_BATCH.format(type(batch).__name__))
    named, structure = _leaves(batch)
    is_traced = jax_private.is_tracing() or any(isinstance(leaf, jax.core.Tracer) for leaf in named.values())
    arrays = {name: rows for name, leaf in named.items() if (rows := _as_array(name, leaf)) is not None}
    if not any(array.shape for array in arrays.values()):
        raise TypeError(_NO_BATCH.format(type(batch).__name__))
    ranks = _ranks(mesh, axis)
    if len(ranks) > 1 and not is_traced:  # One rank may trace a function more often than another.
        _compare(arrays, ranks)
    for name, array in arrays.items():
        if not array.shape:
            named[name] = _single(name, named[name], array)
        elif not len(array):
            raise ValueError(f"{name} has 0 rows. Have the loader leave out an empty batch.")
        elif is_traced:
            traced = array if isinstance(array, jax.Array) else jax.numpy.asarray(for_device(name, array))
            sharding = _sharding(mesh, axis, len(array))
            named[name] = constrain(traced, sharding) if sharding.spec else traced
        else:
            named[name] = _place(name, array, _sharding(mesh, axis, len(array)))
    result: Batch = structure.unflatten(named.values())
    return result


def _leaves(batch: Any) -> tuple[dict[str, Any], Any]:
    named, structure = named_leaves("batch", batch)
    if any(isinstance(leaf, Mapping) for leaf in named.values()):  # Such as a tokenizer's output.
        plain = [dict(leaf) if isinstance(leaf, Mapping) else leaf for leaf in named.values()]
        return _leaves(structure.unflatten(plain))
    return named, structure


def _as_array(name: str, leaf: Any) -> Any:
    """A NumPy array, or a JAX array that is traced or on several processes. None for what stays as it is."""
    if isinstance(leaf, jax.Array):
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return None
        if isinstance(leaf, jax.core.Tracer) or jax.process_count() == 1 or not leaf.is_fully_addressable:
            return leaf
        return np.asarray(leaf)
    if _is_text(leaf):
        return None
    if not (hasattr(leaf, "__array__") or is_column(leaf) or isinstance(leaf, int | float | complex)):
        raise TypeError(
            f"jt.shard cannot split {name}, which is a {type(leaf).__name__}. Give it one batch, as arrays "
            "in dicts, tuples or lists: `for batch in loader: step(jt.shard(batch))`."
        )
    return as_numpy(name, leaf)


def _is_text(leaf: Any) -> bool:
    while isinstance(leaf, list) and leaf:
        leaf = leaf[0]
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "OSUT" and leaf.size:
        leaf = leaf.flat[0]
    return isinstance(leaf, str | bytes)


def _single(name: str, leaf: Any, array: Any) -> Any:
    return leaf if isinstance(leaf, int | float | complex | jax.Array) else for_device(name, array, copy=True)


@functools.lru_cache(maxsize=64)
def _sharding(mesh: Mesh, axis: str, rows: int) -> NamedSharding:
    """Filler rows would change the step's result, so rows that do not divide are not split at all."""
    return NamedSharding(mesh, PartitionSpec() if rows % mesh.shape[axis] else PartitionSpec(axis))


def _place(name: str, array: Any, sharding: Any) -> jax.Array:
    if isinstance(array, jax.Array):
        placed: jax.Array = jax.device_put(array, sharding)
        return placed
    check_range(name, array)  # All of it, so that every rank says the same.
    # Copied, since the loader may fill its buffer again while the step still reads it.
    if not sharding.spec:
        whole = for_device(name, array, copy=True)
        return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)
    layout = _layout(sharding.mesh, len(array))
    return layout.assemble_leaf(for_device(name, array[layout.span], copy=True))


@functools.lru_cache(maxsize=64)
def _layout(mesh: Mesh, rows: int) -> BatchLayout:
    return BatchLayout(mesh, rows, "jt.shard")


@functools.lru_cache(maxsize=8)
def _ranks(mesh: Mesh, axis: str) -> list[int]:
    return _layout(mesh, mesh.shape[axis]).ranks


def recount(cell: str) -> None:
    """A session's next cell begins. The last may have left the ranks at different calls."""
    global _calls, _cell
    _calls, _cell = itertools.count(1), cell


def current_cell() -> str:
    """The id of the session's cell that is running. Empty outside a session."""
    return _cell


def _compare(arrays: dict[str, Any], ranks: list[int]) -> None:
    """Only a batch of a new form waits for another rank. The step could not survive a difference there."""
    call, checks = next(_calls), crosschecks.among(ranks)
    form = tuple((name, array.shape, array.dtype) for name, array in arrays.items())
    is_new = form not in _forms
    if is_new:
        text = ", ".join(f"{name} {device_dtype(dtype)}{list(shape)}" for name, shape, dtype in form)
        _forms[form] = text if len(text) < 200 else f"{text[:180]}... #{zlib.crc32(text.encode()):x}"
    mark = 0
    for array in arrays.values():
        if isinstance(array, np.ndarray):
            stride = 1 if call == 1 or not array.ndim else math.ceil(array.nbytes / _COMPARED_BYTES)
            mark = fingerprint(array[call % min(stride, len(array)) :: stride] if stride > 1 else array, mark)
    checks.add(f"shard/{_cell}/{call}", [_forms[form], mark], _complain)
    if is_new:
        checks.wait_for(f"shard/{_cell}/{call}")
    checks.raise_failure()


def _complain(notes: dict[int, Any]) -> None:
    forms = [form for form, _ in notes.values()]
    if len(set(forms)) > 1:
        raise ValueError(
            f"The ranks gave jt.shard batches of different shapes or types ({by_rank(forms, notes)}). "
            "Every rank must pass the same whole batch, so give the loader one seed on every rank."
        )
    context.warn(_DIFFERENT_VALUES)
