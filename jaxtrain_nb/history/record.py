"""What is known about a job from the moment it is submitted."""

import base64
import logging
import re
import secrets
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from ..capture.describing import value_of
from ..protocol.errors import JaxtrainError
from ..protocol.typed import Stored

# How this release's nodes take requests. Raise it whenever a request is added or changed.
PIPE_VERSION = 4
# An id becomes part of paths, URLs and label selectors.
ID_PATTERN = re.compile(r"\w[\w-]{0,79}", re.ASCII)
_MOST_NODES = 1 << 16
# In seconds. It is past any real time or timeout, and can still be shown as a date.
_LATEST = 1e11
_WITHHELD = "<withheld>"

_log = logging.getLogger(__name__)


def slug(name: str) -> str:
    """An RFC 1035 label of at most 30 characters that resembles the name."""
    return re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]+", "-", name.lower()))[:30].strip("-") or "job"


def new_id(name: str) -> str:
    """With 40 random bits. A session would take a second cell with the same id for a repeat."""
    return f"{slug(name)[:28].rstrip('-')}-{base64.b32encode(secrets.token_bytes(5)).decode().lower()}"


@dataclass(frozen=True)
class JobRecord(Stored):
    """A job's description. It holds no value of `--env`, and backends store it beside the job.

    Attributes:
        name: What users call the job: any one line of text, unique within `JAXTRAIN_HOME`.
        id: Unique, and valid as a Kubernetes name of at most 37 characters.
        location: The options that find the backend again, such as `namespace` or `address`.
        line: The options that were in force, as an option line with secrets masked.
        arguments: Short texts for the function's arguments.
        inventory: What travelled, largest first, as dicts of `name`, `kind` and `size_bytes`.
        versions: The notebook's Python and libraries.
        pipe: The `PIPE_VERSION` of the release that started it.
        idle_timeout: If this is an allocation, the seconds that it may idle.
        is_warm: Whether that allocation is a set of warm nodes, and not a session.
        session: If this is a cell of a session, that session's id.
        warm_nodes: If this job runs on warm nodes, their id.
        sweep: If this is a trial of a sweep, that sweep's id.
        resumes: If this is a session, the ids of the paused ones that it goes on from.
        cluster: At a Slurm site with several clusters, the one that it was sent to.
    """

    STORED_AS: ClassVar = {"idle_timeout": "lease"}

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
    pipe: int = 1
    idle_timeout: float | None = None
    session: str | None = None
    sweep: str | None = None
    resumes: list[str] = field(default_factory=list)
    cluster: str | None = None
    is_warm: bool = False
    warm_nodes: str | None = None

    @property
    def is_allocation(self) -> bool:
        """Whether it holds nodes on which other jobs run."""
        return self.idle_timeout is not None

    @property
    def is_session(self) -> bool:
        return self.is_allocation and not self.is_warm

    @property
    def allocation(self) -> str | None:
        """The id of the one that it runs on, if it has no nodes of its own."""
        return self.session or self.warm_nodes

    @property
    def is_of_another_version(self) -> bool:
        return self.pipe != PIPE_VERSION

    def for_listing(self) -> "JobRecord":
        """The same for a cluster's list of jobs, which others read. Only numbers are left of arguments."""
        shown = {
            name: self.arguments[name] if value is None or isinstance(value, int | float) else _WITHHELD
            for name, value in self.argument_values.items()
        }
        return replace(self, arguments=shown)

    @property
    def argument_values(self) -> dict[str, Any]:
        return {name: value_of(text) for name, text in self.arguments.items()}


def read_shared(text: bytes | str, what: str) -> JobRecord | None:
    """A record from a place that others write to, such as a cluster's annotations.

    None if it is damaged, is of a later release, or holds what no release writes.
    """
    try:
        record = JobRecord.decode(text, what)
        _check(record)
    except (JaxtrainError, ValueError, TypeError, RecursionError) as error:
        _log.info("%s was passed over: %s", what, error)
        return None
    return record


def _check(record: JobRecord) -> None:
    texts = [*record.location.values(), *record.arguments.values(), *record.versions.values()]
    is_valid = {
        "id": ID_PATTERN.fullmatch(record.id),
        "name": record.name.isprintable() and record.name.strip() and len(record.name) <= 200,
        "nodes": 1 <= record.nodes <= _MOST_NODES,
        "created": 0 <= record.created <= _LATEST,
        "retries": record.retries >= 0,
        "idle_timeout": 0 <= (record.idle_timeout or 0) <= _LATEST,
        "storage": "\0" not in (record.storage or ""),
        "session": record.allocation is None,  # A backend never holds the record of a cell.
        "sweep": record.sweep is None or ID_PATTERN.fullmatch(record.sweep),
        "location, arguments or versions": all(isinstance(text, str) for text in texts),
        "cluster": (record.cluster or "").isprintable(),
        "inventory": all(map(_is_item, record.inventory)),
    }
    for name, valid in is_valid.items():
        if not valid:
            raise ValueError(f"its {name} is not valid")


def _is_item(item: object) -> bool:
    match item:
        case {"name": str(), "kind": str(), "size_bytes": int(size)}:
            return 0 <= size < 1 << 63
    return False
