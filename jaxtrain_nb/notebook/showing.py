"""Chooses how a job is shown: the dashboard in a notebook, text anywhere else."""

import sys

from ..client.job import Job
from ..options import config
from ..views.text_view import TextView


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


def watch(job: Job, view: str | None = None) -> bool:
    """Show the job until it has finished. Returns False if the user detached from it first."""
    view = view or config.resolve({}).view
    if has_dashboard(view):
        from . import dashboard

        return dashboard.watch(job)
    text = None if view == "none" else TextView(job, sys.stdout, saved=in_notebook())
    for _ in job.updates():
        if text:
            text.update()
    return True
