"""The GPU memory that this user's local jobs take. JAX reserves it only at its first operation."""

from collections import defaultdict
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ...history.journal import Journal, private_folder
from ...protocol.files import is_locked, locked
from ...protocol.records import Ended
from ...protocol.typed import Stored


@dataclass(frozen=True)
class _Claim(Stored):
    """The UUIDs of a job's GPUs, and the share of each one's memory that it takes."""

    job: str
    gpus: list[str]
    fraction: float


def choosing() -> AbstractContextManager[bool]:
    """Held from the look at the GPUs until the job that has got them is alive."""
    return locked(private_folder("gpu-claims") / ".lock")


def add(journal: Journal, uuids: list[str], fraction: float) -> None:
    _Claim(journal.record.name, uuids, fraction).store(private_folder("gpu-claims") / journal.record.id)


def current() -> dict[str, dict[str, float]]:
    """For each GPU's UUID, the share of its memory that each running job takes, by the job's name."""
    claims: dict[str, dict[str, float]] = defaultdict(dict)
    for path in private_folder("gpu-claims").glob("[!.]*"):
        claim = _Claim.load(path)
        journal = Journal.find(claim.job) if claim else None
        if claim and journal and journal.record.id == path.name and _has_workers(journal):
            for uuid in claim.gpus:
                claims[uuid][claim.job] = claim.fraction
        else:
            path.unlink(missing_ok=True)
    return claims


def _has_workers(journal: Journal) -> bool:
    """Supervisors live a moment longer than their last records."""
    lasts = (journal.last(f"rank-{rank}") for rank in range(journal.record.nodes))
    has_ended = all(last and isinstance(last.data, Ended) for last in lasts)
    return is_locked(journal.folder / "alive") and not has_ended
