"""Damaged records, interrupts, floods and slow backends: a wait still ends, and nothing goes unsaid."""

import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.local.backend import LocalBackend, _LocalPipe
from jaxtrain_nb.client import listing
from jaxtrain_nb.history.journal import Journal
from jaxtrain_nb.history.record import JobRecord, new_id
from jaxtrain_nb.history.state import JobState
from jaxtrain_nb.protocol.errors import JaxtrainError
from jaxtrain_nb.protocol.records import Ended, Phase
from jaxtrain_nb.shipping import results

from ..waiting import wait_until

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "jobs"
DAMAGE = {
    "garbled": lambda lines, at: [*lines[:at], b"\0" + lines[at][1:], *lines[at + 1 :]],
    "retyped": lambda lines, at: [
        *lines[:at],
        lines[at].replace(b'"rank":0', b'"rank":"0"'),
        *lines[at + 1 :],
    ],
    "missing": lambda lines, at: [*lines[:at], *lines[at + 1 :]],
    "cut": lambda lines, at: [*lines[:at], lines[at][:40]],
}


@pytest.mark.parametrize("sealed", [True, False])
@pytest.mark.parametrize("how", DAMAGE)
def test_a_finished_job_stays_finished_whichever_line_is_damaged(empty_home, how, sealed):
    for at in range(11):
        shutil.rmtree(empty_home / "jobs", ignore_errors=True)
        shutil.copytree(STORED, empty_home / "jobs")
        journal = Journal.find("stored")
        if not sealed:
            (journal.folder / "outcome.json").unlink()
        stream = journal.stream("rank-0")
        stream.write_bytes(b"".join(DAMAGE[how](stream.read_bytes().splitlines(keepends=True), at)))
        job = jt.attach("stored").wait(timeout=5)
        assert job.result()["note"] == "é"
        if how != "cut" and at < 10:
            assert "[jaxtrain: 1 records of rank 0 were lost here]" in job.logs(0)


@pytest.mark.parametrize("at", [0, 7, 20])
def test_an_interrupt_between_reading_and_folding_leaves_a_handle_that_finishes(empty_home, at):
    shutil.copytree(STORED, empty_home / "jobs")
    job, apply, seen = jt.attach("stored"), JobState.apply, []

    def interrupted(state, event):
        seen.append(event)
        if len(seen) == at + 1:
            raise KeyboardInterrupt
        apply(state, event)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JobState, "apply", interrupted)
        with pytest.raises(KeyboardInterrupt):
            job.wait()
    assert job.wait(timeout=5).state().version == 21


def test_a_cancel_does_not_wait_behind_a_slow_poll_and_handles_share_one_thread(empty_home, monkeypatch):
    polls, stuck, answer = [], threading.Event(), threading.Event()

    def read(pipe, attempt):
        if pipe.journal.record.name != "slow":  # Another test has left it running.
            return
        polls.append(attempt)
        if len(polls) == 2:
            stuck.set()
            assert answer.wait(60), "the cancel waited for this poll"
        pipe.journal.note(Ended(jt.Status.CANCELLED) if answer.is_set() else Phase("running"))

    monkeypatch.setattr(LocalBackend, "shares_disk", False)
    monkeypatch.setattr(_LocalPipe, "read", read)
    monkeypatch.setattr(_LocalPipe, "send", lambda pipe, request: answer.set())
    with Journal.create(JobRecord("slow", identity := new_id("slow"), "local", 1, 0)):
        pass

    def followers():
        return [each for each in threading.enumerate() if each.name == f"jaxtrain-follower-{identity}"]

    jobs = [jt.attach("slow") for _ in range(5)]
    stuck.wait()
    assert len(followers()) == 1
    jobs[-1].cancel()
    assert jobs[0].status == "cancelled"
    wait_until(lambda: not followers())


def floods():
    for step in range(150_000):
        print("line", step, "." * 60)
        jt.report(step, loss=1 / (step + 1))
    return "trained"


