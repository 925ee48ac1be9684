"""The checkpoints that go with a job when it is deleted."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ..history.journal import Journal, Reader
from ..protocol.records import Checkpoint
from ..protocol.wording import size_text

_MOST_NAMED = 10


def checkpoints_of(journal: Journal) -> str | None:
    """What and where they are, if the job keeps any in its own folder, here or on its hosts."""
    record, folder = journal.record, journal.folder / "checkpoints"
    if size := _size(folder):
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
        earlier = f"{len(names) - _MOST_NAMED} more and " if len(names) > _MOST_NAMED else ""
        return f"{earlier}{', '.join(names[-_MOST_NAMED:])} ({size_text(size)}) in {folder}"
    if record.storage and re.search(rf"/{re.escape(record.id)}(\.\d+)?/checkpoints$", record.storage):
        said = (event.data for event in Reader(journal, skim=True).read())
        if steps := [each.step for each in said if isinstance(each, Checkpoint)]:
            return f"those up to step {max(steps)} in {record.storage}, on its {record.backend} hosts"
    return None


def _size(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(OSError):  # It was removed meanwhile.
            if path.is_file():
                size += path.stat().st_size
    return size
