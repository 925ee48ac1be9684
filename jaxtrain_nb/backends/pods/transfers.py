"""Starts the process that carries large bundles and results, so that they travel without the kernel."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...history.journal import Journal
from ...node.blob_storage import BlobStorage
from ...node.hosts.pod.outputs import receipt_name
from ...protocol.files import is_locked
from ...protocol.records import Blob
from ...protocol.typed import from_json

# It forks to leave the kernel's tree of processes, all of which VS Code ends at a restart.
_START = f"""\
import os, sys
if os.fork() == 0:
    sys.path.append(sys.argv.pop(1))
    from {__package__}.transfer_process import main
    main()
"""


@dataclass(frozen=True)
class Delivery:
    """A bundle that travels by exec. `files` and `pieces` are those of its `ChunkedBundle`.

    Attributes:
        received_by: The uid of the last pod of rank 0 that has had it all.
        problem: Why it could not be sent.
    """

    files: dict[str, list[str]]
    pieces: dict[str, Any]
    received_by: str | None = None
    problem: str | None = None

    @classmethod
    def of(cls, journal: Journal) -> "Delivery | None":
        return None if journal.record.is_of_another_version else journal.load_as(cls, "delivery")

    def save(self, journal: Journal) -> None:
        journal.store("delivery", self)


def start(journal: Journal, task: str) -> None:
    """`task` is deliver, collect, collect-and-delete or guard."""
    package_parent = Path(__file__).parents[3]
    with open(journal.folder / "transfer.log", "ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(package_parent), task, journal.record.name],
            env={**os.environ, "JAXTRAIN_HOME": str(journal.folder.parents[1])},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Out of reach of the kernel's interrupts.
        )
    threading.Thread(target=process.wait, name="jaxtrain-reaper", daemon=True).start()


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
