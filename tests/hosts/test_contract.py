import pytest

from .. import contract
from ..warm_contract import WarmContract


@pytest.fixture
def storage(site):
    return {"storage": site.folder()}


class TestSsh(WarmContract, contract.BackendContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def options(site):
        return site.ssh


class TestSlurm(WarmContract, contract.BackendContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def options(site):
        return site.slurm
