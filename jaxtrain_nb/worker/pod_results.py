"""How a rank's result leaves its pod: in the log if it is small, else through storage or by exec."""

import base64
from pathlib import Path
from typing import Any

from .pod_plan import SMALL_RESULT, Order
from .pod_storage import Shelf
from .pod_store import chunks, file_digest
from .writer import RecordWriter

# With no other way out, the log is tried up to this size. Only a live watcher gets it all.
LARGEST_IN_LOG = 64 << 20
_RECORD_BYTES = 45_000


def send(folder: Path, order: Order, nodes: int, writer: RecordWriter) -> dict[str, Any]:
    """Returns the result's `size` and `digest`, the `way` that it went, and any `problem` met."""
    path = folder / "result"
    size, digest = path.stat().st_size, file_digest(path)
    sent = {"size": size, "digest": digest}
    # Hundreds of copies of the same weights would swamp the notebook.
    small = size <= (SMALL_RESULT if writer.rank == 0 else min(SMALL_RESULT, LARGEST_IN_LOG // nodes))
    for way in () if small else order.leaves_by:
        if way == "exec":
            (folder / "held").touch()
            return {**sent, "way": way}
        try:
            with open(path, "rb") as file:
                Shelf(order.storage or "", order.job).put(digest, chunks(file.read, size))
            return {**sent, "way": way}
        except OSError as error:
            sent["problem"] = f"It could not be written to --storage: {error}."
    if size > LARGEST_IN_LOG:
        return {**sent, "way": None}
    with open(path, "rb") as file:
        while data := file.read(_RECORD_BYTES):
            writer.emit("result", parts=[base64.b64encode(data).decode()])  # In a list, it is not masked.
    return {**sent, "way": "log"}
