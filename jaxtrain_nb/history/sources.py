"""The code that a job ran, kept with its journal."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..capture import Capture
from ..options.definitions import Options
from ..protocol.masking import Mask
from ..protocol.origins import Origin
from .job_files import JobFile
from .journal import Journal
from .record import JobRecord

# In the folder of a trial that runs on this machine: what it writes.
TRIAL_FILES = "trial-files"


@dataclass(frozen=True)
class _StoredSource(JobFile):
    FILE = "source.json"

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
    _StoredSource(without_variables(capture, env)).save(journal)


def origin_of(record: JobRecord, capture: Capture, options: Options, tree: Path | None = None) -> Origin:
    """What the job's checkpoints are to remember of it. A trial keeps its files in `tree`, if given."""
    _, *parts = re.split(r"(?m)^# ---- (.*)\n", without_variables(capture, options.env))
    sections = {title: text.strip("\n") for title, text in zip(parts[::2], parts[1::2], strict=True)}
    # A value that cannot be written out has a digest there. The ranks make their own.
    lines = (
        line for line in sections.pop("Constants", "").splitlines() if not re.search(r"  # \w{8}$", line)
    )
    constants = (line.partition(" = ") for line in lines)
    # A session is sent only the code that it lacks, and other bundles are kept small where they can be.
    if record.session or "restore" not in capture.source:
        sections = {title: text for title, text in sections.items() if title == "The cell"}
    return Origin(
        record.id,
        record.name,
        code=sections,
        shown={name: text for name, _, text in constants} | capture.arguments,
        fresh=options.fresh,
        has_named_storage=options.storage is not None,
        is_trial=record.sweep is not None,
        tree=str(tree) if tree and record.sweep else None,
    )


def load(journal: Journal) -> JobSource | None:
    stored = _StoredSource.of(journal)
    return JobSource(stored.text) if stored else None
