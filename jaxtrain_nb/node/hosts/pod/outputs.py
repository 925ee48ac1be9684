"""How a rank's result leaves its pod: in the log if it is small, else through storage or by exec."""

import base64
import json
from pathlib import Path
from typing import Any

from ...blob_storage import BlobStorage
from ...blobs import chunks, file_digest
from ...writer import RecordWriter
from .contract import SMALL_RESULT, Order

# With no other way out, the log is tried up to this size. Only a live watcher gets it all.
LARGEST_IN_LOG = 64 << 20
_RECORD_BYTES = 45_000


def receipt_name(rank: int) -> str:
    """The file in storage that says that a rank has succeeded, and names its result."""
    return f"rank-{rank}"


def send(folder: Path, order: Order, nodes: int, writer: RecordWriter) -> dict[str, Any]:
    """Returns the result's `size` and `digest`, the `way` that it went, and any `problem` met."""
    path = folder / "result"
    size, digest = path.stat().st_size, file_digest(path)
    sent = {"size": size, "digest": digest}
    # Hundreds of copies of the same weights would swamp the notebook.
    small = size <= (SMALL_RESULT if writer.rank == 0 else min(SMALL_RESULT, LARGEST_IN_LOG // nodes))
    shelved = False
    if order.storage and (not small or not order.keep_warm):
        # Also when it goes another way: a finished pod and its log vanish when their node is scaled away.
        try:
            storage = BlobStorage(order.storage, order.job)
            with open(path, "rb") as file:
                storage.put(digest, chunks(file.read, size))
            storage.put(receipt_name(writer.rank), [json.dumps({**sent, "way": "storage"}).encode()])
            shelved = True
        except OSError as error:
            sent["problem"] = f"It could not be written to --storage: {error}."
    for way in () if small else order.leaves_by:
        if way == "exec":
            (folder / "held").touch()
        if way == "exec" or shelved:
            return {**sent, "way": way}
    if size > LARGEST_IN_LOG:
        return {**sent, "way": None}
    with open(path, "rb") as file:
        while data := file.read(_RECORD_BYTES):
            writer.emit("result", parts=[base64.b64encode(data).decode()])  # In a list, it is not masked.
    return {**sent, "way": "log"}
