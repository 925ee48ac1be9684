"""Nodes that are kept between jobs, as listings see them. With none on record, no backend is asked."""

import time
from collections.abc import Mapping
from typing import Any

from ..backends import reopen_backend
from ..history.allocations import AllocationRecord, allocation_records
from ..history.journal import Journal
from ..options.definitions import checked
from ..protocol.errors import BackendError, SubmitError
from ..protocol.wording import duration_text
from .feed import Feed


def rows(options: Mapping[str, Any]) -> list[dict[str, Any]]:
    found = []
    for allocation in _chosen(options):
        try:
            if not reopen_backend(allocation).holds(allocation):
                allocation.forget()
                continue
            (status, note), problem = _activity(allocation), None
        except (BackendError, SubmitError) as error:
            status, note, problem = "unknown", None, str(error)
        facts = {name: getattr(allocation, name) for name in ("name", "backend", "nodes", "created")}
        unused: dict[str, Any] = {**dict.fromkeys(("started", "ended", "step")), "metrics": {}}
        found.append(
            {"kind": "warm pods", **facts, "status": status, **unused, "note": note, "problem": problem}
        )
    return found


def _activity(allocation: AllocationRecord) -> tuple[str, str | None]:
    journal = Journal.find(allocation.job)
    if not journal or journal.record.id != allocation.jobs[-1]:
        return "idle", None
    summary = Feed(journal).summary()
    if not summary["ended"]:
        return "busy" if journal.load("delivered") else "starting", f"runs {allocation.job}"
    left = summary["ended"] + allocation.keep_warm - time.time()
    return "idle", f"ends in {duration_text(left)}" if left > 0 else None


def stop(name: str, options: Mapping[str, Any]) -> bool:
    """Returns False if this user has none of that name."""
    named = [each for each in _chosen(options) if each.name == name]
    for allocation in named:
        reopen_backend(allocation).free(allocation)
        allocation.forget()
    return bool(named)


def _chosen(options: Mapping[str, Any]) -> list[AllocationRecord]:
    given = checked(options)
    return [
        each
        for each in allocation_records()
        if all(
            given.get(name, value) == value
            for name, value in {"backend": each.backend, **each.location}.items()
        )
    ]
