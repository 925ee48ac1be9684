"""Brings what a session's ranks have changed into the notebook."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...capture.tracking import turn_counter
from ...capture.tracking.link import Link
from ...protocol.requests import Pull
from ...shipping import results, unpacking
from ...shipping.sync import kinds
from ...shipping.sync.merging import usable
from ...shipping.sync.pulls import PullReader, Shards
from ...shipping.sync.table import Table, as_runs
from .applying import Applied, Puller, uninterrupted


def request_for(link: Link, choice: str, rank: int, mentions: Sequence[str] = ()) -> dict[str, Any]:
    """The fields of the `RunCell`. Until the answer is applied, the notebook must run no code of its own."""
    table = link.table
    link.assignments.look()
    table.forget([node for node in table.heavy if node.number and usable(table, node.number) is None])
    again = set(link.contested) if choice == "named" else set()
    if rank != link.from_rank:  # What came from one rank says nothing of another.
        nodes = [node for number in link.from_pulls if (node := table.numbered.get(number))]
        fixed = [node.number or 0 for node in nodes if node.kind.immutable or node.kind is kinds.DEVICE_ARRAY]
        table.make_private(fixed)
        table.released += fixed
        again |= link.from_pulls
    group = sorted(link.groups.around(mentions))
    pull = Pull(
        choice, list(mentions), group, as_runs(sorted(again)), from_another_rank=rank != link.from_rank
    )
    return {"link": link.news(link.new_delivery(), turn_counter.current()), "pull": pull, "rank": rank}


def device_arrays(link: Link) -> list[Any]:
    """Hold these from the request to the answer, which may refer to any of them."""
    return [node.obj for node in link.table.heavy if node.kind is kinds.DEVICE_ARRAY]


def _own_object(link: Link, number: int) -> Any:
    if (obj := usable(link.table, number)) is None:
        raise unpacking.Missing("it holds an object that the notebook has just dropped. Pull again.")
    return obj


def apply(link: Link, file: results.ResultFile, shards: Shards, request: dict[str, Any]) -> Applied:
    """`file` is the rank's answer to the `request`."""
    table, forced = link.table, request["pull"].choice == "named"
    reader = PullReader(file, link.namespace, partial(_own_object, link), shards)
    puller = Puller(reader, table, link.is_newer, forced)
    puller.load(sorted(reader.sections))
    with uninterrupted(), Table.at_work():
        applied = puller.apply(sender_first=True)
        puller.apply_settings(link.settings)
        link.assignments.note(applied.bound)
        link.assignments.watch(applied.bound)
        link.pulled |= {name: last.serial for name in applied.bound if (last := link.assignments.last(name))}
        _settle_conflicts(link, applied, forced)
        link.from_rank = request["rank"]
        link.from_pulls |= {*reader.arrivals.objects, *(change.number for change in applied.changes)}
        link.from_pulls &= table.numbered.keys()
        deliveries = {name: reader.sections[name]["delivery"] for name in applied.names}
        table.applied.update(deliveries.values(), [request["link"].delivery])
        # What the notebook has assigned anew stays unpulled, so the ranks keep theirs for `revert`.
        received = [delivery for name, delivery in deliveries.items() if not link.is_newer(name)]
        link.note_receipts([*received, request["link"].delivery])
    return applied


def _settle_conflicts(link: Link, applied: Applied, forced: bool) -> None:
    """Each side keeps its own until one is assigned again, or pulled by name."""
    if forced:
        link.contested -= {change.number for change in applied.changes}
    for change, keys in applied.conflicts:
        link.contested.add(change.number)
        link.table.note_agreed(link.table.numbered[change.number], [*map(link.table.token_of_key, keys)])
