"""Writes the arrays of a step. `start` copies them to the host; `finish` waits for all ranks.

A writer waits for its peers by calling `meet`, which raises if one of them has failed.
"""

import fnmatch
import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ..compat import etils_private
from .folders import Folder

_WRITE_TIMEOUT_SECONDS = 3600
_CHUNK_BYTES = 64 << 20
# An object goes up in one request, and is read whole for its digest.
_OBJECT_BYTES = 128 << 20
# Without a kind, TensorStore refuses a store that may not have conditional writes. Each has one writer.
_OCDBT = {"manifest_kind": "single", "max_inline_value_bytes": 1024, "max_decoded_node_bytes": 100_000_000}


class OrbaxWriter:
    """Writes a step's arrays through Orbax."""

    def __init__(self, folder: Folder, meet: Callable[[], object]) -> None:
        import orbax.checkpoint as ocp

        self._folder = folder
        # With the processes named, Orbax meets at the coordinator and not in device collectives.
        ranks = ocp.options.MultiprocessingOptions(active_processes=set(range(jax.process_count())))
        self._checkpointer = ocp.AsyncCheckpointer(
            ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_zarr3=True, multiprocessing_options=ranks),
            timeout_secs=_WRITE_TIMEOUT_SECONDS,
            multiprocessing_options=ranks,
            async_options=ocp.options.AsyncOptions(barrier_sync_fn=lambda **_: meet()),
        )

    def start(self, step: int, arrays: dict[str, Any]) -> None:
        import orbax.checkpoint as ocp

        path = _literal_path_class()(self._folder.where(step))
        if self._folder.place.scheme != "file":  # It may remember a step that has been removed since.
            etils_private.forget_listings(path)
        # Another thread has neither the user's active mesh, under which older Orbax cannot slice a
        # shard, nor the kernel's running event loop.
        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(self._checkpointer.save, path, args=ocp.args.PyTreeSave(arrays)).result()

    def finish(self) -> None:
        self._checkpointer.wait_until_finished()


class S3Writer:
    """Orbax has no way to S3. This stores arrays as it does: a database for each rank, and their union."""

    def __init__(self, folder: Folder, meet: Callable[[], object]) -> None:
        import tensorstore

        self._folder = folder
        self._meet = meet
        self._ts = tensorstore

    def start(self, step: int, arrays: dict[str, Any]) -> None:
        ts, self._step = self._ts, step
        self._context, transaction = ts.Context(), ts.Transaction()
        own = self._database(f"ocdbt.process_{jax.process_index()}/")
        opening = {
            name: ts.open(
                {"driver": "zarr3", "kvstore": {**own, "path": f"{name}/"}},
                create=True,
                open=True,
                dtype=ts.dtype(array.dtype),
                shape=array.shape,
                chunk_layout=ts.ChunkLayout(chunk_shape=_chunk_shape(array)),
                context=self._context,
                transaction=transaction,
            )
            for name, array in arrays.items()
        }
        for name, array in arrays.items():
            store = opening[name].result()
            for index, data in _own_parts(array):
                store[index].write(np.asarray(data)).result()  # Only into the transaction's memory.
        self._committed = transaction.commit_async()
        self._committed.force()

    def finish(self) -> None:
        self._committed.result()
        self._meet()
        if jax.process_index() == 0:
            ts, transaction = self._ts, self._ts.Transaction(atomic=True)
            names = ["", *(f"ocdbt.process_{rank}/" for rank in range(jax.process_count()))]
            opening = [ts.KvStore.open(self._database(name), context=self._context) for name in names]
            union, *parts = (each.result() for each in opening)
            # This copies references to the data, which stays where it is.
            for copy in [
                part.experimental_copy_range_to(union.with_transaction(transaction)) for part in parts
            ]:
                copy.result()
            transaction.commit_sync()

    def _database(self, name: str) -> dict[str, Any]:
        return {
            "driver": "ocdbt",
            "base": self._folder.place.spec(f"{self._folder.name(self._step)}/{name}"),
            "config": _OCDBT,
            "assume_config": True,
            "target_data_file_size": _OBJECT_BYTES,
        }


def writer_for(folder: Folder, meet: Callable[[], object]) -> OrbaxWriter | S3Writer:
    return S3Writer(folder, meet) if folder.place.scheme == "s3" else OrbaxWriter(folder, meet)


def _own_parts(array: Any) -> list[tuple[Any, Any]]:
    if isinstance(array, jax.Array):
        return [(shard.index, shard.data) for shard in array.addressable_shards if shard.replica_id == 0]
    return [] if jax.process_index() else [(..., array)]


def _chunk_shape(array: Any) -> list[int]:
    """A shard is made of whole chunks, so no two ranks write the same one."""
    shard = array.sharding.shard_shape(array.shape) if isinstance(array, jax.Array) else array.shape
    chunk = list(shard)
    while math.prod(chunk) * array.dtype.itemsize > _CHUNK_BYTES:
        axes = [
            n for n, size in enumerate(chunk) if size % 2 == 0 or (size > 1 and shard[n] == array.shape[n])
        ]
        if not axes:
            break
        longest = max(axes, key=chunk.__getitem__)
        chunk[longest] = -(-chunk[longest] // 2)
    return chunk


@functools.cache
def _literal_path_class() -> Any:
    """A class of path for Orbax, which finds a step's files with `glob`.

    The `glob` of etils takes the folder's own name as a part of the pattern, so that `mlp-[64, 64]`
    would match nothing, and `run-*` another run.
    """

    from etils import epath

    base: Any = type(epath.Path())

    class LiteralPath(base):
        def glob(self, pattern: str) -> Iterator[Any]:
            first, _, rest = pattern.partition("/")
            for child in self.iterdir() if self.is_dir() else ():
                if fnmatch.fnmatchcase(child.name, first):
                    yield from child.glob(rest) if rest else [child]

    return LiteralPath
