import pytest

from ..contract import BackendContract


@pytest.fixture
def storage(tmp_path):
    return {"storage": tmp_path}


class TestRay(BackendContract):
    pass
