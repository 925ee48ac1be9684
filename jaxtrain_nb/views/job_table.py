"""The list of jobs, sessions, sweeps and warm nodes: the table of `%jaxtrain jobs`, and the sidebar."""

import heapq
import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..client import listing
from ..protocol.errors import JaxtrainError, JobNotFound
from ..protocol.wording import duration_text, plural
from . import curves, markup
from .presenter import Address, Parts, Presenter
from .sweep_rows import HALTED, SweepRows

_ROWS, _MOST_ROWS, _ENDINGS = 100, 5000, 20
_HEADS = ("Name", "Status", "Backend", "Holds", "Started", "Took", "Progress")
_EACH = {"gpu": "{} GPU", "tpu": "TPU {}", "cpu": "{} CPU", "memory": "{}"}
# So many paused sessions say where their variables wait.
_PAUSES = 3


class JobTable(Presenter):
    """The query may have `search`, `backend`, `namespace`, and `most` for the number of rows."""

    def __init__(self, rows: Callable[[], list[listing.Row]], query: dict[str, str]) -> None:
        super().__init__(Address("jobs", query))
        self._list, self._most = rows, min(int(query.get("most", _ROWS)), _MOST_ROWS)
        self._all: list[listing.Row] = []
        self._parts: Parts | None = None
        self._problem = ""
        self._sweeps = SweepRows()
        # A sweep can halt, or be cancelled, with no change to any job.
        self._has_open_sweep = False

    def refresh(self) -> None:
        try:
            rows, problem = self._list(), ""
        except (JaxtrainError, OSError) as error:
            rows, problem = self._all, f"This list may be out of date: {error}"
        # Quick, since a row that has not changed is the same object.
        if self._has_open_sweep or (rows, problem) != (self._all, self._problem):
            self._all, self._problem, self._parts = rows, problem, None

    def mark(self) -> str:
        """A saved table says when it was made, so it never becomes untrue."""
        return ""

    def collect(self) -> Parts:
        if self._parts is None:
            self._parts = self._draw_up()
        return self._parts

    def _draw_up(self) -> Parts:
        self.resting = all(row["ended"] is not None for row in self._all)
        found = list(filter(self._matches, self._all)) if self.address.query else self._all
        shown = heapq.nlargest(self._most, found, key=lambda row: (row["ended"] or math.inf, row["created"]))
        shown.sort(key=lambda row: (row["ended"] is not None, -row["created"]))
        stale = [f"A status may be out of date: {row['problem']}" for row in shown if row["problem"]]
        notices = [{"kind": "warning", "text": text[:600]} for text in [self._problem, *stale[:1]] if text]
        notices += [{"kind": "note", "text": row["waits"]} for row in shown if "waits" in row][:_PAUSES]
        ended = heapq.nlargest(_ENDINGS, (row for row in self._all if row["ended"]), key=lambda r: r["ended"])
        sweeps = self._sweep_rows({row["sweep"] for row in [*shown, *ended] if row.get("sweep")})
        self._has_open_sweep = any(row["status"] in ("running", HALTED) for row in sweeps.values())
        # A session that resumes gets a new id, and its earlier cells keep the old one.
        successors = {old: row["id"] for row in self._all for old in row.get("resumes", ())}

        def drawn(row: listing.Row) -> dict[str, Any]:
            swept = self._sweeps.swept_values(row) if row.get("sweep") else []
            return _row(row, swept, successors.get(row.get("session"), row.get("session")))

        return {
            "rows": [drawn(row) for row in shown],
            "counts": {"found": len(found), "active": sum(row["ended"] is None for row in found)},
            "sweeps": sweeps,
            "endings": [*map(drawn, ended), *(row for row in sweeps.values() if row["ended"])],
            "notices": notices,
        }

    def _sweep_rows(self, ids: set[str]) -> dict[str, dict[str, Any]]:
        trials: dict[str, list[listing.Row]] = {sweep_id: [] for sweep_id in sorted(ids)}
        for row in self._all:
            if row.get("sweep") in trials:
                trials[row["sweep"]].append(row)
        found = {}
        for sweep_id, its_trials in trials.items():
            with suppress(JobNotFound):  # It is being deleted.
                if made := self._sweeps.row(its_trials, _holds(its_trials[0])):
                    found[sweep_id] = made
        return found

    def _matches(self, row: listing.Row) -> bool:
        query = self.address.query
        text = " ".join(
            row.get(name) or "" for name in ("name", "status", "backend", "kind", "sweep")
        ).lower()
        place = {"backend": row["backend"], "namespace": row.get("namespace")}
        return all(word in text for word in query.get("search", "").lower().split()) and all(
            query.get(name, value) == value for name, value in place.items() if value
        )

    def static_view(self, parts: Parts) -> tuple[str, str]:
        now = time.time()
        rows = [
            [
                f"<b>{markup.text(row['name'])}</b>",
                markup.status(row["status"]),
                *map(markup.text, (row["backend"], row["holds"])),
                f"{duration_text(max(int(now - row['created']), 0))} ago",
                duration_text(max(row["ended"] - row["created"], 0)) if row["ended"] else "",
                markup.text(row["progress"]),
            ]
            for row in parts["rows"]
        ]
        html = markup.card(
            f"<b>Jobs</b> {markup.faint(time.strftime('as of %Y-%m-%d %H:%M %Z'))}",
            *(markup.callout(markup.text(notice["text"], 700), markup.AMBER) for notice in parts["notices"]),
            markup.table(_HEADS, rows, 40_000) if rows else markup.block("There are no jobs."),
        )
        newest = heapq.nlargest(50, filter(self._matches, self._all), key=lambda row: row["created"])
        return html, listing.as_text(newest)


def _row(row: listing.Row, swept: list[str], session: str | None) -> dict[str, Any]:
    """It holds times and no durations, so that it changes only when its job does."""
    metrics: Any = row.get("means") or row["metrics"]  # The first release stored no means.
    progress = swept + ([] if row["step"] is None else [f"step {row['step']:,}"])
    progress += [f"{curves.label(n)} {curves.value_text(v)}" for n, v in list(metrics.items())[:2]]
    progress += filter(None, [row.get("note")])
    if row.get("idle_timeout") and not row["ended"]:
        progress.append(f"pauses after {duration_text(row['idle_timeout']).removesuffix(' 0 s')} idle")
    return {
        **{name: row.get(name) for name in ("kind", "name", "status", "backend", "created", "ended")},
        "id": row.get("id", row["name"]),
        "session": session,
        "sweep": row.get("sweep"),
        "holds": _holds(row),
        "progress": " · ".join(progress),
        "advice": "",
        "can_rerun": row.get("can_rerun", False),
    }


def _holds(row: listing.Row) -> str:
    asked = dict(re.findall(r"--(gpu|tpu|cpu|memory) (\S+)", row.get("options", "")))
    each = ", ".join(words.format(asked[name]) for name, words in _EACH.items() if name in asked)
    return plural(row["nodes"], "node") + (f" × {each}" if each else "")
