"""What `pytest --nbmake notebooks/` does about notebooks that this machine cannot run."""

import re
from collections.abc import Generator

import pytest

_NEEDS = {
    "cluster.ipynb": "needs a Kubernetes cluster; `make test-cluster` runs it",
    "ray_data.ipynb": "needs Ray; `make test-ray` runs it",
}
_UNREACHABLE = re.compile(r"DataError\S*: (.* cannot be (?:downloaded|had from Hugging Face).*)")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.suffix == ".ipynb":
            item.add_marker(pytest.mark.timeout(3600))
            if item.path.name in _NEEDS:
                item.add_marker(pytest.mark.skip(reason=_NEEDS[item.path.name]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and (found := _UNREACHABLE.search(report.longreprtext)):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), 0, found[1])
    return report
