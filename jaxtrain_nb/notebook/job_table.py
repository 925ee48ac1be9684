"""The live table of `%jaxtrain jobs`."""

from collections.abc import Mapping
from typing import Any

from ..client import listing
from ..views.job_table import JobTable
from .front_end import FrontEndKind
from .panel import Panel


def show(options: Mapping[str, Any]) -> None:
    """Show the jobs that `jt.jobs(**options)` lists, and any warm nodes."""
    first = [listing.rows(options)]  # Here, so that bad options raise in the cell.
    query = {name: options[name] for name in ("backend", "namespace") if name in options}
    panel = Panel(JobTable(lambda: first.pop() if first else listing.rows(options), query))
    panel.presenter.refresh()
    if panel.kind is FrontEndKind.WIDGET:
        panel.start()
    else:  # The saved table stays as its own cell left it.
        panel.update()
        panel.close()
