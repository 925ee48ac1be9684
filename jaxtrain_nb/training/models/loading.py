"""`jt.load_weights`: tensors from safetensors files, of which each rank reads its own slices."""

import json
import os
import re
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from ..inputs.conversion import aligned, for_device
from ..places import Bucket, Disk, place_of
from . import hub, steady
from .layouts import Layouts, Rules
from .weight_files import INDEX, SINGLE_FILE, WeightFile


def load_weights(
    source: str | os.PathLike[str], *, dtype: Any = None, mesh: Mesh | None = None, rules: Rules | None = None
) -> dict[str, jax.Array]:
    """The tensors of a model by name, each split as `jt.shard_model` would split it.

    Args:
        source: A safetensors file, or a folder that has one or an index of several, on a disk or in a
            `gs://` or `s3://` bucket. Or a name on the Hugging Face hub, which each node downloads once.
        dtype: The type to give floating-point tensors. By default they keep their own.
        mesh: By default the active mesh, else the last that `jt.mesh` made, else all devices.
        rules: As for `jt.shard_model`. A tensor's path is its name.

    Example:
        `weights = jt.load_weights("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")`
    """
    layouts = Layouts(mesh, rules, "jt.load_weights")
    if dtype is not None and not jax.numpy.issubdtype(dtype := jax.numpy.dtype(dtype), jax.numpy.floating):
        raise ValueError(f"dtype must be a floating-point type, such as 'bfloat16', but it is {dtype}.")
    files = _files_by_tensor(os.fspath(source))
    shardings = {name: layouts.of(name, file.tensors[name].shape) for name, file in files.items()}
    layouts.warn_of_surprises()
    return {name: _load(name, file, shardings[name], dtype) for name, file in files.items()}


def _load(name: str, file: WeightFile, sharding: NamedSharding, dtype: Any) -> jax.Array:
    tensor = file.tensors[name]
    parts: dict[str, np.ndarray] = {}

    def part_at(index: Any) -> np.ndarray:
        if str(index) not in parts:  # Several devices may hold the same.
            part = file.read(name, index)
            if dtype not in (None, part.dtype) and jax.numpy.issubdtype(part.dtype, jax.numpy.floating):
                part = _converted(name, part, dtype)
            parts[str(index)] = for_device(name, part)
        return parts[str(index)]

    # Waited for, or the host would hold every part that is still on its way to a device.
    array: jax.Array = jax.make_array_from_callback(tensor.shape, sharding, part_at).block_until_ready()
    steady.keep(array)
    return array


def _converted(name: str, part: np.ndarray, dtype: Any) -> np.ndarray:
    converted = aligned(part.shape, dtype)
    with np.errstate(over="ignore"):
        np.copyto(converted, part, "unsafe")
    is_narrower = float(jax.numpy.finfo(dtype).max) < float(jax.numpy.finfo(part.dtype).max) / 2
    if is_narrower and np.any(np.isfinite(part) & ~np.isfinite(converted)):
        raise ValueError(f"{name} holds numbers that are too large for {dtype}. Choose a wider dtype.")
    return converted


def _files_by_tensor(source: str) -> dict[str, WeightFile]:
    is_path = os.path.exists(os.path.expanduser(source)) or source.endswith((".safetensors", ".json"))
    if not is_path and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", source):
        source = str(hub.download(source))
    place, name = _find(source)
    if not name.endswith(".json"):
        file = WeightFile(place, name)
        return dict.fromkeys(file.tensors, file)
    try:
        listed = dict(json.loads(b"".join(place.read(name)))["weight_map"])
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{place}/{name} is cut short or is no index of weights. Copy it again.") from None
    files = {each: WeightFile(place, each) for each in dict.fromkeys(listed.values())}
    for tensor, each in listed.items():
        if tensor not in files[each].tensors:
            raise ValueError(
                f"{place}/{name} says that {tensor} is in {each}, which has no such tensor. The files may be "
                "of different versions, so copy them all again."
            )
    return {tensor: files[each] for tensor, each in listed.items()}


def _find(source: str) -> tuple[Disk | Bucket, str]:
    """The folder, and the name of the file or the index in it."""
    if source.endswith((".safetensors", ".json")) or os.path.isfile(os.path.expanduser(source)):
        folder, name = os.path.split(source)
        return place_of(folder or "."), name
    place = place_of(source)
    for name in SINGLE_FILE, INDEX:
        if place.exists(name):
            return place, name
    raise FileNotFoundError(
        f"{place} has neither {SINGLE_FILE} nor {INDEX} on this node. Name the file itself, and put it where "
        "every node can read it."
    )
