"""A session's dashboard: that of its ranks, with its cells, its variables and when it will pause."""

import re
import time
from dataclasses import dataclass
from typing import Any

from ..client import listing
from ..client.catalog import Catalog
from ..client.job import Job
from ..client.sessions import turns
from ..history import sources
from ..history.job_files import JobFile, Summary
from ..history.journal import Journal
from ..history.state import JobState
from ..protocol.errors import BackendError
from ..protocol.requests import Task
from ..protocol.wording import duration_text, size_text
from . import curves
from .dashboard import Dashboard
from .ending import NOTHING, Ending
from .presenter import Parts

_MOST_CELLS, _MOST_VARIABLES = 50, 200
_PATIENCE = 20.0


@dataclass(frozen=True)
class _Variables(JobFile):
    """A session's variables as they were listed, after that cell and that task. `rows` may be fewer."""

    FILE = "variables-shown.json"

    count: int
    rows: list[list[str]]
    last_cell: str | None = None
    last_task: turns.LastTask | None = None


def dashboard_of(job: Job, catalog: Catalog, ending: Ending = NOTHING) -> Dashboard:
    return SessionDashboard(job, catalog) if job.record.is_session else Dashboard(job, catalog.job, ending)


class SessionDashboard(Dashboard):
    """Adds the part `session`. Looking takes no turn of the ranks; only `list_variables` does."""

    def __init__(self, job: Job, catalog: Catalog) -> None:
        super().__init__(job, catalog.job)
        self._catalog = catalog
        self._cells: list[listing.Row] = []
        self._first_lines: dict[str, str] = {}

    def refresh(self) -> None:
        super().refresh()
        lineage = {self.job.id, *self.job.record.resumes}
        found = [row for row in self._catalog.rows() if row["session"] in lineage and self._first_line(row)]
        self._cells = sorted(found, key=lambda row: -row["created"])

    def list_variables(self) -> None:
        """Ask the ranks what they hold, and keep the answer with the session. A paused one stays paused."""
        with self.lock:
            self.refresh()
            last_cell = self._last_cell()
        journal = self.job.feed.journal
        try:
            rows = _variable_rows(turns.answers(self.job.feed, Task.VARIABLES, _PATIENCE))
        except TimeoutError:
            raise BackendError("The ranks are busy, so their variables were not listed.") from None
        _Variables(len(rows), rows[:_MOST_VARIABLES], last_cell, turns.LastTask.of(journal)).save(journal)

    def collect(self) -> Parts:
        parts, journal = super().collect(), self.job.feed.journal
        status = parts["head"]["status"]
        is_idle = status == "running" and all(row["ended"] for row in self._cells)
        if status in ("paused", "resumed"):  # Its records call the pause a cancellation.
            for notice in parts["notices"]:
                notice["text"] = re.sub("^Cancelled:", "Paused:", notice["text"])
        if status == "running":
            parts["head"]["pace"] = [self._when_it_pauses(is_idle)]
        elif status == "paused":
            parts["notices"].append({"kind": "note", "text": self.job.feed.paused_note()})
        elif status == "resumed" and (successor := self._successor()):
            link = {"id": successor.record.id, "name": successor.record.name}
            parts["notices"].append({"kind": "note", "text": "It has gone on with new ranks.", "open": link})
        listed = _Variables.of(journal) if journal.exists() else None
        now = (self._last_cell(), turns.LastTask.of(journal))
        parts["session"] = {
            "cells": [self._cell(row) for row in self._cells[:_MOST_CELLS]],
            "cell_count": len(self._cells),
            "variables": listed.rows if listed else [],
            "variable_count": listed.count if listed else None,
            "is_current": listed is not None and (listed.last_cell, listed.last_task) == now,
            "is_idle": is_idle,
        }
        return parts

    def _status(self, state: JobState) -> str:
        status = super()._status(state)
        if status == "deleted":
            return "resumed" if self._successor() else status
        # Before the outcome is stored, the note would ask the backend while the feed's lock is held.
        return "paused" if Summary.of(self.job.feed.journal) and self.job.feed.paused_note() else status

    def _successor(self) -> Journal | None:
        found = Journal.find(self.job.name)
        return found if found and self.job.id in found.record.resumes else None

    def _last_cell(self) -> str | None:
        return next((row["id"] for row in self._cells if row["ended"]), None)

    def _when_it_pauses(self, is_idle: bool) -> str:
        timeout = self.job.record.idle_timeout or 0
        ends = [row["ended"] for row in self._cells if row["session"] == self.job.id]
        if task := turns.LastTask.of(self.job.feed.journal):
            ends.append(task.ended)
        if not (is_idle and ends):
            return f"pauses after {duration_text(timeout).removesuffix(' 0 s')} idle"
        left = int(max(ends) + timeout - time.time())
        return f"idle, and pauses in {duration_text(left)}" if left > 0 else "idle, and due to pause"

    def _first_line(self, row: listing.Row) -> str:
        """Of the cell's code. Empty for a turn that runs none, such as a pull."""
        if row["id"] not in self._first_lines:
            journal = Journal.find(row["name"])
            lines = ((journal and sources.load(journal)) or "").splitlines()
            if not lines:
                return ""
            code = (line.strip() for line in lines if line.strip() and not line.startswith(("#", "%%")))
            self._first_lines[row["id"]] = curves.label(next(code, row["name"]))
        return self._first_lines[row["id"]]

    def _cell(self, row: listing.Row) -> dict[str, str]:
        took = duration_text(max(row["ended"] - row["created"], 0)) if row["ended"] else ""
        named = {name: row[name] for name in ("id", "name", "status")}
        return {**named, "code": self._first_line(row), "took": took}


def _variable_rows(ranks: list[dict[str, Any]]) -> list[list[str]]:
    """The name, the type, the sharding and the size on each rank, of the largest variable first."""
    rows = []
    for name in {name for each in ranks for name in each}:
        held = [each[name] for each in ranks if name in each]
        first, sizes = held[0], sorted(each["bytes"] for each in held)
        kind = first["type"] if first["shape"] is None else f"{first['dtype']}{first['shape']}"
        size = " to ".join(dict.fromkeys(map(size_text, (sizes[0], sizes[-1]))))
        if len(held) < len(ranks):
            size += f", on {len(held)} of {len(ranks)} ranks"
        rows.append(
            (-sizes[-1], [curves.label(text) for text in (name, kind, first["sharding"] or "", size)])
        )
    return [row for _, row in sorted(rows)]
