"""Several jobs' charts laid over each other, beside what differs between the jobs."""

from collections.abc import Hashable
from typing import Any

from ..client.job import Job
from ..client.sweeps import Sweep
from ..history.failures import causes
from ..history.series import Series
from ..history.state import JobState
from ..protocol.errors import JaxtrainError
from ..protocol.wording import plural, table
from . import chart_html, curves, differences, markup, snapshot
from .presenter import Address, Parts, Presenter

MOST_JOBS = 40
_MOST_ROWS = 500
_PATIENCE = 1.0
_OWN_HEADS = ("Job", "Status", "step", "steps/s")
_RULE = "Lines and last values are means over ranks."


class Comparison(Presenter):
    """The presenter of a sweep, or of jobs that the user has chosen."""

    def __init__(self, subject: list[Job] | Sweep) -> None:
        self._subject = subject
        if isinstance(subject, list):
            super().__init__(Address("comparison", {"jobs": ",".join(job.id for job in subject)}))
        else:
            super().__init__(Address(f"sweeps/{subject.id}", {}))
        self._jobs: list[Job] = []
        self._statuses: list[str] = []
        self._problems: list[str] = []
        self._unstarted: list[tuple[str, str, dict[str, str]]] = []
        self._head: dict[str, Any] = {}
        self._charts: tuple[Hashable, list[curves.Chart]] = (None, [])
        self._sources: dict[tuple[str, str], str] = {}

    def refresh(self) -> None:
        subject, problems = self._subject, []
        if isinstance(subject, list):
            jobs, finished, is_waiting = subject, True, False
            head = {"title": f"{plural(len(jobs), 'job')} compared", "progress": "", "stop": None}
        else:
            finished, known = subject.finished, {job.id: job for job in self._jobs}
            jobs = [known.get(job.id, job) for job in subject.jobs[-_MOST_ROWS:]]
            unstarted, problems = subject.unstarted(), subject.notices()
            self._unstarted = unstarted[: _MOST_ROWS - len(jobs)]
            is_waiting = any(status == "waiting" for _, status, _ in unstarted)
            stop = None if finished and not is_waiting else f"{self.address.path}/stop"
            head = {"title": f"Sweep {subject.name}", "progress": subject.progress(), "stop": stop}
        for job in jobs:
            try:
                job.feed.refresh(_PATIENCE)
            except (JaxtrainError, OSError) as error:
                problems.append(str(error))
        self._jobs, self._statuses, self._problems, self._head = jobs, [*map(_status, jobs)], problems, head
        self.resting = finished and not {"queued", "starting", "running"} & set(self._statuses)
        # Waiting trials may be resumed from anywhere.
        self.over = self.resting and not is_waiting

    def mark(self) -> str:
        counts = (f"{self._statuses.count(status)} {status}" for status in sorted(set(self._statuses)))
        return ", ".join([*counts, "over" if self.over else "halted" if self.resting else "live"])

    def collect(self) -> Parts:
        charted = list(enumerate(self._jobs))[-MOST_JOBS:]
        if (mark := tuple((job.id, job.feed.state.reports) for _, job in charted)) != self._charts[0]:
            self._charts = mark, _charts(charted)
        notices = [{"kind": "warning", "text": text[:600]} for text in self._problems[:3]]
        if len(charted) < len(self._jobs):
            notices.append({"kind": "note", "text": f"The last {MOST_JOBS} trials are charted."})
        return {
            "title": {**self._head, "rule": _RULE if any(job.record.nodes > 1 for job in self._jobs) else ""},
            "summary": self.summary(),
            "charts": self._charts[1],
            "notices": notices,
            "differences": self._source_differences(),
        }

    def summary(self) -> dict[str, Any]:
        """A row for each job: the settings that differ, its pace, and every metric's last value."""
        jobs, blanks = self._jobs, [None] * len(self._unstarted)
        places = [{"--backend": job.record.backend, "--nodes": str(job.record.nodes)} for job in jobs]
        given = [job.record.arguments for job in jobs]
        # A trial that has not started knows only the arguments that the sweep varies.
        given += [{**(given[0] if given else {}), **arguments} for _, _, arguments in self._unstarted]
        columns = [
            (name, cells + [""] * len(blanks)) for name, cells in differences.differing(places).items()
        ]
        for name, cells in differences.differing(given).items():
            columns.append((f"arg.{name}" if name in _OWN_HEADS else name, cells))
        settings = len(columns)
        steps, rates, values, reasons = [], [], [], []
        for job in jobs:
            with job.feed.lock:
                state = job.feed.state
                steps.append("" if state.step is None else f"{state.step:,}")
                rates.append(
                    f"{rate:,.{0 if rate >= 100 else 2}f}" if (rate := state.steps_per_second) else ""
                )
                values.append(state.means())
                reasons.append(_reason(state))
        columns.append(("step", steps + [""] * len(blanks)))
        if any(rates):
            columns.append(("steps/s", rates + [""] * len(blanks)))
        for name in sorted({name for latest in values for name in latest}):
            is_taken = name in _OWN_HEADS or any(name == head for head, _ in columns)
            cells = differences.distinct([*(latest.get(name) for latest in values), *blanks])
            columns.append((f"metric.{name}" if is_taken else name, cells))
        trials: list[dict[str, str | None]] = [
            {"id": job.id, "name": job.name, "status": status, "reason": reason}
            for job, status, reason in zip(jobs, self._statuses, reasons, strict=True)
        ]
        trials += [
            {"id": None, "name": n, "status": status, "reason": ""} for n, status, _ in self._unstarted
        ]
        rows = [
            {
                **trial,
                **curves.pen(index),
                "cells": [cells[index] for _, cells in columns],
            }
            for index, trial in enumerate(trials)
        ]
        heads = ["Job", "Status", *(name for name, _ in columns)]
        return {"heads": heads, "first_result": 2 + settings, "rows": rows}

    def _source_differences(self) -> list[dict[str, str]]:
        found = []
        for job in self._jobs[1:MOST_JOBS]:
            first = self._jobs[0]
            if (pair := (first.id, job.id)) not in self._sources:
                ours, theirs = first.source, job.source
                self._sources[pair] = snapshot.clip(ours.diff(theirs), 8000) if ours and theirs else ""
            if text := self._sources[pair]:
                found.append({"title": f"Source of {job.name}, against {first.name}", "text": text})
        return found

    def static_view(self, parts: Parts) -> tuple[str, str]:
        summary, title = parts["summary"], parts["title"]
        rows = [
            [
                f"{chart_html.swatch(row)} <b>{markup.text(row['name'])}</b>",
                markup.status(row["status"]),
                *(markup.text(cell, 100) for cell in row["cells"]),
            ]
            for row in summary["rows"]
        ]
        html = markup.card(
            f"<b>{markup.text(title['title'])}</b> {markup.faint(markup.text(title['progress']))}",
            *(markup.callout(markup.text(notice["text"], 700), markup.AMBER) for notice in parts["notices"]),
            markup.table([markup.text(head, 100) for head in summary["heads"]], rows, 50_000),
            *markup.within(
                (markup.callout(markup.text(line, 400), markup.RED) for line in _reasons(summary)), 10_000
            ),
            chart_html.render(parts["charts"], 80_000),
            markup.block(title["rule"] and markup.faint(title["rule"])),
        )
        return html, "\n".join(markup.within(as_text(summary).splitlines(), 20_000))


