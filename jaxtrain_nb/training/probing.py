"""Checks that all ranks share a folder, before any of them relies on it."""

import secrets
import time

import jax

from .agreement import gather, on_rank_0
from .folders import Folder

# A network file system can take a moment to show one node what another wrote.
VISIBILITY_SECONDS = 5.0


def check_shared(folder: Folder, purpose: str) -> str:
    """Fail unless every rank sees what rank 0 writes there. Returns a new name that all ranks know."""
    name: str = on_rank_0(purpose, lambda: _write_probe(folder))
    visible = becomes_visible(folder, name, VISIBILITY_SECONDS)
    blind = [str(rank) for rank, sees in enumerate(gather(purpose, visible)) if not sees]
    if jax.process_index() == 0:
        folder.place.remove(name)
    if blind:
        raise OSError(
            f"The ranks do not share {folder}: rank {', '.join(blind)} cannot see a file that "
            "rank 0 wrote there. Point --storage at a bucket, or at a folder on a volume that every "
            "node mounts (--volume CLAIM:PATH)."
        )
    return name


def becomes_visible(folder: Folder, name: str, patience: float) -> bool:
    deadline = time.monotonic() + patience
    while not (visible := folder.place.exists(name)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return visible


def _write_probe(folder: Folder) -> str:
    name = f".jt-probe-{secrets.token_hex(8)}"
    try:
        folder.place.write(name, b"probe")
    except OSError as error:
        raise OSError(f"Checkpoints cannot be written to {folder} ({error}). {_remedy(folder)}") from None
    return name


def _remedy(folder: Folder) -> str:
    if folder.place.scheme == "file":
        return "Change --storage."
    return (
        "The bucket must exist, and the ranks need credentials that may list, read, write and delete in it."
    )
