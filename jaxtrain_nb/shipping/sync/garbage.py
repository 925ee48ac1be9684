"""Lets go of the objects that only tables still hold."""

import gc
import sys
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

from .. import arrays
from . import graph, kinds, memory, states
from .scan import BULK_ITEMS, Scan
from .states import Node
from .table import Table

# With more heavy objects than this, a quick look is only at those that variables have held.
_MOST_IN_A_QUICK_LOOK = 5000
_SMALL_TABLE = 1000


def collect(thorough: bool = False, also: Iterable[Node] = ()) -> None:
    """Free the heavy objects now. The others wait until their table has doubled.

    An object that has changed stays until the other side has heard of it, since that side may hold it.
    """
    with Table.at_work():
        tables, suspects = list(Table.living), list(also)
        grown = [table for table in tables if len(table.nodes) > 2 * table.swept_size + _SMALL_TABLE]
        for table in tables:
            if table in grown and table.swept_size:
                suspects += table.nodes.values()
            elif thorough or len(table.heavy) <= _MOST_IN_A_QUICK_LOOK:
                suspects += table.heavy
            else:
                suspects += (
                    node for each in table.variables.values() for node in states.children(each.state)
                )
        while suspects:
            suspects = _release(tables, suspects)
        for table in tables:
            if table in grown or not table.swept_size:
                table.swept_size = len(table.nodes)


def _release(tables: list[Table], suspects: list[Node]) -> list[Node]:
    """Forget those that are garbage. Returns their children, which may be garbage now."""
    by_object = {
        each.key: each for each in suspects if each.kind is not kinds.DEVICE_ARRAY and each.held is not None
    }
    strong = list(by_object.values())
    # Twice, since another thread may move a reference while they are counted.
    keys = _unreachable(tables, strong)
    keys = keys and _unreachable(tables, [node for node in strong if node.key in keys])
    next_suspects: list[Node] = []
    for table in tables:
        nodes = [node for key in keys if (node := table.nodes.get(key)) and id(node.held) == key]
        if nodes and table.keeps_changes:
            Scan(table, digest_new=False).glance_at(node for node in nodes if not table.has_changed(node))
            kept = set(graph.reach(node for node in nodes if table.has_changed(node)))
            nodes = [node for node in nodes if node not in kept]
        children = [child for node in nodes for child in states.children(node.state)]
        next_suspects += children
        if nodes:
            table.forget(nodes)
        if dead := [node for node in table.heavy if node.kind is kinds.DEVICE_ARRAY and node.obj is None]:
            table.forget(dead)
    return next_suspects


def _unreachable(tables: list[Table], nodes: list[Node]) -> set[int]:
    """The `id`s of those objects to which all references come from tables, or from each other."""
    objects = _with_their_dicts(tables, nodes)
    places = {id(obj): place for place, obj in enumerate(objects)}
    edges = [[places[key] for key in _referents(obj) if key in places] for obj in objects]
    explained = Counter(place for targets in edges for place in targets)
    for view, base in _views_that_went_alone(tables, places):
        explained[places[base]] += 1
        edges[places[view]].append(places[base])
        edges[places[base]].append(places[view])  # The other side's changes to the view still show there.
    for table in tables:
        explained.update(places[key] for key in places.keys() & table.nodes.keys() if _is_held_by(table, key))
    objects.append([])  # Only this list refers to it, so its count is what the counting itself adds.
    *counts, overhead = map(sys.getrefcount, objects)
    reachable = {place for place, count in enumerate(counts) if count - overhead > explained[place]}
    waiting = list(reachable)
    while waiting:
        found = set(edges[waiting.pop()]) - reachable
        reachable |= found
        waiting += found
    return {key for key, place in places.items() if place not in reachable}


def _views_that_went_alone(tables: list[Table], among: Container[int]) -> set[tuple[int, int]]:
    """The `id`s of each such array and of its base."""
    views = (view for table in tables for each in table.alone.values() for view in each)
    return {
        (view.key, id(view.held.base)) for view in views if view.key in among and id(view.held.base) in among
    }


def _is_held_by(table: Table, key: int) -> bool:
    node = table.nodes.get(key)
    return node is not None and id(node.held) == key


def _with_their_dicts(tables: list[Table], nodes: list[Node]) -> list[Any]:
    """Their objects, each once, with the instances' `__dict__`s and the views' bases."""
    objects = {node.key: node.held for node in nodes}
    for node in nodes:
        if node.kind.keyed and not isinstance(node.held, dict | set):
            objects.update({id(part): part for part in gc.get_referents(node.held) if type(part) is dict})
        elif node.kind is memory.ARRAY and arrays.is_ndarray(node.held.base):
            objects[id(node.held.base)] = node.held.base
    return list(objects.values())


def _referents(obj: Any) -> list[int]:
    """A large container's are left out, and so count as held from outside until it is gone."""
    if type(obj) in (list, dict, set, tuple) and len(obj) > BULK_ITEMS:
        return []
    return list(map(id, gc.get_referents(obj)))
