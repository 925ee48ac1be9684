"""Applies what a rank has written for a pull to the notebook's objects and names."""

import contextlib
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...protocol.wording import name_variables
from ...shipping import generators, parts
from ...shipping.sync import states
from ...shipping.sync.delivery import Change
from ...shipping.sync.merging import Merge
from ...shipping.sync.pulls import PullReader
from ...shipping.sync.settings import SharedSettings
from ...shipping.sync.table import Table, from_runs

_log = logging.getLogger(__name__)


@dataclass
class Applied:
    """What a pull has done.

    Attributes:
        names: The variables that are now as on the rank, or as near as the notebook's own changes allow.
        bound: The names that the pull has assigned or deleted.
        kept: Those in which the notebook has kept newer work of its own.
        changes: All that were applied, in full or not; `conflicts` are those that were not, with the keys.
        problems: Why each name that did not come could not.
        generators: The global ones that both sides have drawn from.
        copies: The names that were set because their objects could not be changed in place.
        joined: The paths to the arrays that were joined from several ranks' parts.
    """

    names: list[str] = field(default_factory=list)
    bound: list[str] = field(default_factory=list)
    kept: set[str] = field(default_factory=set)
    changes: list[Change] = field(default_factory=list)
    conflicts: list[tuple[Change, list[Any]]] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    generators: list[str] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)
    joined: list[str] = field(default_factory=list)

    def cautions(self, who: str, handle: str) -> list[str]:
        """`who` has changed the variables too, and `handle` is what pulls from there."""
        found = [
            f"Both the notebook and {who} have drawn from {name} since they last agreed, so they got the "
            "same numbers. The notebook goes on with its own."
            for name in self.generators
        ]
        if self.copies:
            found.append(
                f"The notebook's {name_variables(self.copies)} did not hold what {who} was sent, so the pull "
                "has set copies. Other names for the old objects do not see the changes."
            )
        if self.kept:
            found.append(
                f"The notebook has changed {name_variables(self.kept)} too, and keeps what it has where the "
                f"two clash. {handle}.pull({min(self.kept)!r}) takes what {who} left."
            )
        return found


class Puller:
    """One pull from one file. `load` does all that may be slow or fail, and `apply` the rest.

    Args:
        is_newer: Says whether the notebook has assigned a name after the rank did.
        forced: Whether the rank's values win all conflicts, as they do when they are asked for by name.
        rebinds: Whether names are set even where the rank has only changed their objects. They are in
            a kernel that does not know which of its objects those are.
    """

    def __init__(
        self,
        reader: PullReader,
        table: Table,
        is_newer: Callable[[str], bool],
        forced: bool,
        rebinds: bool = False,
    ) -> None:
        self._reader = reader
        self._table = table
        self._namespace = table.namespace
        self._is_newer = is_newer
        self._forced = forced
        self._rebinds = rebinds
        self._applied = Applied(joined=reader.joined)
        self._loaded: dict[str, Any] = {}
        self._appeared: dict[str, Any] = {}

    def load(self, names: list[str]) -> None:
        reader, before = self._reader, set(self._namespace)
        for name in names:
            try:
                for other in reader.sections[name].get("changes_in", ()):
                    reader.load(other)
                self._loaded[name] = reader.load(name)
            except Exception as error:
                _log.debug("%s could not be loaded", name, exc_info=True)
                self._applied.problems[name] = (
                    f"`{name}` cannot be loaded here: {reader.explain(error, 'the job')}"
                )
        # Code brings along the imports, helpers and constants that the notebook lacks.
        self._appeared = {
            name: self._namespace[name] for name in self._namespace.keys() - before if parts.is_variable(name)
        }

    def apply(self, sender_first: bool = False) -> Applied:
        if self._reader.format == 1:
            return self._set_whole_values()
        reader, applied, merge = self._reader, self._applied, Merge(self._table, sender_first)
        sections, appeared = dict(reader.loaded), self._appeared
        merge.adopt(reader.arrivals, [sections, appeared], from_runs(reader.file.index.get("private", [])))
        self._namespace.update(appeared)
        applied.changes = [
            change
            for name, (_, changes) in sections.items()
            for change in changes
            if name in self._loaded or not self._loaded.keys().isdisjoint(change.names)
        ]
        merge.apply(applied.changes, self._forced)
        bound = [name for name in self._loaded if self._bind(name, sections[name][0])]
        applied.bound = [*dict.fromkeys([*appeared, *bound])]
        merge.finish(applied.bound)
        applied.conflicts = merge.conflicts
        applied.kept.update(merge.rebound_elsewhere(applied.changes, self._loaded.keys() - {*bound}))
        for change, _ in merge.conflicts:
            applied.kept.update(
                self._loaded.keys() & change.names or [self._table.numbered[change.number].home]
            )
        applied.names = sorted(self._loaded)
        return applied

    def _bind(self, name: str, value: tuple[Any, ...]) -> bool:
        """Returns whether the name now has the rank's value because of this pull."""
        section, namespace = self._reader.sections[name], self._namespace
        if not section["binds"] or not (section["again"] or self._forced or self._rebinds):
            return False
        if self._is_newer(name) and not self._forced and name not in self._appeared:
            ours = (namespace[name],) if name in namespace else ()
            if section["rebound"] and not states.is_same(value, ours):
                self._applied.kept.add(name)
            return False
        if not section["again"] and self._rebinds and name in namespace and namespace[name] is not value[0]:
            self._applied.copies.append(name)
        if value:
            namespace[name] = value[0]
        else:
            namespace.pop(name, None)
        return True

    def _set_whole_values(self) -> Applied:
        """Format 1 has no numbers, so names are set to copies."""
        applied = self._applied
        for name, value in self._loaded.items():
            if not self._reader.sections[name]["in_class"]:
                self._namespace[name] = value
            elif isinstance(cls := self._namespace.get(name), type):
                for key, item in value.items():
                    setattr(cls, key, item)
            else:
                applied.problems[name] = (
                    f"`{name}` cannot be updated: run the cell that defines the class first."
                )
        applied.names = applied.bound = sorted(self._loaded.keys() - applied.problems.keys())
        return applied

    def apply_settings(self, settings: SharedSettings) -> None:
        """Move the seeded generators on, or the next run would draw the same numbers."""
        index = self._reader.file.index
        generators.restore(index.get("generators", {}))
        changes = {name: each for name, each in index.get("settings", {}).items() if _may_apply(name)}
        self._applied.generators = settings.receive(changes, self._table.applied, theirs_is_newer=False)


def _may_apply(setting: str) -> bool:
    """A pull imports no heavy library only to set it up."""
    library = setting.partition(":")[0]
    return library in ("jax", "numpy", "random") or library in sys.modules


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """An interrupt waits until the block is done, so that a pull is applied whole or not at all."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[Any] = []
    handler = signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if caught:
        signal.raise_signal(signal.SIGINT)
