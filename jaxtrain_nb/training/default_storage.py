"""Keeps different runs apart in the storage that a job or a session has when the user names none.

A job's first run has the folder itself, and each later one has `jt-run-N` in it. A retry counts its
runs in the same way, so each finds its own. A session has such a folder for each cell that begins anew.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import jax

from ..protocol import records
from ..protocol.typed import Stored
from . import provenance
from .agreement import gather
from .context import JobContext
from .folders import CELL, RUN, Folder
from .provenance import Provenance

_OWNER = "jt-owner.json"


@dataclass(frozen=True)
class _Owner(Stored):
    """The cell whose `jt.restore` began the runs in a folder."""

    cell: Provenance
    has_finished: bool = False


class DefaultStorage:
    """Chooses the folders of one job, or of one cell. Every rank makes the same calls."""

    def __init__(self, job: JobContext) -> None:
        self._job = job
        self._root = self._cell = Folder(str(job.storage))
        self._run = 1
        self._owner: _Owner | None = None

    def first_run(self, ours: Provenance) -> Folder:
        """A session's cell goes on from the last only if it is the same cell, and was cut short."""
        if self._job.origin.is_in_session:
            self._cell = self._agreed("jt.restore", self._cell_for_restore(ours) if _leads() else None)
        return self._cell

    def next_run(self) -> Folder:
        self._tell_of_new_run(self._cell.numbered(RUN, self._run))
        self._run += 1
        return self._cell.numbered(RUN, self._run)

    def for_save(self, step: int) -> Folder:
        """Without a `jt.restore`, a cell saves where the last one did, unless it counts its steps anew."""
        if not self._job.origin.is_in_session:
            return self._root
        folder = None
        if _leads():
            number = self._root.highest(CELL)
            folder = self._root.numbered(CELL, number).newest_run()
            if self._job.origin.fresh or any(step < saved for saved in folder.steps()):
                folder = self._root.numbered(CELL, number + 1)
        return self._agreed("jt.save", folder)

    def newest(self) -> Folder:
        return self._agreed("jt.restore", self._root.newest_run() if _leads() else None)

    def finish(self) -> None:
        if self._owner:
            with suppress(OSError):  # Then the same cell, run again, resumes, and says so.
                self._cell.place.write(_OWNER, replace(self._owner, has_finished=True).encode())

    def _cell_for_restore(self, ours: Provenance) -> Folder:
        number = self._root.highest(CELL)
        folder = self._root.numbered(CELL, number)
        owner = _owner_of(folder)
        if self._job.origin.fresh or (owner and (owner.has_finished or provenance.changes(owner.cell, ours))):
            self._tell_of_new_run(self._root.newest_run())
            folder = self._root.numbered(CELL, number + 1)
        self._owner = _Owner(ours)
        folder.place.write(_OWNER, self._owner.encode())
        return folder

    def _tell_of_new_run(self, earlier: Folder) -> None:
        if _leads() and (steps := earlier.steps()):
            self._job.emit(
                records.Note(
                    "jt.restore began a new run, at step 0. To go on from step "
                    f"{steps[-1]:,} of the run before, give it and jt.save storage={str(earlier)!r}."
                )
            )

    def _agreed(self, purpose: str, folder: Folder | None) -> Folder:
        return Folder(gather(purpose, str(folder))[0])


def _owner_of(folder: Folder) -> _Owner | None:
    try:
        return _Owner.decode(b"".join(folder.place.read(_OWNER)), f"{folder}/{_OWNER}")
    except FileNotFoundError:  # No cell has begun a run there.
        return None
    except (ValueError, TypeError):  # It is damaged, so the run is not known to be the same.
        return _Owner(Provenance(), has_finished=True)


def _leads() -> bool:
    return jax.process_index() == 0
