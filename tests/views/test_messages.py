"""What a real kernel sends to its widgets, and does when a button is pressed."""

import json
import math

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.notebook.front_end import CONTROL_MESSAGE
from jaxtrain_nb.notebook.panel import WIDGET_VIEW
from jaxtrain_nb.protocol.records import Waiting
from jaxtrain_nb.views.presenter import MIME_TYPE
from tests.waiting import is_running

from .streams import Stream

# Jupyter allows a megabyte and a thousand messages a second.
LARGEST_MESSAGE = 400_000
ENDLESS = "import time\nfor step in range(10**6):\n    jt.report(step=step, loss=1.0)\n    time.sleep(0.05)"


def named(name, **wanted):
    """A condition on a dashboard's header."""
    return lambda parts: parts.get("head", {}).items() >= {"name": name, **wanted}.items()


def show(lab, stream):
    lab.run(f"jt.attach({stream.name!r})")
    return lab.wait_for(named(stream.name))


def test_a_million_points_and_200_000_lines_make_small_messages(lab):
    stream = Stream("flood", nodes=2).begin().write()
    panel, _ = show(lab, stream)
    for rank in (0, 1):
        spiky = lambda step: {77_777: 1e6, 99_999: math.nan}.get(step, 1.0)  # noqa: E731
        stream.report(rank, range(125_000), loss=spiky, a=math.sqrt, b=math.sin, c=math.cos)
        stream.print(rank, [f"line {number} {'x' * 80}" for number in range(100_000)])
    stream.write()
    _, parts = lab.wait_for(lambda parts: named("flood")(parts) and parts["log"]["count"] == 200_000)
    stream.end()

    assert max(update["bytes"] for update in lab.updates()) < LARGEST_MESSAGE
    assert parts["log"]["lines"][-1][3].startswith("line 99999 ")
    points = next(chart for chart in parts["charts"] if chart["name"] == "loss")["lines"][0]["points"]
    assert [first <= 77_777 <= last for first, last, _, _, high, *_ in points if high == 1e6] == [True]
    assert [point[0] <= 99_999 <= point[1] for point in points if point[5]] == [True]
    assert len(json.dumps(lab.wait_until_saved(panel, "succeeded"))) < 200_000


def test_the_kernels_memory_stays_flat_while_a_job_runs(lab):
    stream = Stream("long").begin().write()
    panel, _ = show(lab, stream)
    blocks = []
    for first, last in ((0, 8191), (8192, 131_071)):
        stream.report(0, range(first, last + 1), loss=math.sin).print(0, ["text"] * (last - first)).write()
        lab.wait_for(lambda parts, last=last: named("long")(parts) and parts["ranks"][0]["step"] == last)
        lab.run("import gc, sys; gc.collect()")
        blocks.append(lab.value("sys.getallocatedblocks()"))
    stream.end()
    lab.wait_until_saved(panel, "succeeded")
    # Keeping the new points or lines would take over 100,000 blocks.
    assert blocks[1] - blocks[0] < 10_000


def test_a_finished_job_needs_no_widget(lab, recorded):
    (shown,) = (
        m["content"]["data"] for m in lab.run("jt.attach('recorded')").messages if "data" in m["content"]
    )
    assert set(shown) == {MIME_TYPE, "text/html", "text/plain"}
    assert shown[MIME_TYPE]["path"] == f"jobs/{recorded.id}"


def test_only_what_changed_is_sent_and_only_to_its_own_panel(lab):
    first, second = (Stream(name).begin().print(0, ["old"]).write() for name in ("first", "second"))
    ours, theirs = show(lab, first)[0], show(lab, second)[0]
    for panel in (ours, theirs):  # As a page does once it has drawn the widget.
        lab.client.control_channel.send(lab.client.session.msg(CONTROL_MESSAGE, {"panel": panel}))
    lab.until(lambda: sum("details" in update["parts"] for update in lab.updates()) >= 4)
    lab.heard.clear()
    first.print(0, ["new"]).write()
    panel, parts = lab.wait_for(lambda parts: "log" in parts)
    assert (panel, parts["log"]["lines"]) == (ours, [[0, 0, False, "old"], [1, 0, False, "new"]])
    assert set(parts) <= {"head", "log"}
    assert all(set(update["parts"]) <= {"head"} for update in lab.updates() if update["panel"] == theirs)
    first.end(), second.end()


def test_stacks_and_stop_work_while_the_cell_blocks(lab):
    request = lab.start(f"%%jaxtrain --name stoppable\n{ENDLESS}")
    panel, _ = lab.wait_for(named("stoppable", status="running", blocking=True))
    job = jt.attach("stoppable")
    pid = job.state().ranks[0].pid
    lab.press(panel, "POST", f"jobs/{job.id}/stacks")
    _, parts = lab.wait_for(lambda parts: parts.get("stacks"))
    assert parts["stacks"][0]["title"].startswith("Rank 0 ")
    states = [m["content"]["execution_state"] for m in lab.heard if m["msg_type"] == "status"]
    assert states[-2:] == ["idle", "busy"]
    lab.press(panel, "POST", f"jobs/{job.id}/stop")
    assert lab.finish(request).error_name == "JobCancelled"
    assert not is_running(pid)
    assert "cancelled" in lab.static_view(panel)["text/plain"]


