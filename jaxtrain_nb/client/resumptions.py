"""Telling people that a job went on from another job's checkpoint, whether or not a view shows the job."""

import sys

from ..history.state import JobState
from ..protocol.records import Inherited

_MOST_JOBS = 3
# The jobs of which this process has told already.
_told: set[str] = set()


def notices(state: JobState) -> list[tuple[str, str]]:
    """For each such checkpoint, "warning" or "note", and the text."""
    idle = is_idle(state)
    return [("warning" if each.changes or idle else "note", _text(each, idle)) for each in state.inherited]


def is_idle(state: JobState) -> bool:
    """Whether the job succeeded with only what another had trained.

    A job that starts from weights outside its storage may train without saving. Its reports show that.
    """
    has_reported_steps = state.steps_per_second is not None
    return any(each.is_idle and (each.is_storage or not has_reported_steps) for each in state.inherited)


def note_shown(job_id: str) -> None:
    _told.add(job_id)


def announce(*states: JobState) -> None:
    """Print the notices, unless a view has shown them."""
    untold = [state for state in states if state.inherited and state.record.id not in _told]
    _told.update(state.record.id for state in untold)
    for state in untold[:_MOST_JOBS]:
        for _, text in notices(state):
            print(f"Job {state.record.name}: {text}", file=sys.stderr)
    if len(untold) > _MOST_JOBS:
        print(f"{len(untold) - _MOST_JOBS} more resumed from the checkpoints of others.", file=sys.stderr)


def _text(record: Inherited, idle: bool) -> str:
    writer = f"job {record.writer}" if record.writer else "an earlier run"
    text = f"Resumed from step {record.step:,}, which {writer} saved in {record.folder}."
    if idle:
        text = f"Trained no step: jt.save got none after {record.step:,}. {text}"
    text += " To start anew, add --fresh." if record.is_storage else " To start anew, give another storage=."
    if record.changes:
        return "\n    ".join([f"{text}\nChanged since then:", *record.changes])
    if record.writer:
        return f"{text} No change was found in the code or its values."
    return f"{text} The checkpoint does not say what code wrote it."
