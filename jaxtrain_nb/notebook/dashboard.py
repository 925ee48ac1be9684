"""The dashboard under a job's cell."""

import threading
import time
from collections.abc import Hashable
from typing import Any

from ..client.job import Job
from ..history.state import JobState
from ..protocol.errors import JaxtrainError
from ..views import curves, job_html, log_stream, pictures, snapshot
from ..views.ending import NOTHING, Ending
from . import page_connection
from .panel import Panel, Parts

# A job that ends sooner is drawn once, finished.
_FIRST_FRAME = 0.5
_LARGEST_IMAGE = 300_000


def show(job: Job) -> None:
    """Show the job's dashboard, and return at once."""
    panel = JobPanel(job)
    panel.refresh()
    panel.start()


def watch(job: Job, ending: Ending = NOTHING) -> bool:
    """Show the dashboard until the job has finished. Returns False if the user detached first."""
    # The first job is slow to start anyway, and loading the widgets meanwhile costs it nothing.
    first_frame = time.monotonic() + (_FIRST_FRAME if page_connection.current.cache_info().currsize else 0)
    panel = JobPanel(job)
    panel.blocking, panel.ending = True, ending
    try:
        for state in job.updates():
            if panel.detached.is_set():
                panel.ending = NOTHING
                return False
            if time.monotonic() >= first_frame and not state.status.finished:
                panel.poll()
        return True
    finally:
        panel.blocking = False
        panel.start()


def metrics_mark(state: JobState) -> Hashable:
    """Changes whenever the job's charts would."""
    return tuple((rank.attempt, rank.pace[-1] if rank.pace else None) for rank in state.ranks)


class JobPanel(Panel):
    kind = "job"

    def __init__(self, job: Job) -> None:
        self.job = job
        self.ending = NOTHING
        self.detached = threading.Event()
        self._lost = ""
        self._doing: set[str] = set()
        self._log = log_stream.LogStream()
        self._charts: tuple[Hashable, list[curves.Chart]] = (None, [])
        self._images_sent: set[str] = set()
        self._saved_images = job_html.SavedImages()
        super().__init__()

    def refresh(self) -> None:
        try:
            self.job.feed.refresh()
        except (JaxtrainError, OSError) as error:
            self._lost = str(error)

    def mark(self) -> Hashable:
        with self.job.feed.lock:
            state = self.job.feed.state
            return state.status, state.attempt, state.stall, state.step is None, self._lost

    def collect(self) -> Parts:
        feed = self.job.feed
        with feed.lock:
            state = feed.state
            self.over = state.status.finished or bool(self._lost)
            head = snapshot.head(state)
            if self._lost and not head["finished"]:
                status = "unknown" if feed.journal.exists() else "deleted"
                head |= {"status": status, "finished": True, "waiting": None}
            if (mark := metrics_mark(state)) != self._charts[0]:
                self._charts = mark, curves.job_charts(state)
            unreachable = f"Cannot reach the backend, still trying: {feed.problem}" if feed.problem else ""
            return {
                "head": {
                    **head,
                    "blocking": self.blocking,
                    "raises": self.ending.raises,
                    "doing": sorted(self._doing),
                },
                "notices": snapshot.notices(state, [self._lost, self.problem, unreachable], self.ending),
                "value": snapshot.last_value(state),
                "failures": snapshot.failures(state),
                "ranks": snapshot.ranks(state),
                "charts": self._charts[1],
                "bars": log_stream.bars(state),
                "stacks": snapshot.stacks(state),
                "details": snapshot.details(state),
            }

    def additions(self, afresh: bool) -> Parts:
        with self.job.feed.lock:
            state = self.job.feed.state
            log, displays = self._log.take(state, afresh), list(state.displays)
        parts: Parts = {"log": log} if log else {}
        shown = {pictures.key(event): event for event in displays}
        self._images_sent = set() if afresh else self._images_sent & set(shown)
        new = [key for key in shown if key not in self._images_sent]
        if new:
            # One at a time, for a job that draws at every step.
            new = new if self.over else new[-1:]
            self._images_sent.update(new)
            parts["images"] = {
                "order": [[key, event.rank] for key, event in shown.items()],
                "urls": {key: pictures.data_url(shown[key], _LARGEST_IMAGE) for key in new},
            }
        return parts

    def static_view(self, parts: Parts) -> tuple[str, str]:
        with self.job.feed.lock:
            state = self.job.feed.state
            tail, displays = job_html.log_tail(state), list(state.displays)
        return job_html.render(parts, tail, self._saved_images.html(displays))

    def act(self, request: dict[str, Any]) -> None:
        action = request.get("action", "")
        if action == "detach":
            self.detached.set()
        elif action in ("stop", "stacks") and action not in self._doing:
            self._doing.add(action)
            try:
                self.update()
                if action == "stop":
                    self.job.cancel()
                else:
                    self.job.stacks()
            finally:
                self._doing.discard(action)
