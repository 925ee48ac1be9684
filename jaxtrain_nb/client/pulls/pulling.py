"""Brings what a finished job changed into the notebook."""

import difflib
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...history import changes
from ...history.cells import Place
from ...history.journal import Reader as JournalReader
from ...history.state import JobState
from ...protocol import kept
from ...protocol.errors import JobFailed
from ...protocol.records import Touched
from ...protocol.requests import Task
from ...protocol.wording import name_variables
from ...shipping import references, results, sources
from ...shipping.sync.pulls import Shards
from ..feed import Feed
from ..sessions import session_ranks, starting, turns
from . import file_copies, from_job, from_session
from .applying import Applied


@dataclass
class Pulled:
    """What a pull brought into the notebook.

    `news` are the `names` that are not imports. `problems` says why a name or a path did not come.
    """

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
        pulled = _from_job(feed, wanted, rank, known=[*files, *notebook()])
        if not changed:
            pulled.problems[""] = _why_nothing(state, rank)
    chosen = {path: writers for path, writers in files.items() if path in wanted or not wanted}
    pulled.files, problems = file_copies.copy(feed, chosen, pulled.rank, Path.cwd())
    pulled.problems |= problems
    return pulled


def pull_session(
    ranks: session_ranks.Ranks, choice: str, names: Sequence[str], rank: int, mentions: Sequence[str] = ()
) -> Pulled:
    """The ranks' values as they are now. `choice` and `mentions` are as in `Pull`."""
    name = ranks.feed.journal.record.name
    link, pulled = ranks.link_to(notebook()), Pulled(rank)
    held = from_session.device_arrays(link)
    request = from_session.request_for(link, choice, rank, mentions)
    with turns.task(ranks.feed, Task.PULL, names=list(names), **request) as feed:
        ranks.link_to(link.namespace)  # Cells that were ahead of the pull have ended since.
        file = _values_file(feed, rank)
        stored = file.index["variables"] if file else {}
        named = names if choice == "named" else ()
        known = [*stored, *(set(ranks.remote.variables) - set(named))]
        pulled.problems = _left_behind(feed, named, rank, known, f"Session {name}")
        if file:
            applied = from_session.apply(link, file, _shards(feed, rank), request)
            pulled.cautions = applied.cautions("the ranks", f"jt.session({name!r})")
            _note(pulled, applied, first=())
    del held
    return pulled


def _after_cell(feed: Feed, wanted: Sequence[str], rank: int) -> Pulled:
    record = feed.journal.record
    ranks = session_ranks.find(place.session) if (place := Place.of(feed.journal)) else None
    if ranks:
        ranks.await_leaving()
    if not ranks or record.session not in ranks.lineage or ranks.is_gone:
        raise JobFailed(
            f"Job {record.name} left its variables in a session that has ended, so they are gone."
        )
    ranks = starting.resumed(ranks, {})
    if wanted:
        return pull_session(ranks, "named", wanted, rank)
    said = (event.data for event in JournalReader(feed.journal).read() if event.rank == rank)
    touched = next((each for each in said if isinstance(each, Touched)), Touched([]))
    return pull_session(ranks, "cell", touched.names, rank, touched.mentions)


def _from_job(feed: Feed, wanted: Sequence[str], rank: int, known: list[str]) -> Pulled:
    """`known` are further names that may be wanted."""
    state, pulled, file = feed.refresh(), Pulled(rank), _values_file(feed, rank)
    stored = file.index["variables"] if file else {}
    pulled.problems = _left_behind(feed, wanted, rank, [*stored, *known], f"Job {state.record.name}")
    if not file:
        return pulled
    applied = from_job.apply(notebook(), state.record.id, file, _shards(feed, rank), wanted)
    pulled.cautions = applied.cautions("the job", "job") + _after_a_failure(state, applied)
    changed = state.ranks[rank].changed
    _note(pulled, applied, first=changed.names if changed else ())
    return pulled


def _after_a_failure(state: JobState, applied: Applied) -> list[str]:
    if changes.ended_in_step(state):
        return []
    cautions = []
    if applied.joined:
        cautions.append(
            "The ranks stopped at different places, so the parts of a sharded array, such as "
            f"`{applied.joined[-1]}`, may be from different steps."
        )
    if differing := [name for name in changes.differing(state) if name in applied.names]:
        cautions.append(f"The ranks stopped at different places, and differ in {name_variables(differing)}.")
    return cautions


def _left_behind(
    feed: Feed, wanted: Sequence[str], rank: int, known: Collection[str], of: str
) -> dict[str, str]:
    """Why each of the wanted names was not kept. Raises ValueError for one that nobody knows."""
    state = feed.refresh()
    left = changes.left_behind(state, rank)
    for name in wanted:
        if name not in left and name not in known:
            guesses = difflib.get_close_matches(name, [*known, *left], 1)
            hint = f" Did you mean `{guesses[0]}`?" if guesses else ""
            raise ValueError(f"{of} did not assign or change `{name}`.{hint}")
    return {name: reason for name, reason in left.items() if name in wanted or not wanted}


def _note(pulled: Pulled, applied: Applied, first: Collection[str]) -> None:
    pulled.problems |= applied.problems
    pulled.names = [name for name in applied.names if name not in applied.kept]
    news = (name for name in pulled.names if not references.is_imported(notebook().get(name)))
    pulled.news = sorted(news, key=lambda name: name not in first)


def notebook() -> dict[str, Any]:
    shell = sources.running_shell()
    namespace: dict[str, Any] = shell.user_global_ns if shell else vars(sys.modules["__main__"])
    return namespace


def _values_file(feed: Feed, rank: int) -> results.ResultFile | None:
    state = feed.refresh()
    if kept.VALUES not in state.ranks[rank].blobs:
        return None
    try:
        return results.ResultFile(feed.fetch(rank, kept.VALUES), rank)
    except results.ResultError as error:
        raise JobFailed(f"What job {state.record.name} changed cannot be had: {error}") from error.__cause__


def _shards(feed: Feed, rank: int) -> Shards:
    state = feed.refresh()

    def shards() -> Iterator[tuple[int, Path]]:
        holders = (each.rank for each in state.ranks if kept.SHARDS in each.blobs)
        in_step = (holder for holder in holders if holder == rank or not changes.ran_ahead(state, holder))
        return ((holder, feed.fetch(holder, kept.SHARDS)) for holder in in_step)

    return shards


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
