import pytest

import jaxtrain_nb as jt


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
