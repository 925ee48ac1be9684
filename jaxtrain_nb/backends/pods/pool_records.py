"""This user's warm pods, as files under `JAXTRAIN_HOME`. No one finds pods to reuse in any other way."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from ...history.journal import private_folder
from ...node.blobs import write_whole
from ...options.config import home
from ...protocol.events import check_format

FORMAT = 1


@dataclass(frozen=True)
class PoolRecord:
    """
    Attributes:
        shape: A digest of all that a job must share with these pods to run in them.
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

    def save(self) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)})
        write_whole(private_folder("pools") / f"{self.name}.json", [text.encode()])

    def forget(self) -> None:
        (home() / "pools" / f"{self.name}.json").unlink(missing_ok=True)


def pool_records() -> list[PoolRecord]:
    """Newest first."""
    found = []
    for path in (home() / "pools").glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            stored = json.loads(path.read_bytes())
            check_format(stored.pop("format", None), FORMAT, str(path))
            found.append(PoolRecord(**stored))
    return sorted(found, key=lambda record: -record.created)
