"""The contract, with the shipped rights, in a namespace that enforces `restricted`."""

import pytest

from ..contract import BackendContract


@pytest.fixture
def holds_compute(site):
    return site.holds_compute


@pytest.fixture
def leftovers(site):
    return lambda job: site.leftovers(job.record.id)


class TestKubernetes(BackendContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def options(site):
        return site.options("kubernetes")


class TestKubeflow(BackendContract):
    nightly = ("test_a_script_is_swept_profiled_and_exported", "test_a_breakpoint_prompts_under_the_cell")

    @pytest.fixture(scope="class")
    @staticmethod
    def options(site, trainer):
        return site.options("kubeflow", site.copier)
