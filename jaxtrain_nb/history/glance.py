"""A job's status from a few of its records, for the time that it takes to fold them all."""

from typing import Any

from ..protocol import records
from ..protocol.records import Status
from .job_files import Summary
from .journal import BACKEND_SOURCE, Journal

_AT_WORK = (
    records.Output | records.Metrics | records.Usage | records.Checkpoint | records.Display | records.Rich
)


def glance(journal: Journal) -> dict[str, Any]:
    """`status` and `ended`. The status is "loading" where the last records do not tell."""
    if summary := Summary.of(journal):
        return {"status": summary.status.value, "ended": summary.ended}
    # Rank 0 leads the job, so it is the one that knows how it ended.
    leaders = [source for source in journal.sources() if source == "rank-0" or source.startswith("r0-")]
    lasts = sorted(filter(None, map(journal.last, [BACKEND_SOURCE, *leaders])), key=lambda event: -event.time)
    for event in lasts:
        if isinstance(event.data, records.Ended):
            return {"status": event.data.status.value, "ended": event.data.at or event.time}
    working = lasts and isinstance(lasts[0].data, _AT_WORK)
    return {"status": Status.RUNNING.value if working else "loading", "ended": None}
