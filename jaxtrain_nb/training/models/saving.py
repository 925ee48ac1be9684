"""`jt.save_weights`: safetensors files in Hugging Face's layout, written one tensor at a time."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .. import agreement
from ..places import Bucket, Disk, place_of
from . import gathering, trees
from .weight_files import DTYPES, INDEX, SINGLE_FILE, header_of

_PURPOSE = "jt.save_weights"
_FILE_BYTES = 5 * 10**9
_BUCKET_FILE_BYTES = 10**9
_PART_NAME = re.compile(r"model-\d+-of-\d+\.safetensors")


def save_weights(tensors: Any, path: str | os.PathLike[str]) -> None:
    """Write arrays as safetensors, which `jt.load_weights` and `transformers` can read.

    Every rank makes the same call. Rank 0 writes, and holds one whole tensor at a time.

    Args:
        tensors: A dict of arrays by name. In any other pytree, the keys of a path are joined by dots.
        path: A folder, on rank 0's disk or in a bucket. It gets `model.safetensors`, or several files and
            their index, in place of the weights that it had. Or the name of one `.safetensors` file.

    Example:
        `jt.save_weights(params, "tuned")`
    """
    named, path = _by_name(tensors), os.fspath(path)
    is_one_file = path.endswith(".safetensors")
    place = place_of(os.path.dirname(path) or "." if is_one_file else path)
    files = {os.path.basename(path): named} if is_one_file else _divide(named, place)
    _check_ranks_agree(named)
    # Every rank goes through all tensors whatever happens, since each is a collective.
    wholes = (_whole(array) for group in files.values() for array in group.values())
    failure = None
    if jax.process_index() == 0:
        try:
            _write(place, files, wholes, replaces_model=not is_one_file)
        except OSError as error:
            failure = f"jt.save_weights could not write to {place}: {error}"
    for _ in wholes:
        pass
    if failure := agreement.gather(_PURPOSE, failure)[0]:
        raise OSError(failure)


def _by_name(tensors: Any) -> dict[str, Any]:
    named = {}
    for keys, leaf in jax.tree.leaves_with_path(trees.as_pytree(tensors)):
        name = trees.path_text(keys, ".")
        if not keys:
            raise TypeError(f"jt.save_weights takes a dict of arrays by name, not a {type(leaf).__name__}.")
        if not isinstance(leaf, jax.Array | np.ndarray) or not any(
            leaf.dtype == each for each in DTYPES.values()
        ):
            kind = getattr(leaf, "dtype", type(leaf).__name__)
            raise TypeError(
                f"{name} is a {kind}, which safetensors cannot hold. Pass only the weights, as "
                "nnx.state(model, nnx.Param) or eqx.filter(model, eqx.is_array) gives them."
            )
        if name in named:
            raise ValueError(f"Two tensors would be named {name}. Rename one.")
        named[name] = leaf
    if not named:
        raise ValueError("jt.save_weights was given no tensors.")
    # The widest types come first, so that each tensor is aligned in its file.
    return dict(sorted(named.items(), key=lambda item: -item[1].dtype.itemsize))


def _check_ranks_agree(named: dict[str, Any]) -> None:
    marks = agreement.gather(_PURPOSE, zlib.crc32(header_of(named)))
    if len(set(marks)) > 1:
        raise ValueError(
            "The ranks gave jt.save_weights different names, shapes or types. Pass the same on all."
        )


def _divide(named: dict[str, Any], place: Disk | Bucket) -> dict[str, dict[str, Any]]:
    """The tensors of each file. A bucket's file is sent from memory, so it is at most a rank's share."""
    limit = _FILE_BYTES
    if isinstance(place, Bucket):
        limit = min(_BUCKET_FILE_BYTES, sum(each.nbytes for each in named.values()) // jax.process_count())
    groups: list[dict[str, Any]] = []
    filled = 0
    for name, array in named.items():
        if not groups or filled + array.nbytes > limit:
            groups.append({})
            filled = 0
        groups[-1][name] = array
        filled += array.nbytes
    if len(groups) == 1:
        return {SINGLE_FILE: named}
    return {f"model-{n:05}-of-{len(groups):05}.safetensors": group for n, group in enumerate(groups, 1)}


def _whole(array: Any) -> Any:
    if not isinstance(array, jax.Array):
        return array
    copy = array if array.is_fully_replicated else gathering.replicated(array)
    return copy.addressable_data(0).block_until_ready()


def _write(
    place: Disk | Bucket, files: dict[str, dict[str, Any]], wholes: Iterator[Any], replaces_model: bool
) -> None:
    def contents(group: dict[str, Any]) -> Iterator[Any]:
        yield header_of(group)
        for _ in group:
            yield np.ascontiguousarray(next(wholes)).reshape(-1).view(np.uint8).data

    earlier = _model_files(place) if replaces_model else set()
    if isinstance(place, Disk):
        _write_to_disk(Path(str(place)), {name: contents(group) for name, group in files.items()})
    else:
        if INDEX in earlier:  # A save that is cut off must not leave it to name old and new files.
            place.remove(INDEX)
        for name, group in files.items():
            place.write(name, b"".join(contents(group)))
    if len(files) > 1:
        total = sum(array.nbytes for group in files.values() for array in group.values())
        homes = {tensor: name for name, group in files.items() for tensor in group}
        place.write(
            INDEX, json.dumps({"metadata": {"total_size": total}, "weight_map": homes}, indent=2).encode()
        )
        earlier.discard(INDEX)
    for name in earlier - files.keys():
        place.remove(name)


def _model_files(place: Disk | Bucket) -> set[str]:
    """Those of the model that the folder has now."""
    names = {name for name in (SINGLE_FILE, INDEX) if place.exists(name)}
    if INDEX in names:
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # A damaged index names no files.
            names.update(
                filter(_PART_NAME.fullmatch, json.loads(b"".join(place.read(INDEX)))["weight_map"].values())
            )
    return names


def _write_to_disk(folder: Path, files: dict[str, Iterator[Any]]) -> None:
    """No file takes its name until all are complete, so a failure leaves the earlier weights."""
    folder.mkdir(parents=True, exist_ok=True)
    drafts = {name: folder / f".{name}.{os.getpid()}.part" for name in files}
    try:
        for name, pieces in files.items():
            with open(drafts[name], "wb") as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
        for name, draft in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
