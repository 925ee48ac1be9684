"""Starts the process that carries large bundles and results, so that they travel without the kernel."""

import fcntl
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...history.journal import Journal

_START = f"import sys; sys.path.append(sys.argv.pop(1)); import {__package__}.transfer_process as m; m.main()"


def start(journal: Journal, errand: str) -> None:
    """`errand` is deliver, collect or collect-and-delete."""
    package_parent = Path(__file__).parents[3]
    with open(journal.folder / "courier.log", "ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(package_parent), errand, journal.record.name],
            env={**os.environ, "JAXTRAIN_HOME": str(journal.folder.parents[1])},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Out of reach of the kernel's interrupts.
        )
    threading.Thread(target=process.wait, name="jaxtrain-reaper", daemon=True).start()


def must_deliver(journal: Journal, uid: str, pool: bool) -> bool:
    """Whether rank 0's pod of that uid has yet to be sent the bundle by exec."""
    if not (journal.folder / "delivery.json").exists():
        return False
    delivered = journal.load("delivered")
    return not delivered or (not pool and delivered["uid"] != uid)


@contextmanager
def exclusively(path: Path, wait: bool = True) -> Iterator[bool]:
    """Hold a lock file. Without `wait`, gives False if another has it."""
    with open(path, "wb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            yield False
        else:
            yield True


def at_work(journal: Journal) -> bool:
    with exclusively(journal.folder / "delivering", wait=False) as free:
        return not free
