"""What is known about a job from the moment it is submitted."""

import re
import secrets
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ..protocol.events import check_format

FORMAT = 1


def slug(name: str) -> str:
    """An RFC 1035 label of at most 30 characters that resembles the name."""
    return re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]+", "-", name.lower()))[:30].strip("-") or "job"


def new_id(name: str) -> str:
    return f"{slug(name)}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class JobRecord:
    """A job's description. It holds no secret, so backends may store it beside the job.

    Attributes:
        name: What users call the job: any one line of text, unique within `JAXTRAIN_HOME`.
        id: Unique, and valid as a Kubernetes name of at most 37 characters.
        location: The options that find the backend again, such as `namespace` or `address`.
        line: The options that were in force, as an option line with secrets masked.
        arguments: Short texts for the function's arguments.
        inventory: What travelled, largest first, as dicts of `name`, `kind` and `size_bytes`.
        versions: The notebook's Python and libraries.
    """

    name: str
    id: str
    backend: str
    nodes: int
    created: float
    retries: int = 0
    storage: str | None = None
    location: dict[str, str] = field(default_factory=dict)
    line: str = ""
    arguments: dict[str, str] = field(default_factory=dict)
    inventory: list[dict[str, Any]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "JobRecord":
        check_format(stored.get("format"), FORMAT, f"The record of job {stored.get('name')}")
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})
