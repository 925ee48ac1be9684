"""The live table of `%jaxtrain jobs`."""

import time
from collections.abc import Hashable, Mapping
from typing import Any

from ..client import api, listing
from ..protocol.errors import JaxtrainError
from ..protocol.wording import duration_text
from ..views import curves, markup
from .dashboard import JobPanel
from .panel import Panel, Parts

_MOST_ROWS = 200
_HEADS = ("Name", "Status", "Backend", "Nodes", "Started", "Took", "Progress")


def show(options: Mapping[str, Any]) -> None:
    """Show the jobs that `jt.jobs(**options)` lists, and any warm pods."""
    TablePanel(options).start()


class TablePanel(Panel):
    kind = "table"

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = dict(options)
        # Here, so that bad options raise in the cell.
        self._rows = listing.rows(self._options)
        self._unreachable = ""
        self._doing: dict[str, str] = {}
        self._opened: JobPanel | None = None
        self.refresh_seconds = 2.0
        super().__init__()

    def refresh(self) -> None:
        began = time.monotonic()
        try:
            self._rows, self._unreachable = listing.rows(self._options), ""
        except (JaxtrainError, OSError) as error:
            self._unreachable = f"This list may be out of date: {error}"
        self.resting = not any(row["kind"] == "job" and row["ended"] is None for row in self._rows)
        # A table may stay open for days, and listing a cluster's jobs makes requests.
        self.refresh_seconds = max(10 if self.resting else 2, min(50 * (time.monotonic() - began), 60))

    def cell_ended(self) -> None:
        """The cell may have started a job. In a headless run the table stays as its own cell left it."""
        self._wake.set()

    def mark(self) -> Hashable:
        return tuple((row["name"], row["status"]) for row in self._rows[:_MOST_ROWS])

    def collect(self) -> Parts:
        rows = self._rows
        stale = [f"A status may be out of date: {row['problem']}" for row in rows if row.get("problem")]
        more = f"{len(rows) - _MOST_ROWS:,} older jobs are not shown." if len(rows) > _MOST_ROWS else ""
        notices = filter(None, [self.problem, self._unreachable, *stale[:1], more])
        return {
            "heads": _HEADS,
            "rows": [_row(row, self._doing.get(row["name"])) for row in rows[:_MOST_ROWS]],
            "notices": [{"kind": "warning", "text": text[:600]} for text in notices],
            "opened": self._opened and {"panel": self._opened.id, "name": self._opened.job.name},
        }

    def static_view(self, parts: Parts) -> tuple[str, str]:
        rows = [
            [
                f"<b>{markup.text(row['name'])}</b>",
                markup.status(row["status"]),
                *map(markup.text, row["cells"]),
            ]
            for row in parts["rows"]
        ]
        html = markup.card(
            f"<b>Jobs</b> {markup.faint(time.strftime('as of %Y-%m-%d %H:%M %Z'))}",
            *(markup.callout(markup.text(notice["text"], 700), markup.AMBER) for notice in parts["notices"]),
            markup.table(_HEADS, rows, 40_000) if rows else markup.block("There are no jobs."),
        )
        return html, listing.as_text(self._rows[:50])

    def act(self, request: dict[str, Any]) -> None:
        action, name = request.get("action"), request.get("name", "")
        if action in ("open", "shut"):
            self._shut()
            if action == "open":
                panel = JobPanel(api.attach(name, **self._options))
                panel.put_under(self)
                panel.refresh()
                panel.start()
                self._opened = panel
        elif action in ("stop", "delete") and name not in self._doing:
            self._doing[name] = "Stopping…" if action == "stop" else "Deleting…"
            try:
                self.update()
                (listing.cancel if action == "stop" else listing.delete)(name, self._options)
                if action == "delete" and self._opened and self._opened.job.name == name:
                    self._shut()
            finally:
                self.refresh()
                del self._doing[name]

    def close(self) -> None:
        self._shut()
        super().close()

    def _shut(self) -> None:
        opened, self._opened = self._opened, None
        if opened:
            opened.close()


def _row(row: listing.Row, doing: str | None) -> dict[str, Any]:
    is_job, now = row["kind"] == "job", time.time()
    progress = [] if row["step"] is None else [f"step {row['step']:,}"]
    metrics = list(row["metrics"].items())[:2]
    progress += [f"{curves.label(name)} {curves.value_text(value)}" for name, value in metrics]
    actions = ["open", "stop" if row["ended"] is None else "delete"] if is_job else ["stop"]
    took = max((row["ended"] or now) - row["created"], 0)
    return {
        "name": row["name"],
        "status": row["status"],
        "cells": [
            row["backend"],
            str(row["nodes"]),
            _ago(now - row["created"]),
            duration_text(took if row["ended"] else int(took)) if is_job else "",
            " · ".join(progress) if is_job else ", ".join(filter(None, [row["kind"], row.get("note")])),
        ],
        "actions": actions,
        "doing": doing,
    }


def _ago(seconds: float) -> str:
    """Coarse, so that a table of finished jobs seldom changes."""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"
