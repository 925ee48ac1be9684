"""Chooses how a job is shown: the dashboard in a notebook, text anywhere else."""

import sys
from collections.abc import Callable
from typing import Any

from ..cli.commands import Screen
from ..client import resumptions
from ..client.job import Job
from ..client.sweeps import Sweep
from ..options import config
from ..views import text_view
from ..views.ending import NOTHING, Ending


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


def has_dashboard(view: str | None) -> bool:
    return (view or config.resolve({}).view) == "auto" and in_notebook()


def show(job: Job, view: str | None = None) -> None:
    """Show the job, without waiting for it."""
    if has_dashboard(view) and job.feed.journal.exists():
        from . import dashboard

        dashboard.show(job)
    else:
        print(repr(job))


def show_sweep(sweep: Sweep, view: str | None = None) -> bool:
    """Show it as a live comparison, and return False where there can be none."""
    if has_dashboard(view):
        from ..views.comparison import Comparison
        from .panel import Panel

        presenter = Comparison(sweep)
        presenter.refresh()
        Panel(presenter).start()
    return has_dashboard(view)


def watch(
    job: Job, view: str | None = None, ending: Ending = NOTHING, on_update: Callable[[], None] = lambda: None
) -> bool:
    """Show the job until it has finished. Returns False if the user detached from it first."""
    view = view or config.resolve({}).view
    if has_dashboard(view):
        from . import dashboard

        resumptions.note_shown(job.id)
        return dashboard.watch(job, ending, on_update)
    text_view.watch(job, view, saved=in_notebook(), ending=ending, on_update=on_update)
    return True


class NotebookScreen(Screen):
    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables = variables

    show = staticmethod(show)
    watch = staticmethod(watch)
    show_sweep = staticmethod(show_sweep)

    def show_jobs(self, options: dict[str, Any]) -> bool:
        if has_dashboard(options.get("view")):
            from . import job_table

            job_table.show(options)
        return has_dashboard(options.get("view"))
