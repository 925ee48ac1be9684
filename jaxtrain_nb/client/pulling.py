"""Brings what a finished job changed into the notebook."""

import difflib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..capture.assignments import Assignments
from ..history import changes
from ..history.journal import Reader as JournalReader
from ..history.state import JobState
from ..protocol import kept
from ..protocol.errors import JobFailed
from ..protocol.records import Touched
from ..shipping import references, results, sources
from ..shipping.changes.reading import Reader
from . import file_copies, turns
from .feed import Feed, session_feed


@dataclass
class Pulled:
    """`news` are the `names` that are not imports. `problems` says why a name or a path did not come."""

    rank: int
    names: list[str] = field(default_factory=list)
    news: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)


def pull(feed: Feed, wanted: Sequence[str], rank: int) -> Pulled:
    """With nothing `wanted`, everything. Raises JobFailed if the job has left nothing to look at."""
    state = feed.refresh()
    files = changes.files(state)
    variables = [name for name in wanted if name not in files]
    if state.record.session:
        pulled = _after_cell(feed, variables, rank) if variables or not wanted else Pulled(rank)
    else:
        rank = changes.best_rank(state) if rank == 0 else rank
        changed = state.ranks[rank].changed
        if not (changed and changed.from_cell) and (not files or variables):
            raise JobFailed(_why_nothing(state, rank))
        pulled = _set_variables(
            feed, wanted, rank, known=[*files, *_notebook()], of=f"Job {state.record.name}"
        )
        if not changed:
            pulled.problems[""] = _why_nothing(state, rank)
    chosen = {path: writers for path, writers in files.items() if path in wanted or not wanted}
    pulled.files, problems = file_copies.copy(feed, chosen, pulled.rank, Path.cwd())
    pulled.problems |= problems
    return pulled


def from_session(session: Feed, names: Sequence[str], rank: int, named: bool) -> Pulled:
    """The ranks' values as they are now. Unless they are `named`, those that the notebook has are left."""
    with turns.task(session, "pull" if named else "pull-changed", names=list(names), rank=rank) as feed:
        of = f"Session {session.journal.record.name}"
        pulled = _set_variables(feed, names if named else (), rank, known=[], of=of)
    assignments = Assignments.of(_notebook())
    for name in pulled.names:
        assignments.note(name, feed.journal.record.created)
        assignments.changed_at(name)
    return pulled


def _after_cell(feed: Feed, wanted: Sequence[str], rank: int) -> Pulled:
    if not (session := session_feed(feed.journal)) or session.refresh().status.finished:
        raise JobFailed(
            f"Job {feed.journal.record.name} left its variables in a session, whose ranks have ended. If the "
            "session was only paused, pull them from it by name."
        )
    said = (event.data for event in JournalReader(feed.journal).read() if event.rank == rank)
    touched = [name for record in said if isinstance(record, Touched) for name in record.names]
    return from_session(session, wanted or touched, rank, named=bool(wanted))


def _set_variables(feed: Feed, wanted: Sequence[str], rank: int, known: list[str], of: str) -> Pulled:
    """`known` are further names that may be wanted."""
    state, pulled, namespace = feed.refresh(), Pulled(rank), _notebook()
    source = state.ranks[rank]
    reader = _reader(feed, state, rank, namespace) if kept.VALUES in source.blobs else None
    stored = reader.names if reader else []
    left = changes.left_behind(state, rank)
    for name in wanted:
        if name not in (*stored, *left, *known):
            guesses = difflib.get_close_matches(name, [*stored, *left, *changes.files(state)], 1)
            hint = f" Did you mean `{guesses[0]}`?" if guesses else ""
            raise ValueError(f"{of} did not assign or change `{name}`.{hint}")
    pulled.problems = {name: reason for name, reason in left.items() if name in wanted or not wanted}
    if reader:
        names = [name for name in stored if name in wanted or not wanted]
        pulled.problems |= reader.pull(names)
        if reader.joined and not changes.ended_in_step(state):
            pulled.cautions.append(
                "The ranks stopped at different places, so the parts of a sharded array, such as "
                f"`{reader.joined[-1]}`, may be from different steps."
            )
        if not wanted:
            reader.pull_generators()
        pulled.names = [name for name in names if name not in pulled.problems]
        had = source.changed.names if source.changed else []
        news = (name for name in pulled.names if not references.is_imported(namespace[name]))
        pulled.news = sorted(news, key=lambda name: name not in had)
    return pulled


def _notebook() -> dict[str, Any]:
    shell = sources.running_shell()
    namespace: dict[str, Any] = shell.user_global_ns if shell else vars(sys.modules["__main__"])
    return namespace


def _reader(feed: Feed, state: JobState, rank: int, namespace: dict[str, Any]) -> Reader:
    def shards() -> Iterator[tuple[int, Path]]:
        holders = (each.rank for each in state.ranks if kept.SHARDS in each.blobs)
        in_step = (holder for holder in holders if holder == rank or not changes.ran_ahead(state, holder))
        return ((holder, feed.fetch(holder, kept.SHARDS)) for holder in in_step)

    try:
        return Reader(feed.fetch(rank, kept.VALUES), rank, shards, namespace)
    except results.ResultError as error:
        raise JobFailed(f"What job {state.record.name} changed cannot be had: {error}") from error.__cause__


def _why_nothing(state: JobState, rank: int) -> str:
    name = state.record.name
    if state.record.pipe == 1:
        return (
            f"Job {name} was run by an earlier jaxtrain-nb, which did not keep what a cell changed. "
            "Use job.result(), or run the cell again."
        )
    if any(each.changed and not each.changed.from_cell for each in state.ranks):
        return (
            f"Job {name} ran a function and not a cell, so it has no variables to pull. "
            "Return what you need from the function, and take it from job.result()."
        )
    return (
        f"Rank {rank} of job {name} kept no variables: it was killed, or the job ended before "
        "the cell began. For work that must outlive its process, use jt.save."
    )
