import pytest

from .. import contract


@pytest.fixture
def storage(site):
    return {"storage": site.folder()}


class TestSsh(contract.BackendContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def options(site):
        return site.ssh


class TestSlurm(contract.BackendContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def options(site):
        return site.slurm
