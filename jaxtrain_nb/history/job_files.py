"""The small files in a job's folder. Each is a dataclass, and those that several layers read are here."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ..protocol.records import Status
from ..protocol.typed import Stored

if TYPE_CHECKING:
    from .journal import Journal


class JobFile(Stored):
    """A dataclass of which a job's folder has at most one, under the name `FILE`."""

    FILE: ClassVar[str]

    @classmethod
    def of(cls, journal: "Journal") -> Self | None:
        return cls.load(journal.folder / cls.FILE)

    def save(self, journal: "Journal") -> None:
        self.store(journal.folder / self.FILE)

    @classmethod
    def upgraded(cls, data: Any) -> Any:
        """The first releases wrote no format number, and only the value where there is no second field."""
        if not isinstance(data, dict):
            data = {each.name: data for each in fields(cls)[:1]}  # type: ignore[arg-type]
        return {"format": 1} | data


@dataclass(frozen=True)
class Summary(JobFile):
    """What a list shows of a job. It is stored once the job has finished.

    Attributes:
        metrics: Each metric's last value on the lowest rank that reports it.
        means: The same, as the mean over the ranks. The first release kept none.
        paused: If this is a paused session, a note on where its variables wait. It may be empty.
    """

    FILE = "outcome.json"

    status: Status
    started: float | None = None
    ended: float | None = None
    step: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    means: dict[str, float] | None = None
    paused: str | None = None

    @classmethod
    def upgraded(cls, data: Any) -> Any:
        data = super().upgraded(data)
        return data | {"paused": ""} if data.get("paused") is True else data


@dataclass(frozen=True)
class Closed(JobFile):
    """Says that this user has closed the session, or given up the warm nodes."""

    FILE = "closed.json"


@dataclass(frozen=True)
class Found(JobFile):
    """Says that the job was only found on a cluster, under that name. It may be someone else's."""

    FILE = "known-as.json"

    name: str
