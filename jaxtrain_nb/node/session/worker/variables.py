"""A session's variables on one rank, and how a notebook's values and changes join them.

A name's newest assignment wins, and turns say which that is. The notebook sends only what it takes to be
newer, but cells may have been waiting in between, so the rank decides.
"""

import itertools
import threading
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....protocol import records
from ....protocol.manifest import Manifest
from ....protocol.requests import LinkNews
from ....protocol.wording import name_variables
from ....shipping import blob_maps, library_settings, parts, program, references, unpacking
from ....shipping.sync import comparing, garbage, graph, kinds, states
from ....shipping.sync.bindings import Bindings
from ....shipping.sync.choosing import may_change
from ....shipping.sync.kinds import Part
from ....shipping.sync.scan import Scan
from ....shipping.sync.settings import SharedSettings
from ....shipping.sync.table import Reason, Table, as_runs, from_runs
from .replaced import ReplacedValues

_CHANGED_ON_BOTH_SIDES = (
    "The notebook has changed {names} in place, but the ranks had changed the same part, or replaced it. "
    "They keep theirs, and the notebook has its own until you pull. To give them the notebook's, assign a "
    "copy there."
)
_DRAWN_ON_BOTH_SIDES = (
    "Both the notebook and the ranks have drawn from {name} since the last pull, so they got the same "
    "numbers. The ranks go on with theirs."
)


@dataclass
class NotebookLink:
    """What the rank shares with one notebook."""

    table: Table
    settings: SharedSettings


