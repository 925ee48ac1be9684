import pytest

from .contract import BackendContract
from .waiting import is_running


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
