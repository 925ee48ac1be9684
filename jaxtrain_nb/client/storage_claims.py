"""Refuses a job at once if one of our own is saving in its storage. The ranks look for anybody else's."""

from ..history.journal import Journal
from ..history.record import JobRecord
from ..protocol.errors import JaxtrainError, SubmitError
from .feed import Feed


def check(record: JobRecord) -> None:
    """Call once the job is on record, so that of two that start together, the later one is refused."""
    for journal in Journal.all() if _place(record) else ():
        other = journal.record
        if _place(other) == _place(record) and (other.created, other.id) < (record.created, record.id):
            try:
                running = Feed.of(journal).summary().ended is None
            except JaxtrainError:  # A job that was deleted, or cannot be read, bars no other.
                continue
            if running:
                raise SubmitError(
                    f"Job {other.name} is still using --storage {record.storage}, and two jobs would spoil "
                    "each other's checkpoints. Wait for it, cancel it, or choose another --storage."
                )


def _place(record: JobRecord) -> tuple[object, ...] | None:
    """Jobs that use no checkpoints may share a folder. A path means the same only on one backend."""
    if record.session or record.is_warm or not record.storage or "orbax-checkpoint" not in record.versions:
        return None
    return record.storage.rstrip("/"), "://" in record.storage or record.location
