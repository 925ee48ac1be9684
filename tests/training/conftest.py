import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.training import randomness, reporting, runs

from .in_process import leave_job


@pytest.fixture
def fresh_kernel(monkeypatch):
    """No checkpoints and no job, in this process."""
    monkeypatch.setattr(runs, "_current", None)
    yield
    leave_job()
    randomness.end_run()
    reporting.activate(None)


@pytest.fixture(scope="module")
def submit():
    """Start local jobs, and remove them afterwards."""
    jobs = []

    def start(function, *args, nodes, **options):
        jobs.append(jt.submit(function, args, backend="local", nodes=nodes, **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.delete()
