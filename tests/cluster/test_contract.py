"""The contract, with the shipped rights, in a namespace that enforces `restricted`."""

import pytest

from ..contract import BackendContract
from ..warm_contract import WarmContract


@pytest.fixture
def holds_compute(site):
    return site.holds_compute


@pytest.fixture
def leftovers(site):
    return lambda job: site.leftovers(job.record.id)


class TestKubernetes(WarmContract, BackendContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def options(site):
        return site.options("kubernetes")


class TestKubeflow(WarmContract, BackendContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def options(site, trainer):
        return site.options("kubeflow", site.copier)
