"""Starts the process that carries large bundles and results, so that they travel without the kernel."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from ...history.journal import Journal, private_folder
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


def must_deliver(journal: Journal, uid: str) -> bool:
    """Whether rank 0's pod of that uid has yet to be sent the bundle by exec."""
    if not (journal.folder / "delivery.json").exists():
        return False
    delivered = journal.load("delivered")
    return not delivered or delivered["uid"] != uid


def at_work(journal: Journal) -> bool:
    return is_locked(journal.folder / "delivering")


def is_collecting(journal: Journal) -> bool:
    return is_locked(journal.folder / "collecting")


def guard_lock(workload: str) -> Path:
    """Held by the process that runs `guarding` for it."""
    return private_folder("pools") / f"{workload}.guard"


def receipt(journal: Journal, rank: int, paused: bool = False) -> Blob | None:
    """What a rank that succeeded, or `paused`, says of its blob in `--storage`, if that can be read here."""
    if journal.record.storage:
        with suppress(OSError, ValueError, TypeError):  # There is none that can be read from here.
            open_storage = BlobStorage.of_pause if paused else BlobStorage
            storage = open_storage(journal.record.storage, journal.record.id)
            return from_json(Blob, json.loads(b"".join(storage.get(receipt_name(rank)))))
    return None
