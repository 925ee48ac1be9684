"""Which job a program belongs to, as its checkpoints record it."""

from dataclasses import dataclass, field
from pathlib import Path

from .typed import Stored

_FILE = "origin.json"


@dataclass(frozen=True)
class Origin(Stored):
    """A job, or a session's cell, as the notebook describes it. It is stored in the bundle.

    Attributes:
        code: The sections of its source by title, with secrets masked.
        shown: Short texts for its arguments and constants.
        fresh: Whether it has `--fresh`.
        has_named_storage: Whether the user gave `--storage`, so that other jobs may use the place too.
        is_in_session: Whether it shares its default storage with other cells.
        is_trial: Whether it is a trial of a sweep.
        tree: For a trial on the notebook's disk, the folder that gets the files which it writes.
    """

    id: str
    name: str = ""
    code: dict[str, str] = field(default_factory=dict)
    shown: dict[str, str] = field(default_factory=dict)
    fresh: bool = False
    has_named_storage: bool = True
    is_in_session: bool = False
    is_trial: bool = False
    tree: str | None = None

    def write(self, bundle: Path) -> None:
        (bundle / _FILE).write_bytes(self.encode())

    @classmethod
    def read(cls, bundle: Path) -> "Origin | None":
        """None for a bundle that runs no user's code, such as a probe's."""
        try:
            return cls.decode((bundle / _FILE).read_bytes(), "The bundle")
        except FileNotFoundError:
            return None
