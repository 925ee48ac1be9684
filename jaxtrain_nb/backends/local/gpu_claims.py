"""The GPU memory that this user's local jobs take. JAX reserves it only at its first operation."""

import json
from collections import defaultdict
from contextlib import AbstractContextManager

from ...history.journal import Journal, private_folder
from ...protocol.files import is_locked, locked, write_whole
from ...protocol.records import Ended


def choosing() -> AbstractContextManager[bool]:
    """Held from the look at the GPUs until the job that has got them is alive."""
    return locked(private_folder("gpu-claims") / ".lock")


def add(journal: Journal, uuids: list[str], fraction: float) -> None:
    claim = {"format": 1, "job": journal.record.name, "gpus": uuids, "fraction": fraction}
    write_whole(private_folder("gpu-claims") / journal.record.id, [json.dumps(claim).encode()])


def current() -> dict[str, dict[str, float]]:
    """For each GPU's UUID, the share of its memory that each running job takes, by the job's name."""
    claims: dict[str, dict[str, float]] = defaultdict(dict)
    for path in private_folder("gpu-claims").glob("[!.]*"):
        try:
            claim = json.loads(path.read_bytes())
        except FileNotFoundError:  # A dry run looks without the lock.
            continue
        journal = Journal.find(claim["job"])
        if journal and journal.record.id == path.name and _has_workers(journal):
            for uuid in claim["gpus"]:
                claims[uuid][claim["job"]] = claim["fraction"]
        else:
            path.unlink(missing_ok=True)
    return claims


def _has_workers(journal: Journal) -> bool:
    """Supervisors live a moment longer than their last records."""
    lasts = (journal.last(f"rank-{rank}") for rank in range(journal.record.nodes))
    has_ended = all(last and isinstance(last.data, Ended) for last in lasts)
    return is_locked(journal.folder / "alive") and not has_ended