def test_detach_ends_the_cell_and_the_dashboard_carries_on(lab):
    request = lab.start(f"%%jaxtrain --name detachable\n{ENDLESS}")
    panel, _ = lab.wait_for(named("detachable", status="running"))
    job = jt.attach("detachable")
    lab.press(panel, "POST", f"jobs/{job.id}/detach")
    assert lab.finish(request).error_name is None
    lab.wait_for(named("detachable", blocking=False))
    assert job.status == "running"
    job.cancel()
    assert WIDGET_VIEW not in lab.wait_until_saved(panel, "cancelled")


def test_an_interrupted_cell_ends_up_showing_cancelled(lab):
    request = lab.start(f"%%jaxtrain --name interrupted\n{ENDLESS}")
    panel, _ = lab.wait_for(named("interrupted", status="running"))
    lab.manager.interrupt_kernel()
    assert lab.finish(request).error_name == "KeyboardInterrupt"
    lab.wait_until_saved(panel, "cancelled")


def test_attempts_and_stalls_are_announced(lab):
    stream = Stream("troubled", nodes=2, retries=2).begin().report(0, range(10), loss=float)
    stream.add(1, "failure", cause="signal", message="was killed by SIGKILL").begin(attempt=2)
    stream.report(0, range(5, 12), attempt=2, loss=lambda step: -step)
    stream.add(0, "stall", 2, message="No progress for 12 s: rank 1 is at Cell 7 line 12.").write()
    _, parts = show(lab, stream)
    assert "attempt 2 of 3" in parts["head"]["facts"]
    stall, retry = parts["notices"]
    assert stall["kind"] == "stall" and stall["text"].endswith(" s: rank 1 is at Cell 7 line 12.")
    assert retry == {"kind": "retry", "text": "Attempt 1 failed: Rank 1 was killed by SIGKILL"}
    assert parts["charts"][0]["lines"][0]["points"] == [[n, n if n < 5 else -n] for n in range(12)]
    stream.end(attempt=2)


def test_a_job_that_is_not_running_says_why_and_then_that_it_was_deleted(lab):
    stream = Stream("queued")
    stream.journal.note(Waiting("Waiting for quota in queue team-a", queued=True))
    panel, parts = show(lab, stream)
    assert (parts["head"]["status"], parts["head"]["waiting"]) == (
        "queued",
        "Waiting for quota in queue team-a",
    )
    stream.journal.remove()
    lab.wait_until_saved(panel, "deleted")


def test_running_a_cell_again_ends_its_old_panel_and_mentions_its_job(lab):
    old, new = (Stream(name).begin().write() for name in ("replaced", "replacing"))
    lab.finish(lab.start("display(jt.attach('replaced'))\nget_ipython().run_cell('1')", cell_id="one"))
    lab.wait_for(named("replaced"))
    (widget,) = (
        m["content"]["comm_id"]
        for m in lab.heard
        if "settings" in m["content"].get("data", {}).get("state", ())
    )
    closed = lambda: [m["content"]["comm_id"] for m in lab.heard if m["msg_type"] == "comm_close"]  # noqa: E731
    assert widget not in closed()
    lab.finish(lab.start("jt.attach('replacing')", cell_id="one"))
    assert widget in closed()
    (notice,) = lab.wait_for(named("replacing"))[1]["notices"]
    assert "earlier job, replaced, has not finished" in notice["text"]
    old.end()
    lab.wait_for(lambda parts: named("replacing")(parts) and not parts["notices"])
    new.end()


def test_the_jobs_table_says_why_a_button_failed(lab, recorded):
    lab.finish(lab.start("%jaxtrain jobs", cell_id="table"))
    panel, parts = lab.wait_for(lambda parts: "rows" in parts)
    row = next(row for row in parts["rows"] if row["name"] == "recorded")
    assert (row["status"], row["progress"]) == ("succeeded", "step 99 · loss 0.51 · rate 0.5")
    assert "recorded" in lab.static_view(panel)["text/html"]
    lab.press(panel, "DELETE", "jobs/no-such-job")
    (error,) = lab.until(lambda: [said["error"] for _, said in lab.said() if "error" in said])
    assert "No job with the id no-such-job" in error
    lab.finish(lab.start("pass", cell_id="table"))


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("%%jaxtrain --nod", ["--node-selector", "--nodes"]),
        ("%%jaxtrain --nodes 2 --backend kube", ["kubeflow", "kubernetes"]),
        ("%%jaxtrain --profile=b", ["big"]),
        ("%jaxtrain att", ["attach"]),
        ("%jaxtrain cancel recor", ["recorded"]),
        ("%jaxtrain logs recorded --ra", ["--rank"]),
        ("%jaxtrain config --res", ["--reset"]),
    ],
)
def test_tab_completes_options_verbs_jobs_and_profiles(lab, recorded, line, offered):
    (lab.folder / "jaxtrain.toml").write_text("[profiles.big]\nnodes = 8")
    reply = lab.client.complete(
        f"{line}\nx = 1" if "%%" in line else line, len(line), reply=True, timeout=120
    )
    (lab.folder / "jaxtrain.toml").unlink()
    assert sorted(reply["content"]["matches"]) == offered


def test_a_retry_replaces_reports_that_had_no_values(empty_home):
    stream = Stream("retried", nodes=1).begin()
    stream.add(0, "metrics", rows=[(1, 1.0, {}), (2, 2.0, {"loss": 1.0}), (3, 3.0, {})])
    stream.begin(attempt=2).add(0, "metrics", 2, rows=[(2, 4.0, {"loss": 2.0})])
    stream.end(attempt=2)
    assert [(row["step"], row.get("loss")) for row in jt.attach("retried").metrics()] == [(1, None), (2, 2)]
