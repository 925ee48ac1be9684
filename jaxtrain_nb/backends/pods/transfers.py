"""Starts the process that carries large bundles and results, so that they travel without the kernel."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from ...history.job_files import JobFile
from ...history.journal import Journal
from ...node.blob_storage import BlobStorage
from ...node.hosts.pod.outputs import receipt_name
from ...protocol.files import is_locked
from ...protocol.records import Blob
from ...protocol.typed import from_json
from .. import detached


@dataclass(frozen=True)
class Delivery(JobFile):
    """A bundle that travels by exec. `files` and `pieces` are those of its `ChunkedBundle`.

    Attributes:
        received_by: The uid of the last pod of rank 0 that has had it all.
        problem: Why it could not be sent.
    """

    FILE = "delivery.json"

    files: dict[str, list[str]]
    pieces: dict[str, Any]
    received_by: str | None = None
    problem: str | None = None

    @classmethod
    def of(cls, journal: Journal) -> Self | None:
        return None if journal.record.is_of_another_version else super().of(journal)


def start(journal: Journal, task: str) -> None:
    """`task` is deliver, collect, collect-and-delete or guard."""
    log = journal.folder / "transfer.log"
    detached.start(f"{__package__}.transfer_process", [task, journal.record.name], log=log)


def at_work(journal: Journal) -> bool:
    return is_locked(journal.folder / "delivering")


def is_collecting(journal: Journal) -> bool:
    return is_locked(journal.folder / "collecting")


def is_guarded(journal: Journal) -> bool:
    return is_locked(journal.folder / "guarding")


def receipt(journal: Journal, rank: int, paused: bool = False) -> Blob | None:
    """What a rank that succeeded, or `paused`, says of its blob in `--storage`, if that can be read here."""
    if journal.record.storage:
        with suppress(OSError, ValueError, TypeError):  # There is none that can be read from here.
            open_storage = BlobStorage.of_pause if paused else BlobStorage
            storage = open_storage(journal.record.storage, journal.record.id)
            return from_json(Blob, json.loads(b"".join(storage.get(receipt_name(rank)))))
    return None
