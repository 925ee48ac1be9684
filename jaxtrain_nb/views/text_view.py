"""A job's status, logs and metrics as plain text."""

import math
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from ..client import resumptions
from ..client.job import Job
from ..history.failures import causes
from ..history.journal import Reader
from ..history.lines import Assembler, is_chatter, shown
from ..history.state import JobState
from ..protocol.wording import duration_text, name_ranks, number_text, plural
from . import changes, snapshot
from .ending import NOTHING, Ending
from .shared_lines import SharedLines

# Where the output is saved with a notebook, it may take this many bytes for logs, and as many for the rest.
_BUDGET = 60_000
# Roughly what the notebook format adds to each write, and to each line.
_WRITE_COST, _LINE_COST = 90, 12
_TAIL = 20
# A line waits this many seconds for the other ranks to print it too, unless so many lines are waiting.
_HOLD, _MOST_HELD = 1.0, 100_000


def progress(state: JobState) -> str:
    """Such as "step 120/300  loss 0.21  35 steps/s  5 s left"; empty before the first report."""
    if state.step is None:
        return ""
    parts = [f"step {state.step}" + (f"/{state.total_steps}" if state.total_steps else "")]
    parts += [f"{name} {number_text(value)}" for name, value in list(state.latest().items())[:8]]
    if state.steps_per_second and not state.status.finished:
        parts.append(f"{state.steps_per_second:.3g} steps/s")
    if state.seconds_left:
        parts.append(f"{duration_text(state.seconds_left)} left")
    return "  ".join(parts)


def watch(
    job: Job,
    view: str,
    saved: bool = False,
    ending: Ending = NOTHING,
    on_update: Callable[[], None] = lambda: None,
) -> None:
    """Until the job has finished. `saved` if the output is kept with a notebook."""
    text = None if view == "none" else TextView(job, sys.stdout, saved, ending)
    try:
        for _ in job.updates():
            if text:
                on_update()
                text.update()
    finally:
        if text:
            text.write_logs(hold=False)


