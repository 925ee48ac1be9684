"""`--keep-warm`. The tests share one pool, and run in order."""

from contextlib import chdir
from dataclasses import replace

import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.client import listing
from jaxtrain_nb.protocol import blobs

from ..waiting import wait_for_line, wait_until
from . import programs
from .site import SHIPPED_RULES, workload_of
from .wheels import WHEEL, write_wheel

TABLE = np.random.default_rng(0).random(1_000_000)
WARM = {"nodes": 2, "keep_warm": "10m"}


def pools():
    return {row["name"]: row for row in listing.rows({"backend": "kubernetes"}) if row["kind"] == "warm pods"}


def visits(job, rank):
    return [line for line in job.logs(rank) if line.startswith("visit")]


def sent(job):
    return job.feed.journal.load("delivered")["sent"]


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    """Listing is then of this module's jobs alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXTRAIN_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("JAXTRAIN_NAMESPACE", "jaxtrain-test-none")
        yield


@pytest.fixture(scope="module")
def first(start):
    return start(programs.visit, (TABLE, "first"), **WARM).wait()


def test_the_next_job_runs_afresh_in_the_same_pods_and_its_array_is_not_sent_again(site, start, first):
    second = start(programs.visit, (TABLE, "second"), **WARM)
    for rank in (0, 1):
        assert second.result(rank) == first.result(rank)
        assert visits(second, rank) == ["visit second"]
    assert second.result()["seen"] == (None, None, False)
    assert second.result()["table"] == programs.digest(TABLE)
    assert sent(first) - sent(second) == pytest.approx(TABLE.nbytes, rel=0.01)

    changed = start(programs.visit, (TABLE + 1, "third"), **WARM)
    assert changed.result(1)["table"] == programs.digest(TABLE + 1)
    assert workload_of(changed) == workload_of(first)
    row = pools()[workload_of(first)]
    assert (row["status"], row["nodes"], row["note"][:7]) == ("idle", 2, "ends in")

    second.delete()
    assert len(site.holds_compute(first)) == 2


def test_a_warm_job_is_found_from_an_empty_home_but_its_pods_are_not(site, first, empty_home):
    found = jt.attach(first.name, **site.options("kubernetes"))
    assert found.result() == first.result()
    assert visits(found, 1) == ["visit first"]
    assert not pools()


def test_busy_pods_are_not_shared_and_outlive_a_cancel_and_a_failure(site, start, first):
    busy = start(programs.sleep, **WARM)
    wait_for_line(busy, "asleep", ranks=2)
    assert pools()[workload_of(first)]["status"] == "busy"
    assert "time.sleep(3600)" in busy.stacks()[1]
    blob = blobs.describe([b"for later"])
    busy.feed.pipe.put(blob, [b"for later"])
    assert busy.feed.pipe.fetch(0, replace(blob, name=f"blobs/{blob.digest}")).read_bytes() == b"for later"
    other = start(programs.rank, **WARM)
    assert workload_of(busy) == workload_of(first) != workload_of(other)
    other.cancel()
    listing.cancel(workload_of(other), {})  # If its pods had started, they would take the next job.
    busy.cancel()
    assert busy.status == "cancelled"

    with pytest.raises(jt.JobFailed, match="--pip pandas"):
        start(programs.needs_pandas, **WARM).wait()
    after = start(programs.echo, (TABLE, 1_000_000), **WARM)
    assert after.result()["out"].nbytes == 8_000_000
    assert workload_of(after) == workload_of(first)


def test_other_users_and_other_shapes_get_other_pods(site, start, first):
    for change in ({"context": site.user(SHIPPED_RULES)}, {"env": {"XLA_FLAGS": ""}}, {"retries": 1}):
        job = start(programs.rank, **WARM, **change)
        assert workload_of(job) != workload_of(first)
        site.admin.delete(site.workload(job))
    assert "--keep-warm is ignored with --retries" in job.state().warnings[0]


def test_warm_pods_can_be_stopped(site, first):
    listing.cancel(workload_of(first), {})
    assert workload_of(first) not in pools()
    wait_until(lambda: not site.leftovers(workload_of(first)))
    assert first.result()["sum"] == 3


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
    wait_until(lambda: workload_of(two) not in pools())
