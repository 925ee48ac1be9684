"""A rank's links in a snapshot, so that notebooks go on with the next worker from where they were.

A link's record has no objects, but the numbers that the snapshot has given them. So it outlasts the loss
of any variable.
"""

from contextlib import suppress
from typing import Any

from ....shipping.sync import kinds
from ....shipping.sync.merging import Arrivals, Merge
from ....shipping.sync.scan import Scan
from ....shipping.sync.states import Node
from ....shipping.sync.table import Table
from . import saving
from .variables import NotebookLink


def edited_modules(links: list[NotebookLink]) -> dict[str, Any]:
    """Scan the links. Returns the arguments of `setattr` for all that is not as an import gives it."""
    values = {}
    for link in links:
        scan = Scan(link.table)
        scan.visit(list(link.table.numbered.values()))
        scan.visit_variables(list(link.table.variables))
        for node, names in link.table.edited.items():
            for name in names & vars(node.obj).keys():
                values[kinds.label_of(node.obj, name)] = node.obj, name, vars(node.obj)[name]
    return values


def save(saver: saving.Saver, identity: str, link: NotebookLink) -> None:
    """After the variables, and after `edited_modules`."""
    table = link.table

    def saved_as(node: Node) -> int | None:
        twin = saver.table.find(node.obj)
        return twin.number if twin and saver.snapshot.holds(twin) else None

    # The notebook may still hold an object that the cells have changed and then dropped.
    dropped = [node.obj for node in table.changed() if node.number and not saved_as(node)]
    imported = {node.number: node.obj for node in table.numbered.values() if node.kind is kinds.IMPORTED}
    saver.add(f"<dropped {identity}>", dropped)
    saver.add(f"<imported {identity}>", imported)
    nodes = [node for node in table.numbered.values() if node.number in imported or saved_as(node)]
    waiting = [
        (node.number or node.home, (saved_as(key),) if type(key) is Node else [key], reason, earlier)
        for node in table.changed()
        for key, (reason, earlier) in table.to_send(node).items()
    ]
    record = {
        "numbers": {node.number: saved_as(node) for node in nodes},
        "homes": {node.number: node.home for node in nodes},
        "deliveries": {node.number: node.delivery for node in nodes if node.delivery in table.in_flight},
        "edited": {node.number: names for node, names in table.edited.items()},
        "waiting": waiting,
        "variables": list(table.variables),
        "in_flight": table.in_flight,
        "applied": table.applied,
        "settings": (link.settings.agreed, link.settings.unconfirmed),
    }
    saver.add_plain(f"<link {identity}>", record)


def restore(loader: saving.Loader, links: dict[str, NotebookLink]) -> None:
    """After the variables. `links` are new ones, by their notebooks' ids."""
    imported = {identity: _load_unnamed(loader, identity) for identity in links}
    if loader.arrivals.named_dicts:  # Each instance was loaded with a copy of the dict that others hold.
        scratch = Table(loader.namespace, None)
        Merge(scratch).adopt(loader.arrivals, [])
        scratch.close()
    for identity, link in links.items():
        _restore_link(loader, loader.load(f"<link {identity}>"), link, imported[identity])


def _load_unnamed(loader: saving.Loader, identity: str) -> dict[int, Any]:
    """Load the link's objects that no variable holds. Returns the imported ones, by number."""
    imported = {}
    with suppress(Exception):  # The notebook hears that those objects are gone, and sends them again.
        imported = loader.load(f"<imported {identity}>")
        loader.load(f"<dropped {identity}>")
    return imported


def _restore_link(
    loader: saving.Loader, record: dict[str, Any], link: NotebookLink, imported: dict[int, Any]
) -> None:
    table, loaded = link.table, loader.arrivals.objects
    objects = {number: loaded[saved] for number, saved in record["numbers"].items() if saved in loaded}
    merge = Merge(table)
    merge.adopt(Arrivals(objects | imported, record["homes"], set(imported)), [])
    merge.finish(record["variables"])
    table.in_flight, table.applied = record["in_flight"], record["applied"]
    link.settings.agreed, link.settings.unconfirmed = record["settings"]
    for number, node in table.numbered.items():
        node.delivery = record["deliveries"].get(number)
        if number in record["edited"]:
            table.edited[node] = record["edited"][number]
    for owner, key, reason, earlier in record["waiting"]:
        holder = table.variables.get(owner) if isinstance(owner, str) else table.numbered.get(owner)
        token = table.find(loaded.get(key[0])) if type(key) is tuple else key[0]
        if holder and (token is not None or type(key) is list):
            _wait_again(link, holder, token, reason, earlier)


def _wait_again(link: NotebookLink, holder: Node, key: Any, reason: Any, earlier: list[str]) -> None:
    if earlier:
        link.table.unconfirmed.setdefault(holder, {})[key] = reason, earlier
    else:
        link.table.mark_due(holder, [key], reason)
