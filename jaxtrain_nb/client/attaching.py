"""`jt.attach`, for jobs and sweeps alike."""

from contextlib import suppress
from typing import Any

from ..history.journal import Journal
from ..protocol.errors import JobNotFound
from . import api, sweeps
from .job import Job


def attach(name: str, **options: Any) -> Job | sweeps.Sweep:
    """The job or sweep of that name, from this machine's records or else from the chosen backend."""
    return sweep_named(name) or api.attach(name, **options)


def sweep_named(name: str) -> sweeps.Sweep | None:
    """None if there is none, or if a job has the name."""
    with suppress(JobNotFound):  # There is no such sweep.
        return None if Journal.find(name) else sweeps.find(name)
    return None
