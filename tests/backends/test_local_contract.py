import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.history import record

from ..contract import BackendContract, one_rank_sleeps
from ..waiting import is_running, wait_for_line


@pytest.fixture(scope="module")
def options():
    return {"backend": "local"}


@pytest.fixture
def storage(tmp_path):
    return {"storage": tmp_path}


@pytest.fixture
def holds_compute():
    return lambda job: [rank.pid for rank in job.state().ranks if is_running(rank.pid)]


@pytest.fixture
def leftovers():
    def find(job):
        folder = job.feed.journal.folder
        return [*folder.parent.glob(folder.name), *folder.parent.glob(".gone-*")]

    return find


class TestLocal(BackendContract):
    remembers_jobs = False


def test_a_job_of_another_version_is_only_watched_cancelled_and_deleted(monkeypatch):
    job = jt.submit(one_rank_sleeps, nodes=2)
    wait_for_line(job, "going to wait", ranks=2)
    monkeypatch.setattr(record, "PIPE_VERSION", record.PIPE_VERSION + 1)
    for ask in (job.stacks, job.profile):
        with pytest.raises(jt.BackendError, match="another version of jaxtrain-nb"):
            ask()
    assert job.status == "running"
    job.cancel()
    assert job.status == "cancelled"
    job.delete()
    assert job.name not in [each.name for each in jt.jobs()]
