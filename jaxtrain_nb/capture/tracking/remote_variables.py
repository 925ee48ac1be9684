"""What a session's ranks have, as their records tell it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ...protocol.events import Event
from ...protocol.records import Names
from ...shipping.sync.table import Runs


class Groups:
    """Names that some cell has used together, so that on the ranks either may lead to the other's objects."""

    def __init__(self) -> None:
        self._of: dict[str, set[str]] = {}
        # All that were joined and changed something, in order.
        self.joins: list[list[str]] = []

    def join(self, names: list[str]) -> None:
        group = self.around(names)
        if names and group != self._of.get(names[0], {names[0]}):
            self._of.update(dict.fromkeys(group, group))
            self.joins.append(names)

    def around(self, names: Iterable[str]) -> set[str]:
        """These names, and all that are in a group with one of them."""
        found: set[str] = set()
        for name in names:
            if name not in found:
                found |= self._of.get(name, {name})
        return found


@dataclass
class RemoteVariables:
    """The fold of a session's `Names`, which has the meaning of each field.

    Attributes:
        received: For each delivery, the ranks that have applied it.
    """

    turns: dict[str, int] = field(default_factory=dict)
    deleted: set[str] = field(default_factory=set)
    uses: set[str] = field(default_factory=set)
    groups: Groups = field(default_factory=Groups)
    links: set[str] = field(default_factory=set)
    received: dict[str, set[int | None]] = field(default_factory=dict)
    released: dict[str, Runs] = field(default_factory=dict)
    lost_files: list[str] = field(default_factory=list)
    _started: set[int | None] = field(default_factory=set)

    def observe(self, event: Event[Any]) -> None:
        news = event.data
        if not isinstance(news, Names):
            return
        # Each rank says that it is new. Only the first counts, as a quick one may have more to say by then.
        if news.afresh:
            if event.rank in self._started:
                vars(self).update(vars(RemoteVariables()))
            self._started.add(event.rank)
        # Whatever a session of format 1 assigned is older than all that has been counted in turns.
        turns = dict.fromkeys(filter(str.isidentifier, news.stamps), 0) | news.turns
        for name, turn in turns.items():
            self.turns[name] = max(turn, self.turns.get(name, 0))
        self.deleted = (self.deleted - turns.keys()) | set(news.deleted)
        for name in news.gone:
            self.turns.pop(name, None)
        self.uses.update(news.uses)
        for group in news.groups:
            self.groups.join(group)
        self.links.update(news.links)
        for delivery in news.received:
            self.received.setdefault(delivery, set()).add(event.rank)
        for link, runs in news.released.items():
            self.released.setdefault(link, []).extend(runs)
        self.lost_files += news.lost_files

    def as_news(self) -> Names:
        """All of it in one record, for the session that follows this one after a pause."""
        return Names(
            turns=dict(self.turns),
            deleted=sorted(self.deleted),
            uses=sorted(self.uses),
            groups=list(self.groups.joins),
            links=sorted(self.links),
            released=dict(self.released),
        )

    @property
    def variables(self) -> list[str]:
        return [name for name in self.turns if name not in self.deleted]
