"""This user's allocations, as files under `JAXTRAIN_HOME`. No one finds one to reuse in any other way."""

import logging
from dataclasses import dataclass, field

from ..options.config import home
from ..protocol.errors import JaxtrainError
from ..protocol.files import write_whole
from ..protocol.typed import Stored
from .journal import private_folder

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AllocationRecord(Stored):
    """Nodes that outlive a job, and wait for the next.

    Attributes:
        shape: A digest of all that a job must share with them to run there.
        job: The name of the latest job. `jobs` has the ids of the last few, oldest first.
    """

    name: str
    shape: str
    location: dict[str, str]
    nodes: int
    image: str
    created: float
    keep_warm: float
    job: str
    jobs: list[str] = field(default_factory=list)
    backend: str = "kubernetes"

    def save(self) -> None:
        write_whole(private_folder("pools") / f"{self.name}.json", [self.encode()])

    def forget(self) -> None:
        (home() / "pools" / f"{self.name}.json").unlink(missing_ok=True)


def allocation_records() -> list[AllocationRecord]:
    """Newest first."""
    found = []
    for path in (home() / "pools").glob("*.json"):
        try:
            found.append(AllocationRecord.decode(path.read_bytes(), path))
        except (JaxtrainError, OSError, ValueError, TypeError) as error:
            _log.info("%s was passed over: %s", path, error)
    return sorted(found, key=lambda record: -record.created)
