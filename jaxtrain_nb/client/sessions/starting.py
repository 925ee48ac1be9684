"""Starts a session's ranks: empty, or with what the paused session of that name has left."""

import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...backends.sessions import outbox, pauses
from ...capture import Capture, capture_call
from ...history.journal import Journal, Reader, private_folder
from ...history.record import JobRecord
from ...options import config
from ...options.definitions import Options
from ...protocol.errors import BackendError, SubmitError
from ...protocol.files import locked
from ...protocol.records import Names, Warning
from ...protocol.wording import plural
from .. import submission
from ..feed import OwnStorage
from ..option_scopes import OF_THE_RANKS
from .session_ranks import Ranks, WorkingFolder, find

DEFAULT_IDLE_TIMEOUT = 1800.0
_INHERITED_FILES = ("checkpoints", pauses.INHERITED)


def start(name: str, capture: Capture, options: Options, given: Collection[str]) -> tuple[Ranks, list[str]]:
    """Start it, unless another notebook just has. Also returns what the user should be told."""
    if options.retries and "retries" in given:
        raise SubmitError(
            "--retries starts ranks afresh, and a session would lose its variables. Leave it out."
        )
    with _one_at_a_time():
        notices, old = [], find(name)
        if old and not old.has_ended:
            return old, []
        if old:
            notices.append(
                f"These are new, empty ranks. The earlier session {name} has ended: {_why_ended(old)}"
            )
            pauses.drop(old.feed.state, old.feed.journal)
        ranks = _replace(old, name, capture, options, given)
    said = (event.data for event in Reader(ranks.feed.journal).read())
    return ranks, notices + [each.message for each in said if isinstance(each, Warning)]


def resume(paused: Ranks, given: Mapping[str, Any], capture: Capture | None = None) -> tuple[Ranks, str]:
    """Start the ranks again, unless another notebook just has. `capture` is that of their first cell.

    They have their old options, apart from those that are `given`.
    """
    record = paused.feed.journal.record
    paused.check(given)
    options = config.resolve(paused.options_again({k: v for k, v in given.items() if k != "session"}))
    if options.nodes != record.nodes:  # --hosts can say so too.
        raise SubmitError(
            f"Session {record.name} is paused, and can resume only on {plural(record.nodes, 'node')}."
        )
    capture = capture or capture_call(int, include=options.include)
    capture = replace(capture, versions=capture.versions | record.versions)
    with _one_at_a_time():
        old = find(record.name) or paused
        if not (pause := old.pause):
            return old, ""
        try:
            pauses.bring_home(pause, old.feed.pipe)
        except (BackendError, OSError) as error:
            raise SubmitError(
                f"Session {record.name} is paused, but its variables cannot be had now. {error}\n"
                f"Try again, or start empty ranks with `jt.session({record.name!r}).restart()`."
            ) from None
        notice = f"Session {record.name} was paused, and goes on in new ranks. The cause: {_why_ended(old)}"
        ranks = _replace(old, record.name, capture, options, ())
        ranks.feed.refresh(patience=0)
    return ranks, notice


def resumed(ranks: Ranks, given: Mapping[str, Any]) -> Ranks:
    """Those ranks, or if they are paused, the ones that follow them."""
    if not ranks.pause:
        return ranks
    ranks, notice = resume(ranks, given)
    if notice:
        print(notice, file=sys.stderr)
    return ranks


def _one_at_a_time() -> AbstractContextManager[bool]:
    return locked(private_folder("cache") / "sessions.lock")


def _why_ended(old: Ranks) -> str:
    return pauses.why_ended(old.feed.state, old.feed.journal).partition("\n")[0]


def _replace(
    old: Ranks | None, name: str, capture: Capture, options: Options, given: Collection[str]
) -> Ranks:
    own = {key: getattr(options, key) for key in OF_THE_RANKS}
    ranks_options = replace(Options(**own), name=name, retries=0, keep_warm=None, dataset={})
    ignored = [key for key in given if key in OF_THE_RANKS and key != "keep_warm"]
    empty = capture.emptied(name, keep_files=bool(options.pip or options.requirements))
    if old and old.pause and WorkingFolder.of(old.feed.journal) == WorkingFolder(is_own=True):
        empty = replace(empty, needs_own_folder=True)
    with _set_aside(old) as aside:
        furnish = partial(_inheriting, aside, old)
        submission.start(
            empty,
            ranks_options,
            ignored,
            idle_timeout=options.keep_warm or DEFAULT_IDLE_TIMEOUT,
            furnish=furnish,
        )
    ranks = find(name)
    assert ranks
    WorkingFolder(empty.needs_own_folder).save(ranks.feed.journal)
    _, options = submission.completed(capture, options)
    ranks.options, ranks.is_used = replace(options, retries=0), True
    return ranks


@contextmanager
def _set_aside(old: Ranks | None) -> Iterator[Path | None]:
    """Free an ended session's name, and give its folder. It is removed, or after an error put back."""
    if not old:
        yield None
        return
    old.feed.leave_backend()
    folder = old.feed.journal.folder
    aside = folder.rename(folder.with_name(f".ended-{old.feed.journal.record.id}"))
    try:
        yield aside
    except BaseException:
        if not Journal.open(folder):
            aside.rename(folder)
        raise
    shutil.rmtree(aside, ignore_errors=True)


def _keeps_its_storage(old: Ranks, new: JobRecord) -> bool:
    """Whether the new session is to go on with the checkpoints that the old one has on its hosts."""
    record = old.feed.journal.record
    is_default = bool(record.storage) and "storage" not in old.stored
    on_same_hosts = bool(new.location) and (record.backend, record.location) == (new.backend, new.location)
    return is_default and on_same_hosts and not new.storage


@contextmanager
def _inheriting(aside: Path | None, old: Ranks | None, journal: Journal) -> Iterator[None]:
    """Move what outlives a session into the next one's folder, and back if that does not start."""
    moved = [aside / name for name in _INHERITED_FILES if (aside / name).exists()] if aside else []
    for folder in moved:
        folder.rename(journal.folder / folder.name)
    try:
        if old and _keeps_its_storage(old, journal.record):
            journal.amend(storage=old.feed.journal.record.storage)
            OwnStorage().save(journal)
        if old and (request := pauses.request_for(journal)):
            journal.amend(resumes=old.lineage)
            outbox.post(journal, request)
            # Any notebook must know what the new ranks will have, even while they wait in a queue.
            for rank in range(journal.record.nodes):
                journal.note(Names(afresh=True), rank, source=pauses.INHERITED)
            journal.note(old.remote.as_news(), source=pauses.INHERITED)
        yield
    except BaseException:
        for folder in moved:
            (journal.folder / folder.name).rename(folder)
        raise
