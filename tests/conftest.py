import os
import random
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from .kernel import Kernel

pytest.register_assert_rewrite(
    "tests.copied",
    "tests.contract",
    "tests.session_contract",
    "tests.warm_contract",
    "tests.experiments.contract",
)
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the tests away from the user's jobs and settings, and the user's from the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("JAXTRAIN_") and not name.startswith("JAXTRAIN_TEST_"):
                patch.delenv(name)
        patch.setenv("JAXTRAIN_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        patch.setenv("KUBECONFIG", os.environ.get("JAXTRAIN_TEST_KUBECONFIG", os.devnull))
        for name in ("KUBERNETES_SERVICE_HOST", "RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def unseeded_generators():
    """A seeded generator travels with every job, and Hypothesis leaves NumPy's looking seeded."""
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.set_bit_generator(numpy_random.MT19937())


@pytest.fixture
def empty_home(tmp_path_factory, monkeypatch):
    """A JAXTRAIN_HOME of this test's own. Its first local job starts cold."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("JAXTRAIN_HOME", str(home))
    return home


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's files: `data/` and `cluster/crds/`."""
    folder = os.environ.get("JAXTRAIN_TEST_SHARED")
    if not folder:
        pytest.skip("set JAXTRAIN_TEST_SHARED to the folder with the shared data")
    return Path(folder)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """A real kernel for the whole test module, with the extension loaded and the text view on."""
    with Kernel(tmp_path_factory.mktemp("notebook"), JAXTRAIN_VIEW="text") as running:
        running.run("%load_ext jaxtrain_nb\nimport jaxtrain_nb as jt")
        yield running


def _no_skips_in_ci(report):
    if report.skipped and os.environ.get("JAXTRAIN_TEST_CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"CI may not skip: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))