class Variables:
    """The namespace in which cells run, with a link to each notebook that has sent some.

    Attributes:
        turns: For each name, the turn that last gave it a value, or deleted it.
        lost: Why each variable is gone that could not be rescued, or could not travel.
    """

    def __init__(self, emit: Callable[[records.Record], None], replaced: Path) -> None:
        self._emit = emit
        self.main = program.new_main()
        self.namespace = vars(self.main)
        self.turns: dict[str, int] = {}
        self.lost: dict[str, str] = {}
        self.links: dict[str, NotebookLink] = {}
        self.replaced = ReplacedValues(replaced, self.namespace)
        self._bindings = Bindings(self.namespace)
        self._dropped: list[states.Node] = []
        self._assigned: set[str] = set()
        self._first_settings: dict[str, Any] | None = None

    def all(self) -> dict[str, Any]:
        return parts.variables_in(self.namespace)

    def link(self, identity: str) -> NotebookLink:
        if self._first_settings is None:
            self._first_settings = library_settings.read()
        if identity not in self.links:
            table = Table(self.namespace, blob_maps.digest)
            self.links[identity] = NotebookLink(table, SharedSettings(dict(self._first_settings)))
        return self.links[identity]

    def hear(self, news: LinkNews) -> NotebookLink:
        """Begin a notebook's turn."""
        link = self.link(news.link)
        for each in self.links.values():  # Another notebook may be gone for good, and must not hold memory.
            each.table.keeps_changes = each is link
        link.table.confirm(news.received)
        link.settings.confirm(news.received)
        # Not collected yet: the notebook may refer to anything that it has not been told is gone.
        self._dropped += link.table.make_private(from_runs(news.released))
        return link

    def receive(
        self, load: Callable[[Table], program.Program], manifest: Manifest, news: LinkNews
    ) -> program.Program:
        """Load a cell's bundle. If that fails, the variables are as they were."""
        delivery = manifest["delivery"]
        with Table.at_work():
            link = self.hear(news)
            self._receive_settings(link, manifest["settings"])
            newer = {name for name, turn in delivery["assigned"].items() if turn >= self.turns.get(name, -1)}
            contested = {name for name in delivery["changed_inside"] if not self._agrees(link.table, name)}
            taken = newer | (set(delivery["changed_inside"]) - contested)
            unpulled = {name: self.namespace[name] for name in newer if self.is_unpulled(name)}
            loaded = self._load(lambda: load(link.table), taken)
            for name in newer - set(delivery["sent"]):
                self.namespace.pop(name, None)
            loaded.merge.apply(loaded.changes)
            loaded.merge.finish(taken)
            contested.update(self._contested(loaded, taken))
            link.table.applied.add(news.delivery)
            self._keep_replaced(unpulled, quiet=delivery["rebinds"])
            self._note_bound(taken, news.turn)
            self.lost |= {name: why for name, why in manifest["left_out"].items() if name in newer}
        if contested:
            self._emit(records.Warning(_CHANGED_ON_BOTH_SIDES.format(names=name_variables(contested))))
        self.announce(
            taken, news, uses=delivery["uses"], groups=[delivery["group"]], received=[news.delivery]
        )
        return loaded

    def _receive_settings(self, link: NotebookLink, changes: dict[str, Any]) -> None:
        """One that cannot be applied must not fail this cell and every later one."""
        for library, names in itertools.groupby(sorted(changes), lambda name: name.partition(":")[0]):
            own = {name: changes[name] for name in names}
            try:
                contested = link.settings.receive(own, link.table.applied, theirs_is_newer=True)
            except (unpacking.Missing, unpacking.Mismatch, ImportError) as error:
                self._emit(
                    records.Warning(f"The ranks do not get the notebook's settings of {library}: {error}")
                )
            else:
                for label in contested:
                    self._emit(records.Warning(_DRAWN_ON_BOTH_SIDES.format(name=label)))

    def _load(self, load: Callable[[], program.Program], taken: Collection[str]) -> program.Program:
        """Loading binds all that was sent, since classes are made again from it. Only `taken` stays so."""
        before = dict(self.namespace)
        try:
            loaded = load()
        except BaseException:
            self.namespace.clear()
            self.namespace.update(before)
            raise
        for name in loaded.manifest["delivery"]["sent"]:
            if name in before and name not in taken:
                self.namespace[name] = before[name]
            elif name not in taken:
                self.namespace.pop(name, None)
        return loaded

    def _contested(self, loaded: program.Program, taken: set[str]) -> set[str]:
        """The names through which the notebook has made a change that the ranks do not see."""
        merge, numbered = loaded.merge, loaded.table.numbered
        names = set(merge.rebound_elsewhere(loaded.changes, self.turns.keys() - taken))
        for change, keys in merge.conflicts:
            node = numbered[change.number]
            names.update(
                change.names
                or [kinds.label_of(node.obj, keys[0]) if node.kind is kinds.IMPORTED else node.home]
            )
        return names

    def is_unpulled(self, name: str) -> bool:
        """Whether a variable has a value that no notebook has."""
        if name not in self.namespace or references.is_imported(self.namespace[name]):
            return False
        return not any(self._agrees(link.table, name) for link in self.links.values())

    def _agrees(self, table: Table, name: str) -> bool:
        if name not in table.variables:
            return False
        scan, variable = Scan(table), table.variables[name]
        scan.glance_at([variable])
        if table.has_changed(variable):
            return False
        scan.visit([variable])
        return not any(map(table.has_changed, graph.reach([variable])))

    def _keep_replaced(self, old: dict[str, Any], quiet: Collection[str]) -> None:
        """`quiet` are names that the cell sets for itself. A number under one of those is worth no word."""
        now = self.namespace
        old = {
            name: value
            for name, value in old.items()
            if name not in now or not states.is_same(value, now[name])
        }
        if not old:
            return
        self.replaced.keep(old)
        if names := [
            name for name, value in old.items() if name not in quiet or type(value) not in parts.ATOMS
        ]:
            self._emit(
                records.Warning(
                    f"The notebook has assigned or deleted {name_variables(names)}, which the ranks had "
                    f"changed and nobody had pulled. The session's `revert({min(names)!r})` gives them "
                    "theirs back."
                )
            )

    def revert(self, names: list[str], news: LinkNews) -> None:
        """What a reverted value displaces is kept in its place, if nobody has pulled that either."""
        with Table.at_work():
            self.hear(news)
            displaced = {name: self.namespace[name] for name in names if self.is_unpulled(name)}
            self.namespace.update(self.replaced.take(names))
            self.replaced.keep(displaced)
            self._note_bound(names, news.turn)
            self._mark_rebound(names)
        self.announce(names, news, groups=[names], received=[news.delivery])

    def _note_bound(self, names: Iterable[str], turn: int) -> None:
        for name in names:
            self.turns[name] = turn
            self.lost.pop(name, None)
        self._bindings.rebound()
        self._bindings.watch(name for name in self.all() if name not in self._bindings)

    def _mark_rebound(self, names: Iterable[str]) -> None:
        """Even to the value that it had: a notebook may have assigned another meanwhile."""
        for link in self.links.values():
            for name in link.table.variables.keys() & names:
                link.table.mark_due(link.table.variables[name], [Part.WHOLE], Reason.AGAIN)

    def note_effects(self, manifest: Manifest, news: LinkNews, completed: bool) -> None:
        """The cell has run, to its end if `completed`."""
        with Table.at_work():
            current = self.all()
            assigned = {*self._bindings.rebound(), *(name for name in current if name not in self._bindings)}
            assigned |= current.keys() & (manifest.get("surely_assigns", ()) if completed else ())
            self._note_bound(assigned, news.turn)
            self._mark_rebound(assigned)
            self._assigned = assigned
            garbage.collect(also=self._dropped)
            self._dropped = []
        self.announce(assigned, news)
        self._emit(records.Touched(sorted(assigned), manifest["delivery"]["mentions"]))
        replaced = assigned.intersection(manifest["known"])
        self._emit(
            records.Changed(
                sorted(name for name in replaced if not references.is_imported(current.get(name)))
            )
        )

    def digests(self, manifest: Manifest, may_compute: bool) -> comparing.Digests:
        """After `note_effects`: those of the variables that the cell has assigned, or may have changed."""
        table = Table(self.namespace, None)
        with Table.at_work():
            reached = Scan(table).closure(manifest["delivery"]["mentions"])
            table.close()
        current = self.all()
        names = [
            name
            for name, value in current.items()
            if name in self._assigned or (name in reached and may_change(value))
        ]
        return comparing.digests(self.namespace, names, may_compute)

    def collect_garbage(self, until: threading.Event) -> None:
        """On another thread, let go of what the running cell drops, such as the first weights."""
        pause = 1.0
        while not until.wait(pause):
            with Table.at_work():
                if not until.is_set():  # Otherwise the notebook would not hear of it before its next cell.
                    garbage.collect(thorough=True)
            pause = min(2 * pause, 60)

    def announce(self, names: Iterable[str], news: LinkNews | None = None, **more: Any) -> None:
        """Tell the notebooks that these names have been bound or deleted, and which objects are gone."""
        released = {}
        for identity, link in self.links.items():
            if link.table.released:
                released[identity], link.table.released = as_runs(sorted(link.table.released)), []
        turns = {name: self.turns[name] for name in names}
        if turns or released or more:
            deleted = sorted(name for name in turns if name not in self.namespace and name not in self.lost)
            links = [news.link] if news and more else []
            self._emit(records.Names(turns=turns, deleted=deleted, links=links, released=released, **more))

    def take_over(self, turns: dict[str, int], lost: dict[str, str], unchanged: Collection[str]) -> None:
        """A lost variable keeps its turn, so that the notebook's older value never stands in for it.

        One that was `unchanged` since a notebook had it is no loss, since that can send it again.
        """
        self.turns, self.lost = turns, lost
        gone = [name for name in unchanged if name not in self.namespace]
        for name in gone:
            self.turns.pop(name, None)
            self.lost.pop(name, None)
        self._note_bound((), 0)
        self.announce((), gone=gone)
