"""The records that make up a job's history. This module travels to the workers.

Every writer (a supervisor, or the backend for what only it can see) is a `source` with its own
gapless sequence numbers. `docs/architecture.md` lists the kinds and their data.
"""

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from .errors import JaxtrainError

FORMAT = 1
PREFIX = b'{"jaxtrain":'


class Status(StrEnum):
    """Where a job is in its life."""

    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        return self in (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)


def check_format(found: object, known: int, what: str) -> None:
    """Refuse a stored format that this release does not know, rather than misread it."""
    if not isinstance(found, int) or found > known:
        raise JaxtrainError(
            f"{what} has format {found!r}, and this jaxtrain-nb reads formats up to {known}. "
            "Upgrade jaxtrain-nb to open it."
        )


@dataclass(frozen=True, slots=True)
class Event:
    """One record. `rank` is None for what the backend says about the whole job."""

    source: str
    seq: int
    kind: str
    time: float
    rank: int | None
    attempt: int
    data: dict[str, Any]

    @property
    def next_seq(self) -> int:
        """The number of the source's next record. A gap stands in for all the lost ones."""
        return self.seq + (int(self.data["count"]) if self.kind == "gap" else 1)

    def encode(self) -> bytes:
        """One line of ASCII JSON, newline included."""
        fields = {
            "jaxtrain": FORMAT,
            "source": self.source,
            "seq": self.seq,
            "kind": self.kind,
            "time": self.time,
            "rank": self.rank,
            "attempt": self.attempt,
            "data": self.data,
        }
        return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def decode(line: bytes) -> Event | None:
    """The record on a line, or None if it holds anything else, such as a cut-off record."""
    if not line.startswith(PREFIX):
        return None
    try:
        fields = json.loads(line)
        check_format(fields["jaxtrain"], FORMAT, "A record of this job")
        return Event(*(fields[name] for name in Event.__slots__))
    except (ValueError, KeyError):
        return None
