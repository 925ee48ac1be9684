"""Brings a rank's result into the journal, by whichever way its verdict names, and checks it."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...history.journal import Journal
from ...node.blob_storage import BlobStorage
from ...node.blobs import Damaged, write_whole
from ...node.hosts.pod.outputs import receipt_name
from ...protocol.errors import JobFailed
from ...protocol.events import decode
from ...protocol.wording import size_text
from . import exec_client, transfers
from .cluster import ApiError, Cluster, Json
from .pod_history import PodEntry, PodHistory
from .workloads import Pod

_WHY_LOST = {
    "log": "part of it went when the pod's log was rotated",
    "exec": "its pod has ended. A pod keeps a result until the notebook that started the job has collected "
    "it, and for an hour at most",
    "storage": "went to --storage",
}
_WAY_OUT = (
    "A large result needs a --storage that the notebook can read too, or the right to exec into pods. "
    "Or keep it with jt.save, and return less."
)


def fetch(cluster: Cluster, journal: Journal, history: PodHistory, rank: int) -> Path:
    entries = (each for each in history.current.values() if each.rank == rank)
    entry = next((each for each in entries if each.verdict and "result" in each.verdict), None)
    result = entry.verdict["result"] if entry and entry.verdict else receipt(journal, rank)
    lost = f"Rank {rank}'s result of job {journal.record.name} cannot be had"
    if not result:
        raise JobFailed(
            f"{lost}: its pod and its log were gone before they were read. With a --storage that the "
            "notebook can read too, a result outlives its pod."
        )
    # Ranks that returned the same bytes share one file. A name from a pod is never used as it came.
    digest = bytes.fromhex(result["digest"]).hex()
    path = journal.folder / f"result-{digest}"
    with transfers.exclusively(path.with_suffix(".lock")):
        if not path.exists() and entry and entry.verdict and result["way"] == "log":
            with suppress(Damaged, FileNotFoundError):
                write_whole(path, _parts(journal.stream(entry.verdict["source"])), digest)
        if not path.exists() and entry and result["way"] != "storage":
            _download(cluster, journal, entry, digest, path)
        if not path.exists() and (problem := _from_storage(journal, digest, path)):
            why = _WHY_LOST.get(result["way"], "that is too large for the pod's log")
            said = (f"{lost}: it is {size_text(result['size'])}, and {why}.", result.get("problem"), problem)
            raise JobFailed(" ".join(filter(None, said)))
        released = journal.folder / f"released-{rank}"
        if entry and result["way"] == "exec" and history.submitted and not released.exists():
            released.touch()
            with suppress(ApiError):  # The pod may end before it has answered.
                exec_client.release(cluster, entry.name, journal.record.id)
    return path


def receipt(journal: Journal, rank: int) -> Json | None:
    """What a rank that succeeded left in `--storage` about its result, if that can be read from here."""
    if journal.record.storage:
        with suppress(OSError, ValueError):
            storage = BlobStorage(journal.record.storage, journal.record.id)
            return dict(json.loads(b"".join(storage.get(receipt_name(rank)))))
    return None


def _from_storage(journal: Journal, digest: str, path: Path) -> str | None:
    """Returns why not, with the way out."""
    if not journal.record.storage:
        return _WAY_OUT
    storage = BlobStorage(journal.record.storage, journal.record.id)
    try:
        write_whole(path, storage.get(digest), digest)
    except OSError as error:
        return f"{storage.place} cannot be read from here ({error}). Attach to the job from where it can."
    return None


def _parts(stream: Path) -> Iterator[bytes]:
    with open(stream, "rb") as lines:
        for line in lines:
            if b'"kind":"result"' in line[:300] and (event := decode(line)):
                yield from map(base64.b64decode, event.data["parts"])


def _download(cluster: Cluster, journal: Journal, entry: PodEntry, digest: str, path: Path) -> None:
    """Does nothing if the pod has ended, or may not be entered."""
    if cluster.lacking(*exec_client.EXEC):
        return
    listed = cluster.get(cluster.path("pods"), fieldSelector=f"metadata.name={entry.name}")["items"]
    if listed and Pod.from_json(listed[0]).running:
        exec_client.download(cluster, entry.name, journal.record.id, digest, path)
