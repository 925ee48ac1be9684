"""Sweeps, sessions, deleted jobs and reruns, as the list and the tabs tell of them."""

import json
from dataclasses import replace

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.client.keeping import recipe_of
from jaxtrain_nb.history import viewers
from jaxtrain_nb.history.job_files import Summary
from jaxtrain_nb.protocol import records
from jaxtrain_nb.views.routes import Routes
from tests.waiting import wait_until

from .streams import Stream, next_trial, sweep_of
from .test_routes import dashboard, parts_of


@pytest.fixture
def routes(empty_home):
    return Routes()


def listed_sweep(routes, sweep, status):
    def row():
        found = parts_of(routes, "jobs")["sweeps"].get(sweep.record.id)
        return found if found and found["status"] == status else None

    wait_until(row)
    return row()


def test_a_sweep_is_listed_by_its_own_name_and_its_trials_with_their_values(routes):
    sweeps = [sweep_of(name, [0.5]) for name in ("rates", "rates-2")]
    for sweep in sweeps:
        next_trial(sweep).report(0, [3], loss=float).end()
    assert [listed_sweep(routes, each, "succeeded")["name"] for each in sweeps] == ["rates", "rates-2"]
    parts = parts_of(routes, "jobs")
    assert {row["progress"] for row in parts["rows"]} == {"lr=0.5 · step 3 · loss 3"}
    assert {row["name"] for row in parts["endings"] if row["kind"] == "sweep"} == {"rates", "rates-2"}


def test_a_sweep_that_nothing_drives_is_halted_and_its_tab_goes_on(routes):
    sweep = sweep_of("rates", [1, 2, 3])
    path = f"sweeps/{sweep.record.id}"
    with sweep.driver():
        next_trial(sweep).end()
        assert listed_sweep(routes, sweep, "running")["progress"] == "1 succeeded, 2 waiting"
    assert "%jaxtrain resume rates" in listed_sweep(routes, sweep, "halted")["advice"]
    assert routes.answer("GET", path, {})["pace"] == "resting"
    routes.answer("POST", parts_of(routes, path)["title"]["stop"], {})
    assert listed_sweep(routes, sweep, "cancelled")["progress"] == "2 cancelled, 1 succeeded"
    assert routes.answer("GET", path, {})["pace"] == "over"


def test_a_comparison_says_why_a_trial_failed_and_has_no_two_columns_of_one_name(routes):
    sweep = sweep_of("rates", [1, 2, 3])
    next_trial(sweep).report(0, range(5), lr=float).end()
    failed = next_trial(sweep).add(0, "failure", cause="exception", message="raised OSError: <full>")
    failed.end("failed")
    summary = parts_of(routes, f"sweeps/{sweep.record.id}")["summary"]
    assert (summary["heads"], summary["first_result"]) == (["Job", "Status", "lr", "step", "metric.lr"], 3)
    assert [(row["id"], row["reason"]) for row in summary["rows"][1:]] == [
        (failed.job.id, "Rank 0 raised OSError: <full>"),
        (None, ""),
    ]
    saved = routes.answer("GET", f"sweeps/{sweep.record.id}", {"saved": "1"})
    assert "rates.2: Rank 0 raised OSError: &lt;full&gt;" in saved["text/html"]


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_deleted_job_says_so_and_nothing_of_it_still_runs(routes, has_ended):
    stream = Stream("job", nodes=2).begin()
    for step in range(3):
        stream.add(0, "metrics", rows=[[step, float(step), {"loss": 1.0}]], total_steps=100)
    dashboard(routes, stream.end() if has_ended else stream.write())
    stream.journal.remove()
    parts = dashboard(routes, stream)
    assert (parts["head"]["status"], parts["head"]["pace"][0]) == ("deleted", "step 2 of 100")
    assert "left" not in str(parts["head"]["pace"])
    assert {rank["phase"] for rank in parts["ranks"]} == {"done" if has_ended else "stopped"}
    assert [notice["text"] for notice in parts["notices"]] == ["Job job has been deleted."]


