"""A rank's answer to a pull: all that the asking notebook does not have as it is here."""

import math
from collections.abc import Callable
from pathlib import Path

import jax

from ....protocol import records
from ....protocol.requests import Pull, RunCell
from ....shipping.sync import choosing, fingerprints, kinds, pulls
from ....shipping.sync.kinds import Part
from ....shipping.sync.scan import Scan
from ....shipping.sync.table import Reason, Runs, Table, as_runs, from_runs
from ....training.agreement import gather
from . import lending, rescue
from .variables import Variables

_PATIENCE_S = 60
# Its own, since a failed cell may have left the ranks out of step on the main one.
_CHANNEL = "pull"


def write(
    variables: Variables,
    cell: RunCell,
    values: Path,
    shards: Path,
    saved: rescue.Saved | None,
    emit: Callable[[records.Record], None],
) -> list[Path]:
    """Every rank calls this, and the one that is asked for writes its values. Returns the files to keep.

    A worker that has `saved` its variables may be stuck, so what is unfinished there will stay so.
    """
    news, pull = cell.link, cell.pull
    assert news and pull
    is_read = jax.process_index() == (cell.rank or 0)
    with Table.at_work():
        link = variables.hear(news)
        writer = pulls.PullWriter(
            Scan(link.table),
            news.delivery,
            pulls.Allowance(math.inf, math.inf, 0 if saved else _PATIENCE_S),
            link.table.is_known,
            is_read,
        )
        if saved:
            lending.to_a_pull(writer, saved.unfinished, saved.donor, _CHANNEL)
        try:
            writer.collect(_wanted(variables, writer.scan, cell.names, pull))
        finally:  # The other ranks wait for this one.
            private = _unnumber_differences(writer)
        settings = {}
        if pull.choice != "named":
            settings = link.settings.changes(news.delivery, pulls.is_pulled_setting)
        written = writer.write(values, shards, private=private, settings=settings)
    lost = {name: variables.lost[name] for name in variables.lost.keys() & cell.names}
    for name, why in ((writer.outcome.left if is_read else {}) | lost).items():
        emit(records.LeftBehind(name, why[:600]))
    emit(records.Changed())
    variables.announce((), news, received=[news.delivery])
    return written


def _wanted(variables: Variables, scan: Scan, asked: list[str], pull: Pull) -> dict[str, pulls.Wanted]:
    table, namespace = scan.table, variables.namespace
    deleted = variables.turns.keys() - namespace.keys() - variables.lost.keys()
    existing = {*variables.all(), *deleted}
    names = existing if pull.choice == "all" else existing.intersection(asked)
    if pull.choice == "cell":
        names |= {
            name
            for name in scan.closure(pull.mentions) & existing
            if choosing.may_change(namespace.get(name))
        }
    scan.visit_variables(sorted(names))
    for home in sorted(table.homes if pull.choice == "all" else {*pull.group, *names}):
        scan.visit(table.homes.get(home, ()))
    if pull.choice != "named":
        scan.visit(table.imported)
    for number in from_runs(pull.again):
        if (node := table.numbered.get(number)) and scan.has_visited(node):
            table.mark_all_due(node)
    if pull.choice == "named" or pull.from_another_rank:
        for name in table.variables.keys() if pull.from_another_rank else names:
            table.mark_due(table.variable(name), [Part.WHOLE], Reason.AGAIN)
    return pulls.changed_variables(
        scan, names, everything=pull.choice == "all", modules=pull.choice != "named"
    )


def _unnumber_differences(writer: pulls.PullWriter) -> Runs:
    """A number must stand for the same place on all ranks. Takes back and returns those that would not."""
    packers = writer.snapshot.packers
    ours = {name: fingerprints.structure(packer.fresh) for name, packer in packers.items()}
    theirs = gather("a pull", ours, channel=_CHANNEL)
    differing = [name for name in ours if any(each.get(name) != ours[name] for each in theirs)]
    private = []
    for name in differing:
        nodes = [node for node in packers[name].fresh if node.kind is not kinds.IMPORTED]
        private += [node.number or 0 for node in nodes]
    writer.table.make_private(private)
    return as_runs(private)
