"""What views are told, with no kernel and no HTTP."""

import json
import math
import os
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtrain_nb as jt
from jaxtrain_nb.client.feed import Feed
from jaxtrain_nb.history import log_index
from jaxtrain_nb.history.journal import Journal, Reader
from jaxtrain_nb.views.routes import BadRequest, Routes
from tests.waiting import wait_until

from .streams import Stream, replay


@pytest.fixture
def routes(empty_home):
    return Routes()


def parts_of(routes, path, **query):
    update = routes.answer("GET", path, {"cursor": "none", **query})
    return {name: json.loads(text) for name, text in update["parts"].items()}


def dashboard(routes, stream):
    return parts_of(routes, f"jobs/{stream.job.id}")


def log(routes, stream, **query):
    return routes.answer("GET", f"jobs/{stream.job.id}/log", {k: str(v) for k, v in query.items()})


def test_the_status_comes_before_the_history_and_then_only_what_changed(routes, monkeypatch):
    stream = Stream("job").begin().report(0, range(5), loss=float).write()
    path = f"jobs/{stream.job.id}"
    with monkeypatch.context() as patch:
        patch.delattr(Reader, "read")
        first = routes.answer("GET", path, {})
    assert (first["pace"], json.loads(first["parts"]["head"])["status"]) == ("loading", "running")
    second = routes.answer("GET", path, {"cursor": first["cursor"]})
    assert {"charts", "ranks", "log"} <= set(second["parts"])
    stream.print(0, ["news"]).write()
    assert set(routes.answer("GET", path, {"cursor": second["cursor"]})["parts"]) - {"head"} == {"log"}
    stream.end("failed")
    assert json.loads(Routes().answer("GET", path, {})["parts"]["head"])["status"] == "failed"


def test_a_recorded_job_replayed_as_256_ranks(recorded):
    routes, path = Routes(), f"jobs/{replay(recorded, 'wide', 256).job.id}"
    parts = parts_of(routes, path)
    assert [(rank["phase"], rank["step"]) for rank in parts["ranks"]] == [("done", 99)] * 256
    loss, rate = parts["charts"]
    assert (loss["ranks"], len(loss["apart"]), rate["apart"], loss["last"]) == (256, 16, [], "0.51")
    assert len(json.dumps(parts)) < 400_000
    assert "Ranks 0-255 done" in routes.answer("GET", path, {"saved": "1"})["text/html"]


@pytest.mark.parametrize("steps", [range(1, 6), range(100, 105), range(0, 5000, 1000)])
def test_progress_is_that_of_the_loop_whatever_else_is_reported(routes, steps):
    stream = Stream("job").begin().report(0, range(50), total_steps=100, loss=float)
    stream.report(0, steps[-2:], total_steps=100, accuracy=float).write()
    assert dashboard(routes, stream)["head"]["pace"][0] == "step 49 of 100"
    stream.report(0, range(50, 100), total_steps=100, loss=float)
    stream.report(0, steps, total_steps=100, accuracy=float).end()
    head = dashboard(routes, stream)["head"]
    assert (head["pace"][0], head["fraction"]) == ("step 100 of 100", 1)


@pytest.mark.parametrize(("said", "shown"), [("12.5 s", "10 min 1"), ("1 min 30 s", "11 min 3")])
def test_a_stall_goes_on_counting(routes, said, shown):
    stream = Stream("job").begin()
    stream.add(0, "stall", at=time.time() - 600, message=f"No progress for {said}: rank 0 is lost.").write()
    (notice,) = dashboard(routes, stream)["notices"]
    assert notice["text"].startswith(f"No progress for {shown}") and notice["text"].endswith(
        "s: rank 0 is lost."
    )


def test_a_job_that_took_a_name_is_safe_from_the_old_jobs_buttons(routes):
    old = Stream("taken").end().job
    routes.answer("GET", "jobs", {})
    old.delete()
    new = Stream("taken").end().job
    with pytest.raises(jt.JobNotFound):
        Routes().answer("DELETE", f"jobs/{old.id}", {})
    assert [row["id"] for row in parts_of(routes, "jobs")["rows"]] == [new.id]
    assert jt.attach("taken").id == new.id