class TextView:
    """Prints what is new at each `update`. Progress bars share one line that is drawn again in place."""

    def __init__(self, job: Job, out: TextIO, saved: bool, ending: Ending = NOTHING) -> None:
        self._job = job
        self._out = out
        self._saved = saved
        self._ending = ending
        self._redraws = saved or out.isatty()
        self._reader, self._assembler = Reader(job.feed.journal), Assembler()
        self._shared = SharedLines(job.record.nodes)
        self._used = {"log": 0, "rest": 0}
        self._skipped = 0
        self._said: set[str] = set()
        self._bar = self._progress = ""
        self._began = self._progress_at = self._bar_at = time.monotonic()
        record = job.record
        resumptions.note_shown(record.id)
        self._write([f"Job {record.name}: {plural(record.nodes, 'node')} on {record.backend}"])

    def update(self) -> None:
        with self._job.feed.lock:
            state = self._job.feed.state
            finished = state.status.finished
            self._write(self._news(state))
            self.write_logs(hold=not (finished or self._job.feed.has_prompted))
            if finished:
                self._finish(state)
            else:
                self._write_progress(state)

    def _news(self, state: JobState) -> list[str]:
        news = [f"Warning: {message}" for message in state.warnings]
        news += state.notes
        news += [
            f"Warning: {text}" if kind == "warning" else text for kind, text in resumptions.notices(state)
        ]
        news += [f"Cannot reach the backend, still trying: {p}" for p in [self._job.feed.problem] if p]
        news += [
            f"Attempt {each.attempt} failed, restarting: {each.first_line}"
            for each in causes(state.failures, state.attempt)
        ]
        news += [state.stall] if state.stall else []
        if state.waiting and time.monotonic() - self._began > 1:
            news.append(f"{state.status.capitalize()}: {state.waiting}")
        fresh = [line for line in news if line not in self._said]
        self._said.update(fresh)
        return fresh if self._affordable("rest", fresh) else []

    def _new_lines(self, hold: bool) -> Iterator[tuple[list[int], str]]:
        now = time.monotonic()
        for rank, text in self._assembler.feed(self._reader.read()):
            if not is_chatter(text):
                self._shared.add(rank, text, now)
            if len(self._shared) > _MOST_HELD:
                yield from self._shared.release(math.inf)
        yield from self._shared.release(now - _HOLD if hold else math.inf)

    def write_logs(self, hold: bool) -> None:
        """With `hold`, a line that only some ranks have printed may wait for the others."""
        lines: list[str] = []
        for ranks, text in self._new_lines(hold):
            line = None if self._skipped else self._labelled(ranks, shown(text))
            if line is not None and self._affordable("log", [line], new_write=not lines):
                lines.append(line)
            else:
                if not self._skipped:
                    lines.append("[The log goes on in job.logs(); its last lines follow when the job ends.]")
                self._skipped += 1
            if len(lines) >= 1000:
                self._write(lines)
                lines = []
        self._write(lines)

    def _write_progress(self, state: JobState) -> None:
        now = time.monotonic()
        age = now - self._began
        # Ever more seldom, so that a long run stays short on the page.
        if now - self._progress_at > 2 + age / 10 and (line := self._new_progress(state)):
            self._progress_at = now
            self._write([line] if self._affordable("rest", [line]) else [])
        if self._redraws and now - self._bar_at > (0.3 + age / 20 if self._saved else 0.2):
            bars = [self._labelled([r.rank], text) for r in state.ranks for text in r.log.unfinished.values()]
            bars = [bar for bar in bars if "[Gloo]" not in bar]
            bar = bars[0][: 160 if self._saved else shutil.get_terminal_size().columns - 1] if bars else ""
            if bar and bar != self._bar and self._affordable("rest", [bar]):
                self._out.write("\r" + bar.ljust(len(self._bar)))
                self._out.flush()
                self._bar, self._bar_at = bar, now

    def _new_progress(self, state: JobState) -> str:
        before, self._progress = self._progress, repr((state.step, state.latest()))
        return progress(state) if self._progress != before else ""

    def _finish(self, state: JobState) -> None:
        lines = []
        if self._skipped:
            last = SharedLines(state.record.nodes)
            for line in state.log_tail():
                last.add(line.rank, line.text, 0)
            tail = list(last.release(math.inf))[-min(_TAIL, self._skipped) :]
            lines.append(f"[{plural(self._skipped - len(tail), 'line')} not shown]")
            lines += [self._labelled(ranks, text[:200]) for ranks, text in tail]
        if state.displays:
            lines.append("[The job showed images, which only the dashboard can display.]")
        took = duration_text(max((state.ended or 0) - state.record.created, 0))
        idle = ", but trained no step" if resumptions.is_idle(state) else ""
        self._write(
            [
                *lines,
                *filter(None, [self._new_progress(state), snapshot.last_value(state)]),
                f"Job {state.record.name} {state.status} after {took}{idle}.",
                *([] if self._ending.pulls else changes.notes(state)),
            ]
        )

    def _labelled(self, ranks: list[int], text: str) -> str:
        return f"[{name_ranks(ranks).partition(' ')[2]}] {text}" if self._job.record.nodes > 1 else text

    def _affordable(self, account: str, lines: list[str], new_write: bool = True) -> bool:
        if self._saved and lines:
            cost = sum(len(line.encode("unicode_escape")) + line.count('"') + _LINE_COST for line in lines)
            self._used[account] += cost + _WRITE_COST * new_write
        return self._used[account] <= _BUDGET

    def _write(self, lines: list[str]) -> None:
        if lines:
            erase = f"\r{' ' * len(self._bar)}\r" if self._bar else ""
            self._used["rest"] += len(erase) * self._saved
            self._out.write(erase + "".join(f"{line}\n" for line in lines))
            self._out.flush()
            self._bar = ""
