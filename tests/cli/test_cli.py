"""The `jaxtrain` command."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
from jupyter_server.extension.serverextension import toggle_server_extension_python

import jaxtrain_nb as jt
from jaxtrain_nb.backends.local.backend import LocalBackend
from jaxtrain_nb.cli import commands, doctor, main
from jaxtrain_nb.history.journal import Journal
from jaxtrain_nb.history.record import JobRecord
from jaxtrain_nb.options import config
from jaxtrain_nb.protocol.records import Checkpoint, Ended, Metrics

from ..contract import one_rank_raises, one_rank_sleeps
from ..waiting import wait_for_line

PROGRAM = str(Path(sys.executable).with_name("jaxtrain"))


@pytest.fixture
def jaxtrain(capsys):
    def run(*words, status=0):
        code, (out, err) = main(words), capsys.readouterr()
        assert code == status, out + err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in words else out + err

    return run


@pytest.fixture(scope="module")
def finished():
    def train():
        for number in range(20_000):
            print("line é", number)
        jt.report(3, loss=math.nan)

    return jt.submit(train, nodes=2, name="a finished job").wait()


def old_record(name, backend="local", ended=None, **location):
    with Journal.create(JobRecord(name, name, backend, 1, 1.0, location=location)) as journal:
        if ended:
            journal.note(Ended(jt.Status.SUCCEEDED, at=ended))


def test_jobs_are_listed(jaxtrain, finished):
    (row,) = [row for row in jaxtrain("jobs", "--json") if row["name"] == finished.name]
    assert (row["status"], row["nodes"], row["step"], row["metrics"]) == ("succeeded", 2, 3, {"loss": "nan"})
    assert "a finished job" in jaxtrain("jobs")


def test_logs(jaxtrain, finished, capsys):
    assert jaxtrain("logs", "--rank", "1", finished.name).splitlines() == list(finished.logs(1))
    assert "and no rank 2" in jaxtrain("logs", finished.name, "--rank", "2", status=2)
    main(["logs", finished.name, "--json"])
    assert {"rank": 1, "line": "line é 7"} in map(json.loads, capsys.readouterr().out.splitlines())


def test_the_program_suits_pipes_and_plain_terminals(finished):
    script = 'set -o pipefail; PYTHONIOENCODING=ascii "$0" logs "$1" --rank 0 | head -1'
    done = subprocess.run(["bash", "-c", script, PROGRAM, finished.name], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "line \\xe9 0\n", "")


def test_attach_exits_as_the_job_did(jaxtrain, finished):
    assert jaxtrain("attach", finished.name, "--json")["status"] == "succeeded"
    failing = jt.submit(one_rank_raises, nodes=2)
    assert "Rank 1 raised ValueError" in jaxtrain("attach", failing.name, status=1)
    assert jaxtrain("attach", failing.name, "--json", status=1)["status"] == "failed"


def test_cancel_goes_on_past_an_unknown_name(jaxtrain):
    job = jt.submit(one_rank_sleeps, nodes=2, name="sleeper")
    wait_for_line(job, "going to wait")
    assert "Did you mean sleeper?" in jaxtrain("cancel", "sleepr", "sleeper", status=1)
    assert job.status == "cancelled"
    assert jaxtrain("delete", "sleeper", "--json") == {"deleted": ["sleeper"]}
    assert repr(job) == "<Job sleeper: deleted, 2 nodes, local>"


def test_old_jobs_are_cleared(jaxtrain, empty_home):
    old_record("old", ended=2.0)
    old_record("began-long-ago", ended=2.0**33)
    assert jaxtrain("delete", "--older-than", "30d", "--json") == {"deleted": ["old"]}
    assert [job.name for job in jt.jobs()] == ["began-long-ago"]


def test_clearing_names_the_checkpoints_that_go(jaxtrain, empty_home, tmp_path):
    for name in ("here", "hosted", "named"):
        old_record(name, ended=2.0)
        Journal.find(name).note(Checkpoint(7, "saved"), 0)
    Journal.find("hosted").amend(storage="/home/me/.jaxtrain/slurm/hosted/checkpoints")
    Journal.find("named").amend(storage=str(tmp_path))
    saved = Journal.find("here").folder / "checkpoints" / "jt-step-00000007"
    saved.mkdir(parents=True)
    (saved / "weights").write_bytes(b"1234")
    plan = jaxtrain("delete", "--older-than", "30d", "--dry-run", "--json")
    assert (len(plan["would_delete"]), sorted(plan["checkpoints"])) == (3, ["here", "hosted"])
    assert "only with --older-than" in jaxtrain("delete", "here", "--dry-run", status=2)
    assert saved.exists()
    said = jaxtrain("delete", "--older-than", "30d")
    assert "Deleting here removes its checkpoints: jt-step-00000007 (4 " in said
    assert "Deleting hosted removes its checkpoints: those up to step 7 in /home/me" in said
    assert jt.jobs() == []


def test_jobs_that_were_only_found_on_a_cluster_are_not_cleared(jaxtrain, empty_home, monkeypatch):
    monkeypatch.setattr(LocalBackend, "list", lambda _: [JobRecord("theirs", "theirs", "local", 1, 1.0)])
    assert [row["status"] for row in jaxtrain("jobs", "--json")] == ["failed"]
    old_record("ours", ended=2.0)
    assert jaxtrain("delete", "--older-than", "30d", "--json") == {"deleted": ["ours"]}


def test_no_one_job_spoils_a_listing(jaxtrain, empty_home):
    for name in ("huge", "spoiled"):
        old_record(name, ended=2.0)
    Journal.find("huge").note(Metrics([[1, 0, {"n": 10**400}]]), 0)
    Journal.find("spoiled").note(Metrics([["one", 0, {"n": 1}]]), 0)
    rows = {row["name"]: (row["status"], row["metrics"]) for row in jaxtrain("jobs", "--json")}
    assert rows == {"huge": ("succeeded", {"n": "inf"}), "spoiled": ("unknown", {})}
    assert "The records of spoiled cannot be read" in jaxtrain("jobs")
    jaxtrain("delete", "spoiled", "--force")
    assert [job.name for job in jt.jobs()] == ["huge"]


def test_one_default_is_cleared_alone(monkeypatch):
    monkeypatch.setattr(config, "notebook_defaults", {})
    notebook = commands.Screen()
    notebook.variables = {}
    commands.run(["config", "--nodes", "2", "--keep-warm", "1m"], notebook)
    commands.run(["config", "--reset", "keep-warm", "--retries", "1"], notebook)
    assert config.notebook_defaults == {"nodes": 2, "retries": 1}
    commands.run(["config", "--reset"], notebook)
    assert config.notebook_defaults == {}


def test_a_job_on_a_cluster_that_is_gone_is_listed_and_can_be_forgotten(jaxtrain, empty_home):
    old_record("stranded", "kubernetes", ended=2.0, context="gone", namespace="default")
    assert "stranded" in jaxtrain("jobs")
    assert "--force" in jaxtrain("delete", "stranded", status=1)
    jaxtrain("delete", "stranded", "--force")
    assert jaxtrain("jobs") == "There are no jobs.\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["job"], "Did you mean jobs?"),
        (["logs"], "required: NAME"),
        (["logs", "x", "--folow"], "did you mean --follow?"),
        (["config", "--rest"], "Did you mean --reset?"),
        (["delete"], "either the names of jobs or --older-than"),
        (["delete", "--older-than", "ages"], "must be a duration"),
    ],
)
def test_slips_are_explained(jaxtrain, words, expected):
    assert expected in jaxtrain(*words, status=2)


def test_help_and_config(jaxtrain, monkeypatch):
    assert "doctor" in jaxtrain()
    monkeypatch.setenv("JAXTRAIN_ENV", "TOKEN=hunter2")
    assert jaxtrain("config", "--json") == [
        {"option": "--env", "value": "TOKEN=***", "from": "JAXTRAIN_* variable"}
    ]


def test_the_doctor_passes_a_sound_set_up(jaxtrain):
    topics = {finding["topic"] for finding in jaxtrain("doctor", "--json")}
    assert topics == {"versions", "server", "widgets", "devices", "records", "settings", "local"}


def test_the_doctor_notices_a_disabled_server_extension(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "0")
    toggle_server_extension_python("jaxtrain_nb.server", enabled=False, user=True)
    (problem,) = (each for each in doctor.examine({}) if not each.ok)
    assert problem.message.startswith(f"The server extension is disabled in {tmp_path}")


def test_the_doctor_names_each_problem(jaxtrain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("jaxtrain.toml").write_text(
        '[profiles.far]\nbackend = "kubernetes"\ncontext = "gone"\n[profiles.huge]\nnodes = 999'
    )
    Path("file").touch()
    monkeypatch.setenv("JAXTRAIN_HOME", str(tmp_path / "file"))
    monkeypatch.setenv("JAX_PLATFORMS", "abacus")
    monkeypatch.setattr("jaxtrain_nb.cli.doctor._server_prefix", lambda: tmp_path)
    monkeypatch.setattr("jaxtrain_nb.cli.doctor._shared_jupyter_folders", list)
    found = {
        each["topic"]: each["message"] for each in jaxtrain("doctor", "--json", status=1) if not each["ok"]
    }
    assert set(found) == {"widgets", "devices", "records", "kubernetes (far)", "settings (huge)"}
    assert "pip install anywidget" in found["widgets"]
    assert "abacus" in found["devices"]
