"""The dashboard under a job's cell."""

import os
import time
from collections.abc import Callable
from typing import Any

from ..client.job import Job
from ..history import viewers
from ..views.dashboard import Dashboard
from ..views.ending import NOTHING, Ending
from ..views.session_dashboard import dashboard_of
from . import panels
from .panel import Panel

# A job that ends sooner is drawn once, finished.
_FIRST_FRAME = 0.3


def show(job: Job, box: Any = None, save: Callable[[str], None] | None = None) -> Panel:
    """Show the job's dashboard, and return at once. `box` and `save` are those of `Panel`."""
    panel = Panel(_dashboard(job, NOTHING, in_cell=box is None), box, save)
    panel.presenter.refresh()
    panel.start()
    return panel


def watch(job: Job, ending: Ending, on_update: Callable[[], None]) -> bool:
    """Show the dashboard until the job has finished. Returns False if the user detached first."""
    first_frame = time.monotonic() + _FIRST_FRAME
    dashboard = _dashboard(job, ending)
    dashboard.look_at_earlier_jobs()
    panel = Panel(dashboard)
    try:
        with viewers.awaiting(job.feed.journal) as detached:
            for state in job.updates():
                on_update()
                if detached():
                    dashboard.set_ending(NOTHING)
                    return False
                if time.monotonic() >= first_frame and not state.status.finished:
                    panel.poll()
        return True
    finally:
        panel.start()


def note_origin(job: Job, cell_id: str, run: str) -> None:
    viewers.note_origin(job.feed.journal, os.environ.get("JPY_SESSION_NAME", ""), cell_id, run)


def _dashboard(job: Job, ending: Ending, in_cell: bool = True) -> Dashboard:
    shared = panels.current()
    front_end, journal = shared.front_end, job.feed.journal
    if in_cell and front_end.cell_id and not viewers.origin_of(journal):
        note_origin(job, front_end.cell_id, front_end.run)
    shared.routes.catalog.adopt(job)
    return dashboard_of(job, shared.routes.catalog, ending)