def test_an_output_that_saves_itself_has_the_traceback(routes):
    stream = Stream("job").begin()
    stream.add(0, "failure", cause="exception", message="raised OSError", traceback="Traceback: disk")
    query = {"saved": "1", "ending": json.dumps({"raises": True, "pulls": False})}
    assert (
        "Traceback: disk" in routes.answer("GET", f"jobs/{stream.end('failed').job.id}", query)["text/html"]
    )


def test_steps_that_start_again_are_drawn_end_to_end(routes):
    stream = Stream("job", nodes=2).begin()
    for epoch in (3.0, 2.0, 1.0):
        for rank in (0, 1):
            stream.report(rank, range(2), loss=lambda _, epoch=epoch: epoch)
    stream.report(0, [1, 1], mean=float).report(0, [0, 0, 1], plain=float)
    loss, mean, plain = dashboard(routes, stream.end())["charts"]
    assert loss["lines"][0]["points"] == [[0, 3], [1, 3], [2, 2], [3, 2], [4, 1], [5, 1]]
    assert (loss["last"], plain["note"]) == ("1", "")
    assert "3 passes" in loss["note"] and "averaged" in mean["note"]


def test_a_cell_is_found_in_its_renamed_notebook_and_not_in_a_copy(routes, tmp_path):
    stream = Stream("job").end()
    viewers.note_origin(stream.journal, str(tmp_path / "Untitled.ipynb"), "cell-1", "run")
    path = f"jobs/{stream.job.id}/origin"
    (tmp_path / "Untitled.ipynb").write_text('{"cells": [{"id": "cell-2"}]}')
    assert not routes.answer("GET", path, {})["is_saved"]
    (tmp_path / "copy.ipynb").write_text('{"cells": [{"id": "cell-1"}]}')
    (tmp_path / "named.ipynb").write_text(json.dumps({"cells": [{"id": "cell-1", "outputs": [path]}]}))
    assert routes.answer("GET", path, {})["notebook"] == str(tmp_path / "named.ipynb")


def test_a_resumed_session_keeps_its_earlier_cells_and_takes_them_when_deleted(routes):
    old = Stream("lm", idle_timeout=60.0).end()
    cell = Stream("cell", session=old.job.id).end()
    Summary(records.Status.SUCCEEDED, ended=1.0).save(cell.journal)
    dashboard(routes, old)
    old.journal.remove()
    new = Stream("lm", idle_timeout=60.0, resumes=[old.job.id]).end()
    assert [row["session"] for row in parts_of(routes, "jobs")["rows"]] == [None, new.job.id]
    parts = dashboard(routes, old)
    assert (parts["head"]["status"], parts["notices"][-1]["open"]["id"]) == ("resumed", new.job.id)
    routes.answer("DELETE", f"jobs/{new.job.id}", {})
    assert jt.jobs() == []


def test_run_again_starts_a_new_job_or_says_why_not(routes):
    job = jt.submit(abs, args=(-3,), name="again").wait()
    assert parts_of(routes, f"jobs/{job.id}")["head"]["can_rerun"]
    started = routes.answer("POST", f"jobs/{job.id}/rerun", {})
    assert started["id"] != job.id and jt.attach(started["name"]).result() == 3
    recipe = recipe_of(job.feed.journal)
    for change, refusal in [
        ({"withheld": {"env": ["TOKEN"]}}, "needs `--env TOKEN=VALUE` again"),
        ({"python": "/gone/python"}, "ran with /gone/python, which cannot be started"),
    ]:
        (job.feed.journal.folder / "rerun.json").write_bytes(replace(recipe, **change).encode())
        with pytest.raises(jt.SubmitError, match=refusal):
            routes.answer("POST", f"jobs/{job.id}/rerun", {})
    assert not dashboard(routes, Stream("found").end())["head"]["can_rerun"]
