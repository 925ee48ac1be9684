"""Libraries' settings and the global random generators, kept in step as the entries of one object are."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from .. import library_settings

# For each setting: its value, or None for the default; whether it was set on purpose, as a generator that
# was only drawn from was not; and the deliveries that have had that value.
Changes = dict[str, list[Any]]


class SharedSettings:
    """The settings that this side and the other last agreed on.

    `agreed` is what both sides are taken to have at first.
    """

    def __init__(self, agreed: dict[str, Any]) -> None:
        self.agreed = agreed
        self.unconfirmed: Changes = {}

    def changes(self, delivery: str, is_wanted: Callable[[str], bool] = lambda name: True) -> Changes:
        """What the other side may lack. It then counts as sent."""
        now, changes = library_settings.read(), {}
        for name in filter(is_wanted, sorted({*now, *self.agreed, *self.unconfirmed})):
            value, before = now.get(name), self.agreed.get(name)
            if value != before:
                was_set = name in self.unconfirmed and self.unconfirmed[name][1]
                self.unconfirmed[name] = [
                    value,
                    was_set or library_settings.is_deliberate(name, before, value),
                    [],
                ]
                self.agreed[name] = value
            if name in self.unconfirmed:
                _, is_set, earlier = changes[name] = self.unconfirmed[name]
                self.unconfirmed[name] = [value, is_set, [*earlier, delivery]]
        return changes

    def confirm(self, deliveries: Iterable[str]) -> None:
        confirmed = set(deliveries)
        self.unconfirmed = {
            name: each for name, each in self.unconfirmed.items() if confirmed.isdisjoint(each[2])
        }

    def receive(self, changes: Changes, applied: Collection[str], theirs_is_newer: bool) -> list[str]:
        """Apply the other side's changes. Where both have changed a setting, the newer wins.

        A generator that has only been drawn from never wins, since its numbers would come twice.

        Returns:
            The generators that both sides have drawn from, as people know them. This side keeps its own.
        """
        if not changes:
            return []
        now, taken, contested = library_settings.read(), {}, []
        for name, (value, is_set, earlier) in changes.items():
            if any(delivery in applied for delivery in earlier):
                continue
            ours, before = now.get(name), self.agreed.get(name)
            if ours in (before, value) or (theirs_is_newer and is_set):
                taken[name] = value
            elif theirs_is_newer or not library_settings.is_deliberate(name, before, ours):
                contested.append(library_settings.label(name))
        library_settings.apply(taken)
        now = library_settings.read()
        self.agreed.update({name: now.get(name) for name in taken})
        self.unconfirmed = {name: each for name, each in self.unconfirmed.items() if name not in taken}
        return contested