def as_text(summary: dict[str, Any]) -> str:
    rows = [summary["heads"], *([row["name"], row["status"], *row["cells"]] for row in summary["rows"])]
    return "\n".join([table([[curves.label(cell) for cell in row] for row in rows]), *_reasons(summary)])


def _reasons(summary: dict[str, Any]) -> list[str]:
    return [markup.plain(f"{row['name']}: {row['reason']}") for row in summary["rows"] if row["reason"]]


def _reason(state: JobState) -> str:
    """Why the job failed, if it did."""
    found = causes(state.failures, state.attempt + 1) if state.status == "failed" else []
    return found[-1].first_line[:300] if found else ""


def _status(job: Job) -> str:
    with job.feed.lock:
        return job.feed.state.status.value if job.feed.journal.exists() else "deleted"


def _charts(jobs: list[tuple[int, Job]]) -> list[curves.Chart]:
    histories: dict[str, dict[int, Series]] = {}
    for index, job in jobs:
        with job.feed.lock:
            state = job.feed.state
            for name in state.metric_names:
                mean = curves.merged(state.series(name).values(), curves.FINEST)
                histories.setdefault(name, {})[index] = mean
    names = {index: job.name for index, job in jobs}
    fineness = max(2 * curves.MOST_POINTS // max(sum(map(len, histories.values())), 1), curves.COARSEST)
    return [
        {
            "name": name,
            "last": "",
            "note": curves.note(histories[name].values()),
            "lines": [
                curves.line(names[index], index, curves.merged([series], fineness))
                for index, series in histories[name].items()
            ],
            "apart": [],
        }
        for name in sorted(histories)
    ]
