"""`job.export` and `--track`, read back with the trackers' own code."""

import math
import os
import shutil
import socket
import sys
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jaxtrain_nb as jt
from jaxtrain_nb.cli import main
from jaxtrain_nb.client import trackers
from jaxtrain_nb.history.journal import Journal
from jaxtrain_nb.history.record import JobRecord
from jaxtrain_nb.protocol.records import Ended, Metrics

from ..waiting import wait_until
from .reading import parameters, scalars

pytestmark = pytest.mark.filterwarnings("ignore::Warning:(mlflow|sqlalchemy|alembic|pydantic)")


@pytest.fixture(scope="module", autouse=True)
def no_telemetry():
    """MLflow also keeps its choices in the environment."""
    before = dict(os.environ)
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        del os.environ[name]
    os.environ.update(
        MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", MLFLOW_HTTP_REQUEST_MAX_RETRIES="0"
    )
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(scope="module")
def client(no_telemetry, tmp_path_factory):
    import mlflow

    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return mlflow.MlflowClient(f"sqlite:///{folder}/runs.db")


def history(client, run, name):
    return sorted((each.step, each.value) for each in client.get_metric_history(run, name))


def run_of(client, job, experiment="0"):
    (run,) = client.search_runs([experiment], f"tags.`jaxtrain.job` = '{job.id}'")
    return run


@pytest.fixture(scope="module")
def retried(client, tmp_path_factory):
    """Its first attempt gets to step 4, which is tracked. The second goes on from step 3."""
    folder = tmp_path_factory.mktemp("retried")

    def train(rate, kind="adam", hf_token="hidden", sizes=(1, 2)):
        again = (folder / "crashed").exists()
        for step in range(3, 7) if again else range(5):
            jt.report(step, **{"loss": step + 0.5 * again, "top-1 (%)": math.nan})
        while not again:
            time.sleep(0.02)
            if (folder / "crashed").exists():
                raise RuntimeError("first attempt")

    track = [f"tensorboard:{folder / 'live'}", f"mlflow:{client.tracking_uri}"]
    job = jt.submit(train, (0.25,), retries=1, track=track, name="tracked <é>/..")
    wait_until(lambda: [run for run in (folder / "live").glob("*") if len(scalars(run).get("loss", ())) == 5])
    watching = EventAccumulator(str(next((folder / "live").iterdir())), purge_orphaned_data=True).Reload()
    wait_until(lambda: [run for run in client.search_runs(["0"]) if run.data.metrics.get("loss") == 4])
    (folder / "crashed").touch()
    return job.wait(), folder, watching


COUNTED = [(0, 0), (1, 1), (2, 2), (3, 3.5), (4, 4.5), (5, 5.5), (6, 6.5)]


def test_tensorboard_holds_the_run_that_counted(retried):
    job, folder, watching = retried
    assert [(each.step, each.value) for each in watching.Reload().Scalars("loss")] == COUNTED
    (run,) = (folder / "live").iterdir()
    assert scalars(run)["loss"] == COUNTED
    assert [math.isnan(value) for _, value in scalars(run)["top-1 (%)"]] == [True] * 7
    assert parameters(run) == {"rate": 0.25, "kind": "adam", "hf_token": "<redacted>", "sizes": "(1, 2)"}
    assert job.export(f"tensorboard:{folder / 'live'}") == str(run)
    assert scalars(run)["loss"] == COUNTED


def test_mlflow_holds_the_run_that_counted(retried, client):
    job, *_ = retried
    run = run_of(client, job)
    assert (run.info.run_name, run.info.status) == (job.name, "FINISHED")
    assert run.data.params == {"rate": "0.25", "kind": "adam", "hf_token": "<redacted>", "sizes": "(1, 2)"}
    assert job.export(f"mlflow:{client.tracking_uri}") == run.info.run_id
    assert history(client, run.info.run_id, "loss") == COUNTED
    assert len(history(client, run.info.run_id, "top-1 ___")) == 7


def test_a_later_export_has_the_jobs_own_metrics_and_mends_a_lost_folder(retried, tmp_path):
    job, *_ = retried
    for _ in range(2):
        assert main(["export", job.name, f"tensorboard:{tmp_path}"]) == 0
        (run,) = tmp_path.iterdir()
        assert scalars(run)["loss"] == [(row["step"], row["loss"]) for row in job.metrics()] == COUNTED
        shutil.rmtree(run)


def test_many_points_and_steps_that_repeat(client, tmp_path):
    def train():
        for number in range(6000):
            jt.report(number % 3000, loss=number)

    job, wanted = jt.submit(train).wait(), [(number % 3000, number) for number in range(6000)]
    assert scalars(job.export(f"tensorboard:{tmp_path}"))["loss"] == wanted
    assert history(client, job.export(f"mlflow:{client.tracking_uri}"), "loss") == sorted(wanted)


