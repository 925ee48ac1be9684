"""How a rank's blobs leave its pod: in the log if they are small, else through storage or by exec."""

import base64
from dataclasses import replace
from pathlib import Path

from ....protocol import blobs, kept
from ....protocol.records import Blob, Result, Warning
from ....protocol.typed import to_json
from ...blob_storage import BlobStorage
from ...writer import RecordWriter
from .plan import HELD, ONLY_COPY, SMALL_RESULT, Order, PodFolder

# With no other way out, the log is tried up to this size. Only a live watcher gets it all.
LARGEST_IN_LOG = 64 << 20
_RECORD_BYTES = 45_000


def receipt_name(rank: int) -> str:
    """The file in storage that says that a rank has succeeded or paused, and describes its blob."""
    return f"rank-{rank}"


def publish(pod: PodFolder, names: list[str], writer: RecordWriter) -> list[Blob]:
    """Returns each blob with the way that it went."""
    folder, nodes, order = pod.workdir, pod.plan.nodes, pod.plan.order
    # Hundreds of copies of the same weights would swamp the notebook.
    room = SMALL_RESULT if writer.rank == 0 else min(SMALL_RESULT, LARGEST_IN_LOG // nodes)
    sent = []
    for name in sorted(names, key=lambda each: each != "result"):
        if name == kept.PAUSED:
            sent.append(_send_paused(folder / name, order, writer, pod.cache))
            continue
        size = (folder / name).stat().st_size
        sent.append(_send(folder / name, size <= room, order, writer, pod.cache))
        if size <= room:
            room -= size
    return sent


def _send_paused(path: Path, order: Order, writer: RecordWriter, cache: Path) -> Blob:
    """Never by the log, which goes with the pod. From storage, the next pods take it themselves."""
    blob = blobs.describe(blobs.read_file(path), path.name)
    if order.storage and "storage" in order.leaves_by:
        storage, stored = BlobStorage.of_pause(order.storage, order.job, cache), replace(blob, way="storage")
        try:
            storage.put(str(blob.digest), blobs.read_file(path))
            storage.put(receipt_name(writer.rank), [to_json(stored)])
            return stored
        except OSError as error:
            writer.emit(Warning(f"A rank's variables could not be written to --storage: {error}."))
    path.with_name(HELD).touch()
    return replace(blob, way="exec")


def _send(path: Path, small: bool, order: Order, writer: RecordWriter, cache: Path) -> Blob:
    blob, stored = blobs.describe(blobs.read_file(path), path.name), False
    if order.storage:
        # Also when it goes another way: a finished pod and its log vanish when their node is scaled away.
        try:
            storage = BlobStorage(order.storage, order.job, cache)
            storage.put(str(blob.digest), blobs.read_file(path))
            if blob.name == "result":
                storage.put(receipt_name(writer.rank), [to_json(replace(blob, way="storage"))])
            stored = True
        except OSError as error:
            blob = replace(blob, problem=f"It could not be written to --storage: {error}.")
            writer.emit(Warning(f"A rank's {blob.name} will not outlive its pod. {blob.problem}"))
    for way in () if small else order.leaves_by:
        if way == "exec":
            path.with_name(HELD).touch()
            if not stored:
                path.with_name(ONLY_COPY).touch()
        if way == "exec" or stored:
            return replace(blob, way=way)
    if path.stat().st_size > LARGEST_IN_LOG:
        return blob
    with open(path, "rb") as file:
        while data := file.read(_RECORD_BYTES):
            writer.emit(Result([base64.b64encode(data).decode()], blob.name))
    return replace(blob, way="log")
