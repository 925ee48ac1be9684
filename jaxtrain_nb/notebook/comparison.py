"""`jt.compare`."""

from collections.abc import Iterable

from ..client import attaching
from ..client.job import Job
from ..client.sweeps import Sweep
from ..views import comparison
from . import showing
from .panel import Panel


def compare(*jobs: Job | Sweep | str | Iterable[Job | str]) -> "Comparison":
    """Overlay the jobs' charts, beside the arguments that differ. Live until all have finished.

    Args:
        *jobs: Jobs or their names, one by one or in a list. A sweep by itself is followed as it grows.
    """
    given: list[object] = []
    for each in jobs:
        given += each if isinstance(each, Iterable) and not isinstance(each, str | Sweep) else [each]
    given = [attaching.attach(each) if isinstance(each, str) else each for each in given]
    if len(given) == 1 and isinstance(given[0], Sweep):
        return Comparison(given[0])
    found: dict[str, Job] = {}
    for one in given:
        if not isinstance(one, Job | Sweep):
            raise TypeError(
                f"jt.compare takes jobs or their names, and got {type(one).__name__}. "
                "Pass what jt.submit returned, not its result."
            )
        found |= {job.id: job for job in (one.jobs if isinstance(one, Sweep) else [one])}
    if not 0 < len(found) <= comparison.MOST_JOBS:
        raise ValueError(
            f"jt.compare takes 1 to {comparison.MOST_JOBS} jobs, and got {len(found)}. "
            "Try jt.compare(jt.jobs()[:5])."
        )
    return Comparison(list(found.values()))


class Comparison:
    """Shows as charts in a notebook, and as a table of text anywhere else."""

    def __init__(self, subject: list[Job] | Sweep) -> None:
        self._subject = subject

    @property
    def jobs(self) -> list[Job]:
        return self._subject if isinstance(self._subject, list) else self._subject.jobs

    def _presenter(self) -> comparison.Comparison:
        presenter = comparison.Comparison(self._subject)
        presenter.refresh()
        return presenter

    def __repr__(self) -> str:
        return comparison.as_text(self._presenter().summary())

    def _ipython_display_(self) -> None:
        if showing.has_dashboard(None):
            Panel(self._presenter()).start()
        else:
            print(repr(self))
