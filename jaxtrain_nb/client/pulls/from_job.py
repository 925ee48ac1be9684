"""Applies what a finished job has changed to the objects that were sent to it."""

from collections.abc import Collection
from functools import partial
from typing import Any

from ...capture.tracking.assignments import Assignments
from ...capture.tracking.sent import Sent
from ...shipping import results, unpacking
from ...shipping.sync.pulls import PullReader, Shards
from ...shipping.sync.table import Table
from .applying import Applied, Puller, uninterrupted


def apply(
    namespace: dict[str, Any], job: str, file: results.ResultFile, shards: Shards, wanted: Collection[str]
) -> Applied:
    """With nothing `wanted`, everything. `job` is its id."""
    Assignments.of(namespace).look()
    sent = Sent.find(file.index.get("delivery", {}), namespace)
    reader = PullReader(file, namespace, partial(_bulk_object, sent), shards)
    puller = Puller(reader, sent.table, sent.is_newer, forced=bool(wanted), rebinds=not sent.knows_objects)
    puller.load([name for name in sorted(reader.sections) if name in wanted or not wanted])
    with uninterrupted(), Table.at_work():
        sent.begin_pull(job)
        applied = puller.apply()
        sent.note_pull(job, applied.changes, applied.bound)
        if not wanted:
            puller.apply_settings(sent.settings)
    return applied


def _bulk_object(sent: Sent, number: int) -> Any:
    if (found := sent.bulk_object(number)) is None:
        home = sent.home_of(number)
        raise unpacking.Missing(
            f"it holds data of `{home}`, which the job only read and so did not send back, and the notebook "
            f"no longer has it as it was. Run the cells that made `{home}`, and pull again."
        )
    return found