def test_a_flood_keeps_its_start_and_its_end_and_training_goes_on():
    job = jt.submit(floods, env={"JAXTRAIN_OUTPUT_LIMIT": "100000"})
    assert job.result() == "trained"
    assert job.feed.journal.stream("rank-0").stat().st_size < 1_000_000
    lines = list(job.logs())
    printed = [line for line in lines if line.startswith("line ")]
    assert (printed[0][:7], printed[-1][:11]) == ("line 0 ", "line 149999")
    assert sum("MB of output left out here" in line for line in lines) == 1
    steps = [row["step"] for row in job.metrics()]
    assert (steps[:1000], steps[-1000:]) == (list(range(1000)), list(range(149_000, 150_000)))
    assert len(set(steps)) == len(steps) < 20_000
    assert ["100.0 KB of" in warning for warning in job.state().warnings] == [True, True]


def saves_for_ever():
    jt.restore(0)
    threading.Event().wait()


def test_a_second_job_that_saves_in_the_same_storage_is_refused(tmp_path):
    first = jt.submit(saves_for_ever, storage=tmp_path / "run")
    try:
        with pytest.raises(jt.SubmitError, match=f"Job {first.name} is still using --storage"):
            jt.submit(saves_for_ever, storage=f"{tmp_path}/other/../run/", name="latecomer")
        assert not Journal.find("latecomer")
        jt.submit(len, ([],), storage=tmp_path / "run").delete()
    finally:
        first.cancel()
    jt.submit(saves_for_ever, storage=tmp_path / "run").delete()


def test_the_idle_time_of_the_warm_parent_is_a_duration(monkeypatch):
    monkeypatch.setenv("JAXTRAIN_WARM_IDLE", "soon")
    with pytest.raises(jt.SubmitError, match="JAXTRAIN_WARM_IDLE must be a duration"):
        jt.submit(print)
    monkeypatch.setenv("JAXTRAIN_WARM_IDLE", "10m")
    assert jt.submit(len, ([1],)).result() == 1


def test_no_flipped_bit_of_a_result_goes_unnoticed(tmp_path):
    value = {"weights": np.arange(600, dtype=np.float32), "note": "fine"}
    results.write_result(value, path := tmp_path / "result")
    whole, noticed = path.read_bytes(), 0
    for at in [*range(0, len(whole), 41), *range(len(whole) - 400, len(whole))]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            read = results.read_result(0, 1, lambda _: path)
        except results.ResultError:
            noticed += 1
        else:  # The padding before an array.
            assert read["note"] == "fine"
            np.testing.assert_array_equal(read["weights"], value["weights"])
    assert noticed > 450


@pytest.mark.parametrize("pattern", [".", "**/*"])
def test_the_records_do_not_travel_with_the_folder_that_holds_them(tmp_path, monkeypatch, pattern):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXTRAIN_HOME", str(tmp_path / "records"))
    shutil.copytree(STORED, tmp_path / "records" / "jobs")
    (tmp_path / "words.txt").touch()
    plan = str(jt.submit(print, include=pattern, dry_run=True))
    assert "words.txt" in plan
    assert "records/" not in plan


def test_a_small_file_of_a_later_format_is_refused_and_not_misread():
    journal = jt.submit(int).wait().feed.journal
    (journal.folder / "outcome.json").write_text('{"format": 2, "status": "something new"}')
    with pytest.raises(JaxtrainError, match=r"outcome.json has format 2.*Upgrade jaxtrain-nb"):
        jt.attach(journal.record.name).wait()
    statuses = {row["name"]: row["status"] for row in listing.rows({})}
    assert statuses[journal.record.name] == "unknown"
    journal.remove()


def test_a_request_that_cannot_be_read_does_not_end_the_job():
    job = jt.submit(time.sleep, args=(600,))
    (job.feed.journal.rank_folder(0) / "requests" / "0-unknown").write_bytes(b'{"op":"from-the-future"}\n')
    wait_until(lambda: job.status == "running")
    assert 0 in job.stacks()
    job.cancel()
    assert job.status == "cancelled"
