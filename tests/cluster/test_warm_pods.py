"""What `--keep-warm` does in pods, beyond its contract."""

from contextlib import chdir

import numpy as np
import pytest

from jaxtrain_nb.backends.base import fetched
from jaxtrain_nb.backends.pods import transfers
from jaxtrain_nb.backends.sessions.cell_pipe import CellPipe

from ..waiting import wait_until
from . import programs
from .site import SHIPPED_RULES, workload_of
from .wheels import WHEEL, write_wheel

WARM = {"nodes": 2, "keep_warm": "10m"}


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    """Listing is then of this module's jobs alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXTRAIN_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("JAXTRAIN_NAMESPACE", "jaxtrain-test-none")
        yield


def test_other_users_and_other_shapes_get_other_pods(site, start):
    first = start(programs.rank, **WARM).wait()
    for change in ({"context": site.user(SHIPPED_RULES)}, {"env": {"XLA_FLAGS": ""}}, {"retries": 1}):
        job = start(programs.rank, **WARM, **change)
        assert workload_of(job) != workload_of(first)
        site.admin.delete(site.workload(job))
    assert "--keep-warm is ignored with --retries" in job.state().warnings[0]


def test_a_result_is_fetched_as_its_job_ends_with_no_kernel(site, start, monkeypatch):
    monkeypatch.setattr(CellPipe, "_fetch_unasked", lambda *_: None)  # As if the kernel had ended.
    job = start(programs.echo, (np.ones(3), 1_000_000), keep_warm="10m").wait()
    wait_until(lambda: fetched(job.feed.journal, 0, job.state().ranks[0].blobs["result"]))
    site.admin.delete(site.workload(job))
    wait_until(lambda: not site.holds_compute(job))
    assert job.result()["out"].nbytes == 8_000_000
    # The next job may be offered to the pods that are gone. Their end must not become its own.
    assert start(programs.rank, keep_warm="1s").result() == 0


def test_idle_pods_hold_a_result_that_nobody_has_fetched(site, start, monkeypatch):
    with monkeypatch.context() as patch:  # As if the notebook's machine were off.
        patch.setattr(CellPipe, "_fetch_unasked", lambda *_: None)
        patch.setattr(transfers, "start", lambda *_: None)
        job = start(programs.echo, (np.ones(3), 1_000_000), keep_warm="1s", env={"OWN_PODS": "1"}).wait()
        # A pod that waits repeats its verdict every ten seconds.
        wait_until(lambda: site.log(site.pod(job, 0)).count('"kind":"verdict"') > 1)
    assert job.result()["out"].nbytes == 8_000_000
    wait_until(lambda: not site.holds_compute(job))


def test_packages_are_installed_once_and_idle_pods_end_by_themselves(site, start, tmp_path):
    with chdir(write_wheel(tmp_path).parent):
        # pip gets a name and a place to look, as it would with an index.
        options = {
            "nodes": 2,
            "pip": ["tinylib"],
            "include": [WHEEL],
            "env": {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "."},
        }
        one = start(programs.import_tinylib, keep_warm="10m", **options).wait()
        two = start(programs.import_tinylib, keep_warm="1s", **options)
    assert two.result(1) == 42
    assert workload_of(two) == workload_of(one)
    assert any("Successfully installed" in line for line in one.logs())
    assert not list(two.logs())
    wait_until(lambda: not site.holds_compute(two))
    assert {pod["status"]["phase"] for pod in site.pods(two)} == {"Succeeded"}
