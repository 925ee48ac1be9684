"""What Ray does beyond the contract."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.ray.dashboard import RayDashboard
from jaxtrain_nb.backends.ray.packages import PACKAGE_SIZE

from ..waiting import wait_until
from . import programs
from .programs import LINES, ROWS

VARIABLE = "$HOME ${PATH} ${UNSET}"


@pytest.fixture(scope="module")
def downloads():
    """Every file that is read from a node, but for the glances of `wait`, which race with reads."""
    names, read = [], RayDashboard.read

    def noting(self, node, path, glance=None):
        if glance is None:
            names.append(path)
        return read(self, node, path, glance)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RayDashboard, "read", noting)
        yield names


@pytest.fixture(scope="module")
def running(start, downloads, tmp_path_factory):
    """The two long jobs, side by side."""
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "words.txt").write_text("included")
    (folder / "src").mkdir()
    (folder / "src/squares.py").write_text("def squared(batch): return {**batch, 'square': batch['id'] ** 2}")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder / "src")
        patch.setenv("JAXTRAIN_RAY_RESULT_LIMIT", "5000")
        guide = start(
            programs.like_rays_guide,
            np.ones(PACKAGE_SIZE + 10_000_000, np.uint8),
            dataset={"train": programs.numbers},
            devices=2,
            retries=1,
            storage=tmp_path_factory.mktemp("storage"),
            env={"ODD": VARIABLE},
            include="words.txt",
        )
        attempts = str(tmp_path_factory.mktemp("attempts"))
        faulty = start(programs.a_new_fault_each_time, attempts, nodes=1, retries=5, stall_timeout="8s")
    return guide, faulty


@pytest.fixture(scope="module")
def guide(running):
    return running[0].wait()


@pytest.fixture(scope="module")
def results(guide):
    return [guide.result(rank) for rank in (0, 1)]


@pytest.fixture(scope="module")
def faulty(running):
    with pytest.raises(jt.JobFailed):
        running[1].wait()
    return running[1]


@pytest.mark.timeout(900)
def test_rays_ranks_are_jaxs(results):
    assert [result["ranks"] for result in results] == [(0, 2, 0, 4), (1, 2, 1, 4)]


def test_a_retry_gets_rays_checkpoint(guide, results):
    assert [result["note"] for result in results] == ["from the first attempt"] * 2
    assert [(each.attempt, each.headline) for each in guide.state().failures] == [
        (1, "Rank 1 raised RuntimeError: just after a checkpoint")
    ]


def test_rays_reports_reach_the_charts(guide):
    rows = [{name: value for name, value in row.items() if name != "time"} for row in guide.metrics(1)]
    assert rows == [{"rank": 1, "step": 0, "loss": 4}, {"rank": 1, "step": 1, "loss": 3, "time_": 7}]


def test_shards_divide_the_dataset(results):
    halves = [[row for batch in result["plain"] for row in batch] for result in results]
    assert [len(half) for half in halves] == [ROWS // 2] * 2
    assert sorted(halves[0] + halves[1]) == list(range(ROWS))


@pytest.mark.parametrize(("way", "epochs"), [("jax", 1), ("dropped", 2)])
def test_shards_give_both_ranks_the_same_global_batches(results, way, epochs):
    assert results[0][way] == results[1][way]
    for epoch in np.reshape(results[0][way], (epochs, ROWS // 8 * 8)):
        assert len(set(epoch)) == len(epoch)


def test_padded_batches_hold_every_row_once(results):
    squares, masks = np.transpose(results[0]["padded"], (1, 0, 2))
    assert sorted(squares[masks == 1]) == [row**2 for row in range(ROWS)]


def test_variables_files_and_a_bundle_past_rays_limit_arrive_unchanged(results):
    arrived = [results[1][name] for name in ("variable", "included", "large")]
    assert arrived == [VARIABLE, "included", PACKAGE_SIZE + 10_000_000]


def test_a_flood_of_lines_arrives_once_and_old_ones_are_not_fetched_again(guide, downloads):
    for rank in (0, 1):
        lines = [line for line in guide.logs(rank) if line.startswith("line ")]
        assert lines == [f"line {number}" for number in range(LINES)]
    segments = [name for name in downloads if f"{guide.record.id}/records-" in name]
    assert len(set(segments)) > 10
    assert segments == sorted(segments)


def test_a_result_past_the_limit_goes_through_storage(guide, results):
    np.testing.assert_array_equal(results[0]["sharded"], np.arange(4000))
    for rank in guide.state().ranks:
        assert Path(guide.storage, ".jaxtrain", guide.id, rank.blobs["result"].digest).stat().st_size > 5000


def test_the_cluster_has_another_python(guide):
    assert guide.state().ranks[0].versions["python"][:4] != guide.record.versions["python"][:4]


@pytest.mark.timeout(900)
def test_a_crash_in_native_code_has_its_line_and_last_words(faulty):
    crash = faulty.state().failures[0]
    assert "Rank 0 was killed by SIGSEGV" in crash.headline
    assert "ctypes.string_at(0)" in crash.traceback
    assert "last words 1" in faulty.logs()


def test_a_stall_that_holds_the_gil_is_placed_and_retried(faulty):
    stall = faulty.state().failures[1]
    assert (stall.attempt, stall.cause) == (2, "stall")
    assert "rank 0 is at programs.py line" in stall.message


def test_a_result_past_the_limit_is_refused_without_storage_and_not_retried(faulty):
    last = faulty.state().failures[-1]
    assert (last.attempt, last.cause) == (3, "result")
    assert "more than the 5.0 KB" in last.message
    assert "Add --storage" in last.message


def test_no_list_of_rays_has_the_value_of_a_variable(guide, ask):
    lists = [ask(path) for path in ("/api/jobs/", "/api/v0/actors?detail=1", "/api/v0/runtime_envs?detail=1")]
    assert "with_variables" in str(lists[0])
    assert "ODD" not in str([job["runtime_env"] for job in lists[0]] + lists[1:])


def test_ranks_go_by_jaxs_indices_where_those_are_not_the_nodes(start, tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/reversing.py").write_text(programs.REVERSING)
    job = start(programs.only_the_first_returns, env={"PYTHONPATH": str(tmp_path)})
    assert (job.result(), job.result(1)) == ("the weights", None)
    for rank in (0, 1):
        assert f"process {rank} on node {1 - rank}" in job.logs(rank)
        assert [row["index"] for row in job.metrics(rank)] == [rank]


@pytest.fixture(scope="module")
def failing(start):
    """Jobs that never reach their function, side by side."""
    function = programs.nothing
    return {
        "queued": start(function, cpu=12),
        "raises": start(function, dataset={"train": programs.broken_dataset}),
        "gpu": start(function, nodes=1, gpu=1),
    }


def test_a_job_that_does_not_fit_is_queued_until_it_is_cancelled(failing, holds_compute, leftovers):
    job = failing["queued"]
    wait_until(lambda: job.status == "queued", seconds=280)
    assert "the job needs 24 CPU, and the cluster has 16 CPU" in job.state().waiting
    assert holds_compute(job)
    job.cancel()
    assert job.status == "cancelled"
    wait_until(lambda: not holds_compute(job), seconds=60)
    assert leftovers(job)
    job.delete()
    assert not leftovers(job)


def test_an_error_in_a_dataset_function_is_shown(failing):
    with pytest.raises(jt.JobFailed, match="--dataset train raised KeyError: 'no such table'") as failed:
        failing["raises"].wait()
    assert 'raise KeyError("no such table")' in str(failed.value)


def test_a_gpu_job_never_falls_back_to_the_cpu(failing):
    with pytest.raises(jt.JobFailed, match="Rank 0 asked for a GPU"):
        failing["gpu"].wait()


def test_nodes_with_too_old_a_python_are_told_which_one_is_needed(start, tmp_path):
    """The script fails as Python 3.10 does."""
    said = "ImportError: cannot import name 'StrEnum' from 'enum'"
    (tmp_path / "python").write_text(f'#!/bin/sh\necho "{said}" >&2\nexit 1')
    (tmp_path / "python").chmod(0o755)
    job = start(programs.nothing, env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    with pytest.raises(jt.JobFailed, match=r"must be 3\.11 or later"):
        job.wait()
    assert said in job.state().failures[0].traceback


def test_a_killed_driver_fails_the_job(start, ask):
    job = start(programs.nothing, cpu=12)
    route = f"/api/jobs/{job.record.id}"
    os.kill(int(wait_until(lambda: ask(route)["driver_info"], seconds=280)["pid"]), signal.SIGKILL)
    with pytest.raises(jt.JobFailed, match="driver died"):
        job.wait()
    assert "exit code" in job.state().failures[0].traceback
