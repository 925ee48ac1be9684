"""Finds a session's ranks by name, and keeps a cell's options from conflicting with theirs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ...backends.sessions import pauses
from ...capture.tracking.link import Link
from ...capture.tracking.remote_variables import RemoteVariables
from ...history.job_files import JobFile
from ...history.journal import Journal
from ...history.state import JobState
from ...options import config, option_line
from ...options.definitions import Options, flag_of
from ...protocol import kept
from ...protocol.errors import SubmitError
from ...protocol.records import Status
from ..feed import Feed
from ..option_scopes import OF_THE_RANKS


@dataclass(frozen=True)
class WorkingFolder(JobFile):
    """Whether a local session has a folder of its own, or runs in the notebook's."""

    FILE = "own-folder.json"

    is_own: bool


@dataclass
class Ranks:
    """A session that is on record. `options` are known only to the process that started it."""

    feed: Feed
    remote: RemoteVariables
    options: Options | None = None
    is_used: bool = False

    def link_to(self, namespace: dict[str, Any]) -> Link:
        """That namespace's link to these ranks, with all that they have said taken in."""
        self.feed.refresh()
        with self.feed.lock:
            link = link_to(self.feed.journal.record.name, namespace, self.remote)
            link.catch_up(self.remote, self.feed.journal.record.nodes)
        return link

    @property
    def lineage(self) -> list[str]:
        """The ids of the paused sessions whose variables these ranks have taken over, and their own."""
        record = self.feed.journal.record
        return [*record.resumes, record.id]

    @property
    def has_ended(self) -> bool:
        return self.feed.refresh().status.finished

    def await_leaving(self) -> None:
        """Ranks that are on their way out take no more turns, so wait to see what they leave."""
        while not (state := self.feed.refresh()).status.finished and _is_leaving(state):
            self.feed.check()
            self.feed.wait(0.1)

    @property
    def pause(self) -> pauses.Pause | None:
        return pauses.find(self.feed.refresh(), self.feed.journal)

    @property
    def is_gone(self) -> bool:
        """Whether it has ended, and its variables with it."""
        return self.has_ended and not self.pause

    @cached_property
    def has_own_folder(self) -> bool:
        """Whether its cells run elsewhere than in the notebook's folder."""
        folder = WorkingFolder.of(self.feed.journal)
        return not self.feed.backend.shares_disk or bool(folder and folder.is_own)

    @cached_property
    def stored(self) -> dict[str, Any]:
        """The ranks' options, with values that may be secret masked."""
        record = self.feed.journal.record
        stored = record.location | option_line.parse(record.line) | {"keep_warm": record.idle_timeout}
        return {name: value for name, value in stored.items() if name in OF_THE_RANKS}

    def options_again(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What starts the same ranks once more."""
        record, given = self.feed.journal.record, _with_profile(given)
        stored, name = dict(self.stored), record.name
        if given.get("backend", record.backend) != record.backend:
            stored = {key: value for key, value in stored.items() if key not in record.location}
        if self.feed.journal.was_found:
            self._require_confirmation(given)
        if self.options:
            return stored | given | {"env": {**self.options.env, **given.get("env", {})}}
        if lacking := set(stored.pop("env", ())) - set(config.resolve(given).env):
            raise SubmitError(
                f"The values of --env are never stored. Give {', '.join(sorted(lacking))} again, as in "
                f"`jt.session({name!r}, env={{...}})`."
            )
        return stored | given

    def _require_confirmation(self, given: Mapping[str, Any]) -> None:
        """Others can write a cluster's record, and its options can name programs to run on this machine."""
        record = self.feed.journal.record
        trusted = record.location | {"backend": record.backend, "nodes": record.nodes}
        ours = config.resolve(given)
        doubted = [
            flag_of(name)
            for name, value in self.stored.items()
            if name not in ("env", "keep_warm") and value not in (trusted.get(name), getattr(ours, name))
        ]
        if doubted:
            raise SubmitError(
                f"Session {record.name} was started from another machine, so its options are not taken on "
                f"trust. To start its ranks from here, give {', '.join(doubted)} again."
            )

    def check(self, given: Mapping[str, Any]) -> None:
        """Refuse options that these ranks cannot take on. A paused session can change most."""
        theirs, given, fixed = replace(Options(), **self.stored), _with_profile(given), OF_THE_RANKS
        if pause := self.pause:
            fixed = ["nodes", "backend", "storage"] if pause.is_in_storage else ["nodes"]
        conflicts = []
        for name in given.keys() & fixed:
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
            now = "paused" if self.has_ended else "running"
            raise SubmitError(
                f"Session {name} is {now}, and cannot change to {', '.join(sorted(conflicts))}. Leave that "
                f"out, choose another --session, or end this one with `jt.session({name!r}).close()`."
            )


def _with_profile(given: Mapping[str, Any]) -> dict[str, Any]:
    return {**config.profiles().get(given["profile"], {}), **given} if "profile" in given else dict(given)


def _is_leaving(state: JobState) -> bool:
    suspended = state.started is not None and state.status is Status.QUEUED
    failing = any(failure.attempt == state.attempt for failure in state.failures)
    return suspended or failing or any(kept.PAUSED in rank.blobs for rank in state.ranks)


_in_use: dict[Path, Ranks] = {}
# By the session's name, since they outlast a pause, and by the namespace.
_links: dict[tuple[Path, str, int], Link] = {}


def link_to(session: str, namespace: dict[str, Any], remote: RemoteVariables) -> Link:
    """The link that these ranks know, or a new one."""
    key = config.home(), session, id(namespace)
    if key in _links and _links[key].is_forgotten(remote):
        _links.pop(key).table.close()
    if key not in _links:
        _links[key] = Link(namespace)
    return _links[key]


def drop_links(session: str) -> None:
    """The session's variables are gone, so the notebook's objects need not be held for it."""
    for key in [key for key in _links if key[:2] == (config.home(), session)]:
        _links.pop(key).table.close()


def find(name: str) -> Ranks | None:
    if not (journal := Journal.find(name)):
        return None
    if not journal.record.is_session:
        raise SubmitError(f"{name} is the name of a job. Give the session another, or delete that job.")
    ranks = _in_use.get(journal.folder)
    if not ranks or ranks.feed.journal.record.id != journal.record.id:
        feed = Feed.of(journal)
        ranks = _in_use[journal.folder] = Ranks(feed, RemoteVariables())
        with feed.lock:
            feed.observers.append(ranks.remote.observe)
            feed.start_over()
        feed.follow_in_background()
    return ranks
