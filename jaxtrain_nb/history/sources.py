"""The code that a job ran, kept with its journal."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass

from ..capture import Capture
from ..protocol.files import write_whole
from ..protocol.masking import Mask
from ..protocol.typed import Stored
from .journal import Journal

_FILE = "source.json"


@dataclass(frozen=True)
class _StoredSource(Stored):
    text: str


class JobSource(str):
    """Text that shows as itself, without quotes."""

    def __repr__(self) -> str:
        return str(self)

    def diff(self, other: str | None) -> "JobSource":
        """What changes from this source to the other, as a unified diff. Empty if nothing does."""
        if other is None:
            raise ValueError("The other job has no source on record, so there is nothing to compare with.")
        lines = list(difflib.unified_diff(self.splitlines(), other.splitlines(), lineterm=""))
        return JobSource("\n".join(lines[2:]))


def without_variables(capture: Capture, env: Mapping[str, str]) -> str:
    """The capture's source, less the values of `--env` and of this process's secret variables."""
    given = {f"{name}_SECRET": value for name, value in env.items() if capture.header.env.get(name) != value}
    return Mask({**os.environ, **given}).apply(capture.source)


def store(journal: Journal, capture: Capture, env: Mapping[str, str]) -> None:
    write_whole(journal.folder / _FILE, [_StoredSource(without_variables(capture, env)).encode()])


def load(journal: Journal) -> JobSource | None:
    path = journal.folder / _FILE
    try:
        return JobSource(_StoredSource.decode(path.read_bytes(), path).text)
    except (FileNotFoundError, ValueError, TypeError):
        return None
