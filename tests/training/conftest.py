import pytest

import jaxtrain_nb as jt


@pytest.fixture(scope="module")
def submit(tmp_path_factory):
    """Start local jobs whose records go to a folder of their own, and stop any that a test leaves."""
    jobs = []

    def start(function, *args, nodes, **options):
        jobs.append(jt.submit(function, args, backend="local", nodes=nodes, **options))
        return jobs[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXTRAIN_HOME", str(tmp_path_factory.mktemp("home")))
        yield start
        for job in jobs:
            job.delete()
