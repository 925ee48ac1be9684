"""A record with its place in a job's history.

Every writer (a supervisor, or the backend for what only it can see) is a `source` with its own
gapless sequence numbers.
"""

import json
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .records import Gap, Record, Unknown
from .typed import check_format, from_json, to_json

FORMAT = 1
PREFIX = b'{"jaxtrain":'
# A source gives its name to a file.
_LONGEST_SOURCE = 200
R = TypeVar("R", bound=Record, covariant=True)


@dataclass(frozen=True, slots=True)
class Event(Generic[R]):
    """A record, with its source, number, time, rank and attempt.

    `rank` is None for what is said about the whole job.
    """

    source: str
    seq: int
    time: float
    rank: int | None
    attempt: int
    data: R

    @property
    def kind(self) -> str:
        return self.data.name if isinstance(self.data, Unknown) else self.data.kind

    @property
    def next_seq(self) -> int:
        """The number of the source's next record. A gap stands in for all the lost ones."""
        return self.seq + (self.data.count if isinstance(self.data, Gap) else 1)

    def encode(self) -> bytes:
        """One line of ASCII JSON, newline included."""
        data = self.data.data if isinstance(self.data, Unknown) else self.data
        place = {"jaxtrain": FORMAT, "source": self.source, "seq": self.seq, "kind": self.kind}
        return (
            to_json({**place, "time": self.time, "rank": self.rank, "attempt": self.attempt, "data": data})
            + b"\n"
        )


def decode(line: bytes) -> Event[Any] | None:
    """The record on a line, or None if it holds anything else, such as a cut-off record."""
    if not line.startswith(PREFIX):
        return None
    try:
        said = json.loads(line)
        check_format(said["jaxtrain"], FORMAT, "A record of this job")
        data = _record(said["kind"], said["data"])
        event = Event(said["source"], said["seq"], said["time"], said["rank"], said["attempt"], data)
        whole_numbers = type(event.seq) is type(event.attempt) is type(event.rank or 0) is int
        named = type(event.source) is str and len(event.source) <= _LONGEST_SOURCE
        return event if named and whole_numbers and type(event.time) in (int, float) else None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def _record(kind: str, data: dict[str, Any]) -> Record:
    try:
        record = from_json(Record.kinds[kind], data)
    except (KeyError, TypeError, ValueError):
        return Unknown(kind, data)
    return record if isinstance(record, Record) else Unknown(kind, data)
