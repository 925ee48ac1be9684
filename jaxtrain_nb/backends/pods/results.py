"""Brings a rank's result into the journal, by whichever way its verdict names, and checks it."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...errors import JobFailed
from ...events import decode
from ...journal import Journal
from ...wording import size_text
from ...worker.pod_storage import Shelf
from ...worker.pod_store import Damaged, write_whole
from . import couriers, door
from .cluster import ApiError, Cluster
from .ledger import Entry, Ledger
from .workloads import Pod

_WAY_OUT = (
    "A large result needs a --storage that the notebook can read too, or the right to exec into pods. "
    "Or keep it with jt.save, and return less."
)


def fetch(cluster: Cluster, journal: Journal, ledger: Ledger, rank: int) -> Path:
    lost = f"Rank {rank}'s result of job {journal.record.name} cannot be had"
    entry = next(
        (e for e in ledger.current.values() if e.rank == rank and e.verdict and "result" in e.verdict), None
    )
    if not entry or not entry.verdict:
        raise JobFailed(f"{lost}: its pod and its log were gone before they were read.")
    result = entry.verdict["result"]
    way, digest, size = result["way"], result["digest"], size_text(result["size"])
    # Ranks that returned the same bytes share one file. A name from a pod is never used as it came.
    path = journal.folder / f"result-{bytes.fromhex(digest).hex()}"
    with couriers.exclusively(path.with_suffix(".lock")):
        if not path.exists() and way == "storage":
            shelf = Shelf(journal.record.storage or "", journal.record.id)
            try:
                write_whole(path, shelf.get(digest), digest)
            except OSError as error:
                raise JobFailed(
                    f"{lost}: it is in {shelf.place}, which cannot be read from here ({error}). "
                    "Attach to the job from a notebook that can read it."
                ) from None
        if not path.exists() and way == "log":
            with suppress(Damaged, FileNotFoundError):
                write_whole(path, _parts(journal.stream(entry.verdict["source"])), digest)
        if not path.exists() and not _download(cluster, journal, entry, digest, path):
            why = {
                "log": "part of it went when the pod's log was rotated",
                "exec": "its pod has ended. A pod keeps a result until the notebook that started the job "
                "has collected it, and for an hour at most",
            }.get(way, "that is too large for the pod's log")
            raise JobFailed(
                " ".join(filter(None, [f"{lost}: it is {size}, and {why}.", result.get("problem"), _WAY_OUT]))
            )
        released = journal.folder / f"released-{rank}"
        if way == "exec" and ledger.submitted and not released.exists():
            with suppress(ApiError):  # The pod may end before it has answered.
                door.release(cluster, entry.name, journal.record.id)
                released.touch()
    return path


def _parts(stream: Path) -> Iterator[bytes]:
    with open(stream, "rb") as lines:
        for line in lines:
            if b'"kind":"result"' in line[:300] and (event := decode(line)):
                yield from map(base64.b64decode, event.data["parts"])


def _download(cluster: Cluster, journal: Journal, entry: Entry, digest: str, path: Path) -> bool:
    pod = cluster.find(cluster.path("pods", entry.name)) if not cluster.lacking(*door.EXEC) else None
    if not pod or not Pod.from_json(pod).running:
        return False
    return door.download(cluster, entry.name, journal.record.id, digest, path)
