"""What a job says and does about the checkpoints of earlier jobs."""

import jax

from ..protocol import records
from ..protocol.wording import plural
from . import provenance
from .context import JobContext
from .folders import EARLIER, Folder
from .loading import SavedStep
from .provenance import Provenance
from .stall_excuses import excused


def tell(checkpoint: SavedStep, job: JobContext | None, ours: Provenance | None) -> records.Inherited | None:
    """Say that another job's checkpoint was restored. Without `ours` it was only read, as for its weights."""
    theirs = checkpoint.manifest.writer
    if job is None or jax.process_index() != 0 or theirs.job == job.origin.id:
        return None
    where = str(checkpoint.folder)
    if ours is None:
        writer = f"job {theirs.name}" if theirs.job else "an earlier run"
        job.emit(records.Note(f"Read step {checkpoint.step:,}, which {writer} saved in {where}."))
        return None
    record = records.Inherited(
        checkpoint.step,
        where,
        writer=theirs.name or theirs.job or None,
        changes=provenance.changes(theirs, ours),
        is_storage=bool(job.storage) and f"{where}/".startswith(f"{Folder(str(job.storage))}/"),
    )
    job.emit(record)
    return record


def start_afresh(folder: Folder, job: JobContext) -> None:
    """Move other jobs' checkpoints aside. A retry leaves those of the attempts before it."""
    steps = [step for step in folder.steps() if job.attempt == 1 or _is_of_another(folder, step, job)]
    aside = f"{EARLIER}{job.origin.id}"
    with excused(job, "moving checkpoints aside", 0) as progress:
        for step in steps:
            folder.move(step, aside, progress)
    if steps:
        job.emit(records.Note(f"--fresh moved {plural(len(steps), 'checkpoint')} to {folder.child(aside)}."))


def _is_of_another(folder: Folder, step: int, job: JobContext) -> bool:
    try:
        return folder.manifest(step).writer.job != job.origin.id
    except ValueError:  # It is damaged, or of a later release.
        return True
