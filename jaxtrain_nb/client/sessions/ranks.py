"""Finds a session's ranks by name, starts them, and keeps a cell's options from conflicting with theirs."""

import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...backends.session_cells import why_ended
from ...capture import Capture
from ...capture.holdings import Holdings
from ...history.journal import Journal, private_folder
from ...options import config, option_line
from ...options.definitions import DEFINITIONS, Options, flag_of
from ...protocol.errors import SubmitError
from ...protocol.files import locked
from .. import submission
from ..feed import Feed, session_feed

DEFAULT_LEASE = 1800.0
# Each cell has its own. All others belong to the ranks.
_OF_A_CELL = {
    *("out", "entry", "arg", "detach", "pull", "pdb", "dry_run", "view", "name", "session", "profile"),
    *("timeout", "stall_timeout", "independent", "include", "track", "sweep", "parallel"),
}
_OF_THE_RANKS = [name for name in DEFINITIONS if name not in _OF_A_CELL]


@dataclass
class Ranks:
    """A session that is on record. `options` are known only to the process that started it."""

    feed: Feed
    holdings: Holdings
    options: Options | None = None
    is_used: bool = False

    @property
    def has_ended(self) -> bool:
        return self.feed.refresh().status.finished

    @property
    def stored(self) -> dict[str, Any]:
        """The ranks' options, with values that may be secret masked."""
        record = self.feed.journal.record
        stored = record.location | option_line.parse(record.line) | {"keep_warm": record.lease}
        return {name: value for name, value in stored.items() if name in _OF_THE_RANKS}

    def check(self, given: Mapping[str, Any]) -> None:
        theirs = replace(Options(), **self.stored)
        if "profile" in given:
            given = {**config.profiles().get(given["profile"], {}), **given}
        conflicts = []
        for name in given.keys() & _OF_THE_RANKS:
            has, wants = option_line.texts(name, getattr(theirs, name)), option_line.texts(name, given[name])
            if name == "env" and self.options:
                differs = not given[name].items() <= self.options.env.items()
            else:
                differs = not set(wants) <= set(has)
            if differs and theirs.has_effect(name) | (name == "keep_warm"):
                has_text = "another value" if set(wants) <= set(has) else " ".join(has) or "none"
                conflicts.append(f"{flag_of(name)} {' '.join(wants)} (it has {has_text})")
        if conflicts:
            name = self.feed.journal.record.name
            raise SubmitError(
                f"Session {name} is running, and cannot change to {', '.join(sorted(conflicts))}. Leave that "
                f"out, choose another --session, or end this one with `jt.session({name!r}).close()`."
            )


_in_use: dict[Path, Ranks] = {}


def find(name: str) -> Ranks | None:
    if not (journal := Journal.find(name)):
        return None
    if not journal.record.lease:
        raise SubmitError(f"{name} is the name of a job. Give the session another, or delete that job.")
    ranks = _in_use.get(journal.folder)
    if not ranks or ranks.feed.journal.record.id != journal.record.id:
        feed = session_feed(journal)
        assert feed
        ranks = _in_use[journal.folder] = Ranks(feed, Holdings())
        with feed.lock:
            feed.observers.append(ranks.holdings.observe)
            feed.start_over()
        feed.follow_in_background()
    return ranks


def start(name: str, capture: Capture, options: Options, given: Collection[str]) -> tuple[Ranks, str]:
    """Start it, unless another notebook just has. The text says what became of an earlier one, if any."""
    if options.retries and "retries" in given:
        raise SubmitError(
            "--retries starts ranks afresh, and a session would lose its variables. Leave it out."
        )
    own = {key: getattr(options, key) for key in _OF_THE_RANKS}
    ranks_options = replace(Options(**own), name=name, retries=0, keep_warm=None, dataset={})
    with (
        locked(private_folder("cache") / "sessions.lock"),
        tempfile.TemporaryDirectory(dir=config.home()) as aside,
    ):
        notice, old = "", find(name)
        if old and not old.has_ended:
            return old, notice
        if old:
            why = why_ended(old.feed.state, old.feed.journal).partition("\n")[0]
            notice = f"These are new, empty ranks. The earlier session {name} has ended: {why}"
            _move(old.feed.journal.folder / "checkpoints", Path(aside, "checkpoints"))
            old.feed.remove()
        try:
            ignored = [key for key in given if key in _OF_THE_RANKS and key != "keep_warm"]
            empty = capture.emptied(name, keep_files=bool(options.pip))
            job = submission.start(empty, ranks_options, ignored, lease=options.keep_warm or DEFAULT_LEASE)
        except BaseException:
            _move(Path(aside, "checkpoints"), config.home() / f"checkpoints-of-{Path(aside).name}")
            raise
        _move(Path(aside, "checkpoints"), job.feed.journal.folder / "checkpoints")
        ranks = find(name)
    assert ranks
    ranks.options, ranks.is_used = replace(options, retries=0), True
    return ranks, notice


def _move(folder: Path, to: Path) -> None:
    if folder.exists():
        folder.rename(to)
