"""Sessions that must leave their pods, and go on in others with their variables."""

import json
import subprocess
import sys

import pytest

import jaxtrain_nb as jt

from ..manual import ROOT
from ..ray.programs import REVERSING
from ..waiting import wait_for_line, wait_until
from . import programs
from .kueue import Queues
from .test_waiting import wait_for_reason

SCRIPT = """
import json, sys
import jaxtrain_nb as jt
from tests.cluster import programs

jt.session("unattended", **json.loads(sys.argv[1])).submit(programs.begin_counting).wait()
"""


@pytest.fixture(scope="module")
def queues(site, trainer, kueue_crd):
    with Queues(site.admin, {"preempting": 2, "unattended": 1}) as made:
        yield made


def kept_by(session, nodes):
    """The sums that the ranks have counted, and the first warning."""
    job = session.submit(programs.what_was_kept)
    sums = job.result()[-1]
    for rank in range(nodes):
        assert job.result(rank) == (28, True, f"of rank {rank}", sums)
    return sums, job.state().warnings[0]


@pytest.mark.parametrize("backend", ["kubeflow", "kubernetes"])
def test_a_preempted_session_keeps_the_progress_of_its_cell(site, queues, backend):
    with jt.session(f"preempted-{backend}", queue="preempting", nodes=2, **site.options(backend)) as session:
        session.submit(programs.begin_counting).wait()
        ranks = jt.attach(session.name)
        assert "from a cell" in site.log(site.pod(ranks, 0)).splitlines()
        waiting = jt.submit(programs.rank, queue="preempting", **site.options("kubernetes"))
        wait_for_reason(waiting, "until other jobs free its quota", f"hold pods too: {session.name}.")
        waiting.delete()

        cell = session.submit(programs.go_on_counting)
        wait_for_line(cell, "counting", ranks=2)
        queues.preempt(ranks.record.id)
        with pytest.raises(jt.JobFailed, match=r"was paused.*was suspended \(Preempted to accommodate"):
            cell.wait(120)
        assert session.status == "paused"
        wait_until(lambda: not site.leftovers(ranks.record.id))
        sums, warning = kept_by(session, nodes=2)
        assert sums[:3] == [28, 28, 28]
        assert "was paused, and goes on in new ranks" in warning


def test_an_idle_session_gives_way_with_no_kernel(site, queues):
    options = {"queue": "unattended", "keep_warm": "40s", **site.options("kubernetes")}
    subprocess.run([sys.executable, "-c", SCRIPT, json.dumps(options)], check=True, cwd=ROOT)
    queues.admit_a_colleague("unattended")
    with jt.session("unattended") as session:
        wait_until(lambda: session.status == "paused")
        assert "gave its quota to a job that was waiting" in kept_by(session, nodes=1)[1]


def test_variables_wait_in_storage_when_a_pod_is_evicted(site, storage, volume):
    with jt.session("evicted", nodes=2, **storage, **site.options("kubernetes")) as session:
        session.submit(programs.begin_counting).wait()
        ranks = jt.attach(session.name)
        site.admin.delete(site.admin.path("pods", site.pod(ranks, 1)))
        wait_until(lambda: session.status == "paused")
        wait_until(lambda: not site.holds_compute(ranks))
        assert not [*ranks.feed.journal.folder.glob("result-*")]
        assert [*volume[0].rglob(f"{ranks.record.id}-paused/*")]
        assert "its pod was deleted" in kept_by(session, nodes=2)[1]
    assert not [*volume[0].rglob(f"{ranks.record.id}-paused")]


def test_each_part_goes_to_the_node_that_has_its_index_now(site, volume):
    """The next TPU slice may order its hosts in another way."""
    folder, claim = volume
    plugin = folder / "plugins/jax_plugins/reversing.py"
    plugin.parent.mkdir(parents=True)
    plugin.write_text(REVERSING)
    options = {"volume": [claim], "env": {"PYTHONPATH": str(plugin.parents[1])}, **site.options("kubernetes")}
    with jt.session("reordered", nodes=2, **options) as session:
        session.submit(programs.begin_counting).wait()
        for _ in range(2):
            plugin.unlink() if plugin.exists() else plugin.write_text(REVERSING)
            site.suspend(jt.attach(session.name), True)
            wait_until(lambda: session.status == "paused")
            job = session.submit(programs.what_was_kept)
            assert [job.result(rank)[::2] for rank in (0, 1)] == [(28, "of rank 1"), (28, "of rank 0")]
