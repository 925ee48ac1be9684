"""A record with its place in a job's history.

Every writer (a supervisor, or the backend for what only it can see) is a `source` with its own
gapless sequence numbers.
"""

import json
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .records import Gap, Record, Unknown
from .typed import check_format, from_json, to_json

# Format 2 adds `job`. Only records on their way have that, so those in a journal are of format 1.
FORMAT = 2
PREFIX = b'{"jaxtrain":'
# A source gives its name to a file.
_LONGEST_SOURCE = 200
R = TypeVar("R", bound=Record, covariant=True)


@dataclass(frozen=True, slots=True)
class Event(Generic[R]):
    """A record, with its source, number, time, rank and attempt.

    `rank` is None for what is said about the whole job. In the stream of an allocation, `job` is the id
    of the one that the record belongs to, if that is not the allocation itself.
    """

    source: str
    seq: int
    time: float
    rank: int | None
    attempt: int
    data: R
    job: str | None = None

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
        head = {"jaxtrain": FORMAT if self.job else 1, "source": self.source, "seq": self.seq}
        place = {"kind": self.kind, "time": self.time, "rank": self.rank, "attempt": self.attempt}
        job = {"job": self.job} if self.job else {}
        return to_json({**head, **place, **job, "data": data}) + b"\n"


def decode(line: bytes) -> Event[Any] | None:
    """The record on a line, or None if it holds anything else, such as a cut-off record."""
    if not line.startswith(PREFIX):
        return None
    try:
        said = json.loads(line)
        check_format(said["jaxtrain"], FORMAT, "A record of this job")
        data = _record(said["kind"], said["data"])
        event = Event(
            said["source"], said["seq"], said["time"], said["rank"], said["attempt"], data, said.get("job")
        )
        whole_numbers = type(event.seq) is type(event.attempt) is type(event.rank or 0) is int
        named = (
            type(event.source) is str
            and len(event.source) <= _LONGEST_SOURCE
            and type(event.job or "") is str
        )
        return event if named and whole_numbers and type(event.time) in (int, float) else None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def _record(kind: str, data: dict[str, Any]) -> Record:
    try:
        record = from_json(Record.kinds[kind], data)
    except (KeyError, TypeError, ValueError):  # It is of another release, and readers pass over it.
        return Unknown(kind, data)
    return record if isinstance(record, Record) else Unknown(kind, data)
