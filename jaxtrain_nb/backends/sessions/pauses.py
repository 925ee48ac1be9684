"""What a paused session has left, on its way to the ranks that resume it.

A session that is idle, or must leave its nodes, ends with one blob for each rank. The next session of
that name inherits them, and keeps them until its ranks have taken them up.
"""

import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ...history import failures
from ...history.job_files import Closed
from ...history.journal import Journal
from ...history.numbering import node_of
from ...history.state import JobState
from ...node.blob_storage import BlobStorage
from ...protocol import blobs, kept
from ...protocol.files import link_or_copy
from ...protocol.records import Blob, Status
from ...protocol.requests import RunCell, Task
from ...protocol.typed import Stored
from ...protocol.wording import size_text
from ..base import Backend, Pipe, fetched

# In a session's journal: the description of a pause, and its parts by digest, unless they are in storage.
INHERITED = "inherited"


@dataclass(frozen=True)
class Pause(Stored):
    """A description of what a paused session has left.

    `session` is the id of the one that paused, and `line` its options. `parts` are by rank.
    """

    session: str
    parts: list[Blob]
    line: str | None = None

    @property
    def is_in_storage(self) -> bool:
        return any(part.way == "storage" for part in self.parts)


def find(state: JobState, journal: Journal) -> Pause | None:
    """What the next cell would go on from, if the session has ended with its variables saved."""
    on_purpose = Closed.of(journal) or (state.status is Status.CANCELLED and not state.end_reason)
    if on_purpose or not state.status.finished:
        return None
    pause = _inherited(journal)
    if pause and pause.session == journal.record.id:
        return pause
    left = [rank.blobs.get(kept.PAUSED) for rank in state.ranks]
    # A pod that held its part for the notebook has ended by now.
    parts = [part for part in left if part and (part.way != "exec" or fetched(journal, 0, part))]
    if len(parts) == len(left):
        return Pause(journal.record.id, parts, journal.record.line)
    return None if state.has_resumed else pause


def whereabouts(pause: Pause, journal: Journal, backend: Backend) -> str:
    """Where it waits, and how to free that room."""
    record = journal.record
    if pause.is_in_storage:
        place = BlobStorage.of_pause(record.storage or "", pause.session).place
    elif _inherited(journal) == pause or all(fetched(journal, *each) for each in enumerate(pause.parts)):
        place = str(journal.folder)
    else:
        place = backend.pipe(journal).blob_place
    size = size_text(sum(part.size or 0 for part in pause.parts))
    return (
        f"Session {record.name}'s variables and files ({size}) wait in {place}, for its next cell. "
        f"`jt.session({record.name!r}).close()` frees that space."
    )


def why_ended(state: JobState, journal: Journal) -> str:
    """The rest of "Session NAME has ended: "."""
    if Closed.of(journal) and kept.PAUSED in state.ranks[0].blobs:
        return "it was closed."
    if state.status is Status.FAILED:
        why = failures.explain(state.failures).rstrip(".") + "."
    else:
        why = f"{state.end_reason or ('it was closed' if Closed.of(journal) else 'it was cancelled')}."
    if loss := _why_there_is_none(state, journal):
        first, newline, rest = why.partition("\n")
        return f"{first.rstrip('.')}. {loss}{newline}{rest}"
    return why


def _why_there_is_none(state: JobState, journal: Journal) -> str | None:
    """For an ended session that was to pause, and did not."""
    causes = {failure.cause: failure for failure in reversed(state.failures)}
    left = [rank.blobs.get(kept.PAUSED) for rank in state.ranks]
    if Closed.of(journal) or find(state, journal):
        return None
    if "pause" in causes:
        return f"It could not pause. {causes['pause'].first_line}."
    if all(left):
        return (
            "It paused, but its variables did not reach this machine before its pods ended. A session with "
            "a --storage keeps them there."
        )
    if "preempted" in causes and state.status is Status.FAILED:
        return "It could not pause, since its ranks had not saved their variables in time. Raise --grace."
    return None


def bring_home(pause: Pause, pipe: Pipe) -> None:
    """Afterwards the ended session's `INHERITED` has all that the next one needs of it."""
    journal, parts, paths = pipe.journal, [], {}
    if _inherited(journal) == pause:
        return
    for rank, part in enumerate(pause.parts):
        if part.way != "storage":
            path = pipe.fetch(node_of(journal, rank), part)
            part = part if part.digest else blobs.describe(blobs.read_file(path))
            paths[part.digest] = path
        parts.append(part)
    drop_inherited(journal)
    shutil.rmtree(journal.folder / INHERITED, ignore_errors=True)  # What an interrupted try has left.
    folder = blobs.BlobFolder(journal.folder / INHERITED)
    # The description comes last, and until it is there the parts stay where the next try finds them.
    for digest, path in paths.items():
        link_or_copy(path, folder.path(digest))
    replace(pause, parts=parts).store(_description(journal))


def request_for(journal: Journal) -> RunCell | None:
    """The turn that must come before any cell, in a session that has inherited."""
    if not (pause := _inherited(journal)):
        return None
    folder = str(journal.folder / INHERITED)
    return RunCell(
        f"{journal.record.id}-resume",
        Task.RESUME,
        folder,
        parts=pause.parts,
        saved_by=pause.session,
        has_other_options=pause.line not in (None, journal.record.line),
    )


def send_parts(request: RunCell, pipe: Pipe) -> RunCell:
    """For ranks that do not see the notebook's disk. Returns the request as they are to get it."""
    folder, ranks = blobs.BlobFolder(Path(str(request.folder))), range(len(request.parts))
    for part in request.parts:
        if part.way != "storage":
            pipe.put(part, blobs.read_file(folder.path(part.digest)))
    by_node = sorted(ranks, key=lambda rank: node_of(pipe.journal, rank))
    return replace(request, folder=None, parts=[request.parts[rank] for rank in by_node])


def drop_inherited(journal: Journal) -> None:
    if pause := _inherited(journal):
        _clear_storage(journal, pause)
        shutil.rmtree(journal.folder / INHERITED, ignore_errors=True)


def drop(state: JobState, journal: Journal) -> None:
    """Free the room of all that an ended session has inherited, or has left."""
    drop_inherited(journal)
    left = {rank.rank: rank.blobs[kept.PAUSED] for rank in state.ranks if kept.PAUSED in rank.blobs}
    for rank, part in left.items():
        if path := fetched(journal, rank, part):
            path.unlink()
    _clear_storage(journal, Pause(journal.record.id, [*left.values()]))


def _clear_storage(journal: Journal, pause: Pause) -> None:
    if journal.record.storage and pause.is_in_storage:
        with suppress(OSError):  # The storage may be closed to the notebook.
            BlobStorage.of_pause(journal.record.storage, pause.session).remove()


def _description(journal: Journal) -> Path:
    return journal.folder / INHERITED / "pause.json"


def _inherited(journal: Journal) -> Pause | None:
    with suppress(FileNotFoundError):  # The session inherited nothing.
        return Pause.decode(_description(journal).read_bytes(), f"Session {journal.record.name}'s pause")
    return None
