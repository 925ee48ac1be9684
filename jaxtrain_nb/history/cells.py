"""The jobs that run on an allocation: a session's cells, and the jobs of warm nodes.

Their records arrive in the allocation's stream, each with its job's id, and are sorted into journals here.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..node.record_file import CELLS
from ..protocol.events import Event
from ..protocol.files import write_whole
from ..protocol.records import Submitted
from .job_files import Found, JobFile
from .journal import Journal
from .record import ID_PATTERN, read_shared


@dataclass(frozen=True)
class Place(JobFile):
    """Where a job runs: its allocation's name, and how much of that one's streams is no news to it."""

    FILE = "in-session.json"

    session: str
    offsets: dict[str, int] = field(default_factory=dict)


def register(allocation: Journal, cell: Journal) -> None:
    """From now on, the cell's records go into its journal."""
    Place(allocation.record.name, stream_sizes(allocation)).save(cell)
    (allocation.folder / CELLS).mkdir(exist_ok=True)
    write_whole(allocation.folder / CELLS / cell.record.id, [cell.folder.name.encode()])


def unregister(allocation: Journal, job: str) -> None:
    """Its further records are dropped. An empty file stays, so that it is not taken for another machine's."""
    write_whole(allocation.folder / CELLS / job, [])


def allocation_of(cell: Journal) -> Journal | None:
    """None if it has been deleted, or replaced by another of its name."""
    journal = Journal.find(place.session) if (place := Place.of(cell)) else None
    return journal if journal and journal.record.id == cell.record.allocation else None


def find(allocation: Journal, job: str) -> Journal | None:
    with suppress(FileNotFoundError):  # It is another notebook's.
        name = (allocation.folder / CELLS / job).read_text()
        journal = _opened(allocation.folder.with_name(name), job) if name else None
        return journal if journal and journal.exists() else None
    return None


def registered(allocation: Journal) -> list[str]:
    """The ids of the jobs that have been sent to it. Some may have been deleted."""
    return [path.name for path in allocation.folder.glob(f"{CELLS}/[!.]*")]


def any_of(allocation: Journal) -> bool:
    return any(find(allocation, job) for job in registered(allocation))


def all_of(allocation: Journal) -> list[Journal]:
    return [each for each in Journal.all() if each.record.allocation == allocation.record.id]


def sort_out(allocation: Journal, events: Iterable[Event[Any]]) -> list[Event[Any]]:
    """Append each job's records to its journal, if it has one here. Returns the allocation's own."""
    by_job: dict[str | None, list[Event[Any]]] = {}
    for event in events:
        by_job.setdefault(event.job, []).append(event)
    for job, its_events in by_job.items():
        if not job or not ID_PATTERN.fullmatch(job):
            continue
        if not (allocation.folder / CELLS / job).exists():
            _adopt(allocation, its_events[0])
        if journal := find(allocation, job):
            with suppress(FileNotFoundError):  # It has just been deleted.
                journal.append(replace(event, job=None) for event in its_events)
    return by_job.get(None, [])


def stream_sizes(journal: Journal) -> dict[str, int]:
    with os.scandir(journal.streams) as streams:
        return {each.name: each.stat().st_size for each in streams}


@lru_cache(maxsize=64)
def _opened(folder: Path, job: str) -> Journal | None:
    """Kept, since a journal remembers where its streams end."""
    journal = Journal.open(folder)
    return journal if journal and journal.record.id == job else None


def _adopt(allocation: Journal, first: Event[Any]) -> None:
    """Put on record a job that another machine has sent to warm nodes."""
    if not isinstance(first.data, Submitted):
        return
    nodes, found = allocation.record, read_shared(first.data.description, "A job on warm nodes")
    if not found or found.id != first.job or found.is_allocation:
        return
    # Others can write the description, so it has no say in which backend is opened.
    record = replace(
        found, backend=nodes.backend, location=nodes.location, nodes=nodes.nodes, warm_nodes=nodes.id
    )
    with Journal.create(record) as journal:
        Found(record.name).save(journal)
        register(allocation, journal)
