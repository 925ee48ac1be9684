"""Walks over a table's nodes, by their states and not by their objects."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from ..parts import ATOMS
from . import kinds, memory, states
from .states import Node
from .table import Reason, Table


def resend_holders(table: Table, private: list[Node], reason: Reason, but: Container[Node] = ()) -> None:
    """Have every shared entry that holds one of these private objects sent again."""
    seen = set(private)
    while private:
        wanted, above = set(private), []
        for node in private:
            table.note_agreed(node)
        for holder in {holder: None for node in private for holder in node.holders}:
            if holder in but or not (keys := states.keys_holding(holder, wanted)):
                continue
            if holder.number is not None and holder.kind.immutable and holder.kind is not memory.VIEW:
                table.released.append(holder.number)
                table.make_private([holder.number])
            if holder.is_shared:
                table.mark_due(holder, keys, reason)
            elif holder not in seen:
                seen.add(holder)
                above.append(holder)
        private = above


def holders_of(nodes: Iterable[Node]) -> Iterator[tuple[Node, list[Any]]]:
    """All that leads to these nodes, with the keys that do. An instance does not count for its class."""
    level = set(nodes)
    seen = set(level)
    while level:
        wanted = {node for node in level if node.kind is not kinds.CLASS}
        above = {holder: None for node in wanted for holder in node.holders}
        for node in level - wanted:
            above.update({each: None for each in node.holders if each.kind is kinds.VARIABLE})
        inner, level = level, set()
        for holder in above:
            if keys := states.keys_holding(holder, inner):
                yield holder, keys
                if holder not in seen:
                    seen.add(holder)
                    level.add(holder)


def reach(
    nodes: Iterable[Node], seen: set[Node] | None = None, stop: Callable[[Node], bool] | None = None
) -> list[Node]:
    """These nodes and all that their states lead to, nearest first, less those that were `seen`.

    It does not go into a node at which it is to `stop`.
    """
    seen = set() if seen is None else seen
    found = [node for node in dict.fromkeys(nodes) if node not in seen]
    seen.update(found)
    for node in found:
        if node.state and not (stop and stop(node)) and not ATOMS.issuperset(map(type, node.state)):
            for child in states.children(node.state):
                if child not in seen:
                    seen.add(child)
                    found.append(child)
    return found


def has_led_to(roots: set[Node], node: Node) -> bool:
    """Whether any of `roots` is this node or has held it, directly or not, now or before."""
    found = {node: None}
    waiting = [node]
    while waiting and roots.isdisjoint(waiting):
        waiting = [each for last in waiting for each in last.holders if each not in found]
        found.update(dict.fromkeys(waiting))
    return bool(waiting)


def by_variable(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    """For each variable that leads to some of these nodes, which ones."""
    wanted = dict.fromkeys(nodes)
    above = {holder: None for holder, _ in holders_of(wanted)}
    between = {**wanted, **above}
    below = {holder: [each for each in states.children(holder.state) if each in between] for holder in above}
    found = {}
    for variable in (node for node in above if node.kind is kinds.VARIABLE):
        reached = {variable: None}
        waiting = [variable]
        while waiting:
            holder = waiting.pop()
            for child in below.get(holder, ()):
                if child not in reached and (child.kind is not kinds.CLASS or holder is variable):
                    reached[child] = None
                    waiting.append(child)
        found[variable.home] = [node for node in reached if node in wanted and node is not variable]
    return found