def test_series_and_parameters_with_like_names_stay_apart(client, empty_home, tmp_path):
    record = JobRecord("alike", "alike", "local", 2, 1.0, arguments={"a>": "1", "a<": "2"})
    with Journal.create(record) as journal:
        first = {"share >0": 1, "share <0": 2, "rank-1/loss": 3, "x?": 4, "n" * 300: 5, "N" * 300: 0}
        journal.note(Metrics([[0, 1.0, first]]), 0, source="rank-0")
        journal.note(Metrics([[0, 1.0, {"loss": 6}]]), 1, source="rank-1")
        journal.note(Ended(jt.Status.SUCCEEDED))
    job, targets = jt.attach("alike"), [f"mlflow:{client.tracking_uri}", f"tensorboard:{tmp_path}"]
    for target in targets:
        job.export(target)
    journal.note(Metrics([[1, 2.0, {"x!": 7, "x_": 8, "n" * 301: 9, "share <0": 2}]]), 0, source="rank-0")
    run, folder = map(job.export, targets)
    data = client.get_run(run).data
    assert sorted(data.metrics.values()) == [*range(10)]
    assert len({name.lower() for name in data.metrics}) == 10
    assert sorted(points[-1][1] for points in scalars(folder).values()) == [*range(10)]
    assert history(client, run, "share _less-than_0") == [(0, 2), (1, 2)]
    assert (data.metrics["rank-1/loss"], data.metrics["rank-0/rank-1/loss"]) == (6, 3)
    assert data.params == {"a_greater-than_": "1", "a_less-than_": "2"}


def test_the_active_run_is_the_parent_of_every_trial(client, monkeypatch, tmp_path):
    import mlflow

    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri(client.tracking_uri)
    experiment = client.create_experiment("ours")
    try:
        with mlflow.start_run(experiment_id=experiment) as parent:
            sweep = jt.sweep(lambda n: jt.report(loss=n), {"n": [1, 2]}, 1, track="mlflow")
            assert mlflow.active_run().info.run_id == parent.info.run_id
    finally:
        mlflow.set_tracking_uri(None)
    runs = [run_of(client, job, experiment) for job in sweep.wait().jobs]
    assert [(run.data.tags["mlflow.parentRunId"], run.data.metrics) for run in runs] == [
        (parent.info.run_id, {"loss": n}) for n in (1, 2)
    ]


def warnings_of(job):
    return [event["message"] for event in job.events() if event["kind"] == "warning"]


def test_a_tracker_that_is_down_costs_the_job_nothing(client, tmp_path):
    (tmp_path / "file").touch()
    with socket.socket() as closed:  # Ours, and it refuses every connection.
        closed.bind(("127.0.0.1", 0))
        down = f"mlflow:http://me:hidden@127.0.0.1:{closed.getsockname()[1]}"
        job = jt.submit(lambda: jt.report(loss=1) or 7, track=[down, f"tensorboard:{tmp_path / 'file'}"])
        assert job.result() == 7
        wait_until(lambda: len(warnings_of(job)) == 2)
        with pytest.raises(jt.BackendError, match=r"could not be written to mlflow:http://\*\*\*@127"):
            job.export(down)
        wait_until(lambda: not trackers.exporting._followers)
    assert all("The job is not affected" in message for message in warnings_of(job))
    stored = [file for file in job.feed.journal.folder.rglob("*") if file.is_file()]
    assert [file for file in stored if down.encode()[-30:] in file.read_bytes()] == []
    (tmp_path / "file").unlink()
    assert scalars(job.export(f"tensorboard:{tmp_path / 'file'}")) == {"loss": [(0, 1)]}


def test_a_tracker_that_hangs_is_not_awaited_for_ever(client, monkeypatch, capsys):
    monkeypatch.setattr(trackers.exporting, "_PATIENCE", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        job = jt.submit(lambda: 7, track=f"mlflow:http://127.0.0.1:{silent.getsockname()[1]}")
        assert job.result() == 7
    assert "it has not answered yet" in capsys.readouterr().err
    job.delete()


@pytest.mark.parametrize("to", ["tensorboard", "comet:x", "runs", "tensorboard:gs://bucket/runs"])
def test_a_bad_target_starts_nothing(to, empty_home):
    with pytest.raises(jt.SubmitError, match="tensorboard:FOLDER"):
        jt.submit(print, track=to)
    assert jt.jobs() == []


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(jt.SubmitError, match="its `mlflow` extra"):
        jt.submit(print, track="mlflow")
