"""`jt.compare`: several jobs' charts laid over each other, beside what differs between the jobs."""

from collections.abc import Hashable, Iterable
from typing import Any

from ..client import api
from ..client.job import Job
from ..history.series import Series
from ..history.state import MOST_METRICS
from ..protocol.errors import JaxtrainError
from ..protocol.wording import plural, table
from ..views import chart_html, curves, markup
from . import showing
from .dashboard import metrics_mark
from .panel import Panel, Parts

_MOST_JOBS = 40
_MOST_ARGUMENTS, _MOST_COLUMNS = 12, 6


def compare(*jobs: Job | str | Iterable[Job | str]) -> "Comparison":
    """Overlay the jobs' charts, beside the arguments that differ. Live until all have finished.

    Args:
        *jobs: Jobs or their names, one by one or in a list.
    """
    found: dict[str, Job] = {}
    for given in jobs:
        several = isinstance(given, Iterable) and not isinstance(given, str)
        for each in given if several else [given]:  # type: ignore[union-attr]
            job = api.attach(each) if isinstance(each, str) else each
            if not isinstance(job, Job):
                raise TypeError(
                    f"jt.compare takes jobs or their names, and got {type(job).__name__}. "
                    "Pass what jt.submit returned, not its result."
                )
            found[job.record.id] = job
    if not 0 < len(found) <= _MOST_JOBS:
        raise ValueError(
            f"jt.compare takes 1 to {_MOST_JOBS} jobs, and got {len(found)}. Try jt.compare(jt.jobs()[:5])."
        )
    return Comparison(list(found.values()))


class Comparison:
    """Shows as charts in a notebook, and as a table of text anywhere else."""

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = jobs

    def __repr__(self) -> str:
        _refresh(self.jobs)
        return _as_text(_summary(self.jobs))

    def _ipython_display_(self) -> None:
        if showing.has_dashboard(None):
            panel = ComparisonPanel(self.jobs)
            panel.refresh()
            panel.start()
        else:
            print(repr(self))


class ComparisonPanel(Panel):
    kind = "comparison"

    def __init__(self, jobs: list[Job]) -> None:
        self._jobs = jobs
        self._charts: tuple[Hashable, list[curves.Chart]] = (None, [])
        self._lost: list[str] = []
        super().__init__()

    def refresh(self) -> None:
        self._lost = _refresh(self._jobs)

    def mark(self) -> Hashable:
        return tuple(map(_status, self._jobs))

    def collect(self) -> Parts:
        summary = _summary(self._jobs)
        self.over = all(row["status"] not in ("queued", "starting", "running") for row in summary["rows"])
        marks = []
        for job in self._jobs:
            with job.feed.lock:
                marks.append(metrics_mark(job.feed.state))
        if tuple(marks) != self._charts[0]:
            self._charts = tuple(marks), _charts(self._jobs)
        notices = [{"kind": "warning", "text": text[:600]} for text in self._lost[:3]]
        if len(self._charts[1]) == (most := _most_charts(self._jobs)):
            notices.append({"kind": "note", "text": f"With this many jobs, {most} metrics are charted."})
        return {"summary": summary, "charts": self._charts[1], "notices": notices}

    def static_view(self, parts: Parts) -> tuple[str, str]:
        summary = parts["summary"]
        rows = [
            [
                f"{chart_html.swatch(row)} <b>{markup.text(row['name'])}</b>",
                markup.status(row["status"]),
                *(markup.text(cell, 100) for cell in row["cells"]),
            ]
            for row in summary["rows"]
        ]
        html = markup.card(
            f"<b>{plural(len(rows), 'job')} compared</b>",
            markup.table([markup.text(head, 100) for head in summary["heads"]], rows, 50_000),
            chart_html.render(parts["charts"], 90_000),
        )
        return html, "\n".join(markup.within(_as_text(summary).splitlines(), 20_000))


def _refresh(jobs: list[Job]) -> list[str]:
    """Refresh them all, and return what went wrong."""
    problems = []
    for job in jobs:
        try:
            job.feed.refresh()
        except (JaxtrainError, OSError) as error:
            problems.append(str(error))
    return problems


def _status(job: Job) -> str:
    with job.feed.lock:
        return job.feed.state.status.value if job.feed.journal.exists() else "deleted"


def _summary(jobs: list[Job]) -> dict[str, Any]:
    """A row for each job: the arguments that differ, the step, and the metrics' last values."""
    settings = [
        {"--backend": job.record.backend, "--nodes": str(job.record.nodes), **job.record.arguments}
        for job in jobs
    ]
    names = dict.fromkeys(name for each in settings for name in each)
    differing = [name for name in names if len({each.get(name) for each in settings}) > 1][:_MOST_ARGUMENTS]
    progress = []
    for job in jobs:
        with job.feed.lock:
            progress.append((job.feed.state.step, job.feed.state.latest()))
    metrics = sorted({name for _, latest in progress for name in latest})[:_MOST_COLUMNS]
    rows = []
    for index, (job, (step, latest)) in enumerate(zip(jobs, progress, strict=True)):
        cells = [curves.label(settings[index].get(name, "")) for name in differing]
        cells.append("" if step is None else f"{step:,}")
        cells += [curves.value_text(latest[name]) if name in latest else "" for name in metrics]
        rows.append({"name": job.name, "status": _status(job), **curves.pen(index), "cells": cells})
    return {"heads": ["Job", "Status", *map(curves.label, [*differing, "step", *metrics])], "rows": rows}


def _most_charts(jobs: list[Job]) -> int:
    return min(MOST_METRICS, curves.MOST_POINTS // (curves.COARSEST * len(jobs)))


def _charts(jobs: list[Job]) -> list[curves.Chart]:
    histories: dict[str, dict[int, Series]] = {}
    for index, job in enumerate(jobs):
        with job.feed.lock:
            state = job.feed.state
            for name in state.metric_names:
                mean = curves.merged(state.series(name).values(), curves.FINEST)
                histories.setdefault(name, {})[index] = mean
    names = sorted(histories)[: _most_charts(jobs)]
    fineness = curves.MOST_POINTS // max(sum(len(histories[name]) for name in names), 1)
    return [
        {
            "name": curves.label(name),
            "last": "",
            "lines": [
                curves.line(jobs[index].name, index, curves.merged([series], fineness))
                for index, series in histories[name].items()
            ],
            "apart": [],
        }
        for name in names
    ]


def _as_text(summary: dict[str, Any]) -> str:
    return table(
        [summary["heads"], *([row["name"], row["status"], *row["cells"]] for row in summary["rows"])]
    )