def test_every_line_of_a_quiet_rank_beside_a_loud_one_can_be_found(routes):
    stream = Stream("job", nodes=2).print(1, ["\x1b[31mRa\x1b[0mre", "[Gloo] Rank 1 is connected to 1 peer"])
    stream.print(0, [f"line {number}" for number in range(30_000)])
    stream.add(1, "output", stream="stderr", text="\r10%\r100%\nopen").write()
    assert log(routes, stream, rank=1)["lines"] == [
        (0, 1, False, "\x1b[31mRa\x1b[0mre"),
        (30_001, 1, True, "100%"),
    ]
    assert log(routes, stream, search="RARE")["total"] == 1
    page = log(routes, stream, search="line 2", start=2, count=2)
    assert (page["total"], [line[3] for line in page["lines"]]) == (11_111, ["line 21", "line 22"])
    assert [line[0] for line in log(routes, stream, line=500, count=3)["lines"]] == [499, 500, 501]
    stream.add(1, "output", stream="stderr", text=" and rare\n").write()
    assert [line[3] for line in log(routes, stream, search="rare")["lines"]][1:] == ["open and rare"]
    text = b"".join(routes.log_text(stream.job.id, {"rank": "0"})).decode()
    assert text.splitlines() == list(stream.job.logs(0))


@given(st.lists(st.text("abÉß😀\n ", max_size=30), max_size=6), st.text("abé😀 ", min_size=1, max_size=4))
def test_search_agrees_with_a_plain_scan_wherever_records_and_chunks_are_cut(pieces, needle):
    stream = Stream("cut")
    index, printed = log_index.LogIndex(stream.journal), ""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_index, "_CHUNK", 7)
        for piece in pieces:
            stream.add(0, "output", stream="stdout", text=piece).write()
            printed += piece
            wanted = [line for line in printed.split("\n")[:-1] if needle in line.lower()]
            assert [line[3] for line in index.page(1000, search=needle).lines] == wanted
    stream.journal.remove()


def test_records_come_once_each_from_a_cursor(routes):
    stream = (
        Stream("job", nodes=2).begin().print(0, ["x" * 100] * 30_000).report(1, [1], loss=lambda _: math.nan)
    )
    path, cursor, records, requests = f"jobs/{stream.end().job.id}/records", "", [], 0
    while (answer := routes.answer("GET", path, {"cursor": cursor}))["records"]:
        cursor, records, requests = answer["cursor"], records + answer["records"], requests + 1
    assert requests == 3
    assert records == [event.encode().decode().rstrip() for event in Reader(stream.journal).read()]


@pytest.mark.parametrize(
    ("path", "query", "message"),
    [
        ("jobs/ID/log", {"rank": "-1"}, "`rank` must be a whole number"),
        ("jobs/ID/records", {"cursor": "x"}, "Leave it out to start again"),
        ("jobs/ID", {"ending": "[1]"}, "`ending` is not"),
        ("jobs/ID/result", {}, "There is no route"),
        ("comparison", {}, "1 to 40 jobs"),
    ],
)
def test_a_bad_request_is_told_why(routes, path, query, message):
    with pytest.raises(BadRequest, match=message):
        routes.answer("GET", path.replace("ID", Stream("job").end().job.id), query)


def test_the_list_reads_only_what_changed(routes, empty_home, monkeypatch):
    for number in range(5):
        Stream(f"old-{number}").end().job.wait()
    running = Stream("running", idle_timeout=600.0, line="--gpu 8 --memory 16Gi", nodes=2).begin().write()
    os.utime(empty_home / "jobs", (0, 0))
    wait_until(lambda: parts_of(routes, "jobs")["rows"][0]["status"] == "running")
    opened, read = [], Reader.read
    monkeypatch.setattr(
        Journal, "open", lambda folder, real=Journal.open: opened.append(folder) or real(folder)
    )
    monkeypatch.setattr(Reader, "read", lambda self: opened.append(self._journal.folder) or read(self))
    new = Stream("new").end()
    rows = parts_of(routes, "jobs", most="3")["rows"]
    assert set(opened) == {running.journal.folder, new.journal.folder}
    assert [row["name"] for row in rows] == ["running", "new", "old-4"]
    assert (rows[0]["kind"], rows[0]["holds"]) == ("session", "2 nodes × 8 GPU, 16Gi")
    assert [row["name"] for row in parts_of(routes, "jobs", search="OLD-1 succeeded")["rows"]] == ["old-1"]


def test_a_backend_that_does_not_answer_holds_up_no_list(routes, monkeypatch):
    Stream("far").begin().report(0, [0], loss=float).write()
    answered = threading.Event()
    monkeypatch.setattr(Feed, "_read", lambda feed: answered.wait())
    try:
        assert [(row["name"], row["status"]) for row in parts_of(routes, "jobs")["rows"]] == [
            ("far", "running")
        ]
    finally:
        answered.set()
