"""What the cell of a job and its views, which may be in other processes, know of each other."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..protocol.errors import JaxtrainError
from ..protocol.files import locked
from .job_files import JobFile, Summary
from .journal import Journal

_WAITER = "waiter-"


@dataclass(frozen=True)
class CellOrigin(JobFile):
    """The cell that first showed a job, which as a rule is the one that started it.

    Attributes:
        notebook: Its notebook's path, if the kernel was told.
        run: Tells one run of the cell from the next.
        earlier: The ids of the jobs that its earlier runs had left unfinished.
    """

    FILE = "origin.json"

    notebook: str
    cell: str
    run: str
    earlier: list[str] = field(default_factory=list)


def origin_of(journal: Journal) -> CellOrigin | None:
    with suppress(OSError, JaxtrainError):  # Views do without it.
        return CellOrigin.of(journal)
    return None


def notebook_with(origin: CellOrigin, job_id: str) -> str | None:
    """The saved notebook that has the cell now, in the folder where it was. It may have been renamed.

    Copies of a notebook have the same cell, so one whose outputs name the job is preferred.
    """
    first, found = Path(origin.notebook), None
    others = sorted(set(first.parent.glob("*.ipynb")) - {first}) if first.is_absolute() else []
    for path in [first, *others]:
        with suppress(OSError):  # It is gone, or not this user's to read.
            content = path.read_bytes()
            if f'"{origin.cell}"'.encode() in content:
                if job_id.encode() in content:
                    return str(path)
                found = found or str(path)
    return found


def note_origin(journal: Journal, notebook: str, cell: str, run: str) -> None:
    earlier = []
    # A session runs one cell at a time, and its cells must start at once however many jobs are on record.
    for folder in () if journal.record.session else Journal.folders():
        if not os.path.exists(f"{folder}/{Summary.FILE}") and os.path.exists(f"{folder}/{CellOrigin.FILE}"):
            with suppress(JaxtrainError):  # A job that cannot be read is not pointed out.
                other = Journal.open(Path(folder))
                its = origin_of(other) if other else None
                if other and its and (its.notebook, its.cell) == (notebook, cell) and its.run != run:
                    earlier.append(other.record.id)
    with suppress(OSError):  # The job may be deleted, or the disk full.
        CellOrigin(notebook, cell, run, earlier).save(journal)


@contextmanager
def awaiting(journal: Journal) -> Iterator[Callable[[], bool]]:
    """Let views know that a cell waits for the job. Gives a test of whether one has asked it to detach.

    The sign is a locked file, so it goes with a kernel that is killed.
    """
    path = journal.folder / f"{_WAITER}{secrets.token_hex(4)}"
    with ExitStack() as stack:
        stack.callback(path.unlink, missing_ok=True)
        with suppress(OSError):  # Views then offer no Detach button.
            stack.enter_context(locked(path))
        signed = path.exists()
        yield lambda: signed and not path.exists() and journal.exists()


def is_awaited(journal: Journal) -> bool:
    for path in journal.folder.glob(f"{_WAITER}*"):
        # No cell has waited for it.
        with suppress(FileNotFoundError), locked(path, wait=False, mode="r+b") as free:
            if not free:
                return True
    return False


def detach_cells(journal: Journal) -> None:
    for path in journal.folder.glob(f"{_WAITER}*"):
        path.unlink(missing_ok=True)
