"""A session that must leave its nodes pauses, and its next cell goes on in new ranks."""

import os
import signal
import time
from dataclasses import replace

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.backends.sessions import pauses
from jaxtrain_nb.client import listing
from jaxtrain_nb.history.job_files import Found
from jaxtrain_nb.node import messages
from jaxtrain_nb.node.session import cell_messages
from jaxtrain_nb.node.session.leader import SessionLeader
from jaxtrain_nb.node.session.worker import pausing
from jaxtrain_nb.protocol.requests import GiveWay, RunCell
from jaxtrain_nb.protocol.settings import Placement, Settings

from ..cluster.wheels import write_wheel
from ..session_contract import ENDLESS
from ..waiting import wait_until

HELPER = """
open("helper.py", "w").write("class Thing:\\n def __init__(self, n): self.n = n")
import helper
"""
START = """
import helper
x, mine = jt.shard(np.arange(8.0)), [jax.process_index()]
total = jax.jit(lambda v: v.sum())
scale *= 2
thing = helper.Thing(5)
lines = (n for n in range(3))
"""


def terminate(name, rank=1):
    os.kill(jt.attach(name).state().ranks[rank].pid, signal.SIGTERM)


def stop_during(kernel, cell):
    request = kernel.start(f"%%jaxtrain --session {kernel.session}\n{cell}")
    kernel.finish(request, until_text="five steps")
    terminate(kernel.session)
    return kernel.finish(request)


def test_a_cell_that_is_stopped_by_sigterm_keeps_its_progress(kernel, ranks):
    kernel.run(f"{HELPER}scale = 3")
    ranks(START)
    error = stop_during(kernel, ENDLESS).error
    assert "was paused before this cell had ended" in error
    assert "Rank 1 was told to stop by SIGTERM" in error
    assert kernel.value("handle.status") == "paused"
    assert [row["status"] for row in listing.rows({}) if row["name"] == kernel.session] == ["paused"]
    assert kernel.session not in listing.ours_that_ended({}, time.time())

    said = ranks("steps, float(w.sum())").text
    assert "was paused, and goes on in new ranks" in said
    assert "`lines` (generator) cannot be saved" in said
    (steps, weight), other = kernel.value("(_job.result(0), _job.result(1))")
    assert (steps, weight) == other
    assert steps >= 5
    assert weight == 2 * 28 * steps
    assert ranks.value("float(total(x)), scale, thing.n, mine == [jax.process_index()]") == (28, 6, 5, True)


def test_a_cell_with_checkpoints_saves_one_first_and_a_later_one_is_not_waited_for(kernel, ranks):
    ranks("x = jt.shard(np.arange(8.0))")
    stop_during(kernel, f"{ENDLESS}    jt.save(steps, w, every=10**9)")
    assert ranks.value("jt.restore(w)[0] == steps")
    assert "was paused" in stop_during(kernel, ENDLESS).error
    assert ranks.value("float(w.sum()) == 2 * 28 * steps")


def test_installs_are_repeated_and_files_come_along(kernel, ranks, tmp_path):
    kernel.run(HELPER)
    ranks(f"%pip install -q {write_wheel(tmp_path)}")
    ranks("import tinylib; home = os.path.dirname(helper.__file__)")
    ranks("open(home + '/small', 'w').write('text'); open(home + '/large', 'w').truncate(65_000_000)")
    terminate(kernel.session)
    wait_until(lambda: jt.session(kernel.session).status == "paused")
    found = ranks.value("tinylib.ANSWER, open(home + '/small').read(), os.path.getsize(home + '/large')")
    assert found == (42, "text", 65_000_000)
    ranks("os.unlink(home + '/large')")


@pytest.mark.parametrize(("seconds", "is_scratch"), [(0, False), (1000, True)])
def test_files_that_would_put_the_variables_at_risk_are_left_and_named(tmp_path, seconds, is_scratch):
    placement = Placement(0, "", str(tmp_path), "", "", is_scratch=is_scratch)
    (home := tmp_path / "files").mkdir()
    (home / "small").write_text("text")
    with open(home / "large", "wb") as file:
        file.truncate(65_000_000)
    assert pausing.pack(placement, None, home, [], seconds).left_out == ["large"]
    assert pausing.pack(placement, None, home, [], None).left_out == []


def test_an_idle_session_pauses_says_where_and_resumes_under_other_options():
    def build():
        import numpy as np

        globals()["held"] = jt.shard(np.arange(8.0))

    def total():
        return float(globals()["held"].sum()), os.environ.get("WHERE")

    with jt.session("idle", nodes=2, devices=2, keep_warm="1s") as session:
        session.submit(build).wait()
        wait_until(lambda: session.status == "paused")
        folder = jt.attach("idle").feed.journal.folder
        for text in (repr(session), listing.as_text(listing.rows({}))):
            assert f"wait in {folder}, for its next cell. `jt.session('idle').close()` frees" in text

        for fewer_devices in ({"devices": 1}, {}):
            with pytest.raises(
                jt.JobFailed, match=r"has lost nothing.*new options: .*`held`.* these ranks lack"
            ):
                jt.session("idle").submit(total, **fewer_devices).wait()
        job = jt.session("idle").submit(total, devices=2, keep_warm="1h", env={"WHERE": "there"})
        assert job.result() == (28, "there")
        assert jt.attach("idle").record.idle_timeout == 3600


def test_a_cell_from_before_a_pause_is_pulled(kernel):
    kernel.run("%%jaxtrain --session overnight --keep-warm 1s --detach --out night\ntrained = [1, 2]")
    wait_until(lambda: jt.session("overnight").status == "paused")
    kernel.run("night.pull()")
    assert kernel.value("trained") == [1, 2]
    kernel.run("jt.session('overnight').close()")
    assert "a session that has ended" in kernel.run("night.pull()", fails=True).error


def test_a_pause_that_outlasts_the_grace_period_says_so():
    class Slow:
        def __reduce__(self):
            time.sleep(600 * (os.environ.get("JAX_PROCESS_ID") is not None and hasattr(self, "armed")))
            return Slow, ()

    def arm():
        globals()["slow"] = Slow()
        globals()["slow"].armed = True

    with jt.session("too-slow", nodes=1, grace="1s") as session:
        session.submit(arm).wait()
        terminate(session.name, rank=0)
        wait_until(lambda: session.status == "failed")
        with pytest.raises(jt.SubmitError, match=r"had not saved their variables in time\. Raise --grace"):
            session.submit(held_back)


def test_a_pause_outlasts_an_uneven_error_a_failed_start_another_sigterm_and_the_kernel(kernel, ranks):
    ranks("x = jt.shard(np.arange(8.0))")
    ranks("kept = 7\n1 / (1 - jax.process_index()) and float(x.sum())", fails=True)
    terminate(kernel.session, rank=0)
    here = jt.session(kernel.session)
    wait_until(lambda: here.status == "paused")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXTRAIN_GPU", "99")
        with pytest.raises(jt.SubmitError, match="GPU"):
            here.variables()
    with pytest.raises(jt.SubmitError, match="is paused, and cannot change to --nodes 3"):
        jt.session(kernel.session, nodes=3)
    jt.session(kernel.session, nodes=2)
    wait_until(lambda: all(rank.pid for rank in jt.attach(kernel.session).state().ranks))
    terminate(kernel.session)  # The new ranks have not been sent anything yet.
    wait_until(lambda: jt.attach(kernel.session).state().failures)
    assert here.variables()["x"]["bytes"] == [16, 16]
    assert ranks.value("kept, float(x.sum())") == (7, 28)

    # What it has taken up never comes back in place of newer values that were lost.
    os.kill(jt.attach(kernel.session).state().ranks[0].pid, signal.SIGKILL)
    wait_until(lambda: here.status == "failed")
    assert "its variables are gone" in ranks("kept", fails=True).error


def test_a_damaged_pause_runs_no_cell_on_empty_ranks():
    with jt.session("damaged", nodes=1) as session:
        session.submit(keep, (int,)).wait()
        terminate(session.name, rank=0)
        wait_until(lambda: session.status == "paused")
        (jt.attach(session.name).feed.journal.rank_folder(0) / "paused").write_bytes(b"spoilt")
        with pytest.raises(jt.JobFailed, match=r"could not take up what the paused session.*`restart\(\)`"):
            session.submit(held_back).wait()
        session.restart()
        assert not session.variables()


def test_a_resume_that_is_interrupted_halfway_loses_nothing(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with jt.session("halfway", nodes=1) as session:
        session.submit(keep, (int,)).wait()
        terminate(session.name, rank=0)
        wait_until(lambda: session.status == "paused")
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(pauses.Pause, "store", interrupt)
            session.submit(held_back)
        assert session.submit(held_back).result() == 0


def test_the_options_in_a_record_from_a_cluster_must_be_given_again():
    with jt.session("found", nodes=1, devices=2) as session:
        session.submit(keep, (int,)).wait()
        Found("found").save(jt.attach("found").feed.journal)
        terminate(session.name, rank=0)
        wait_until(lambda: session.status == "paused")
        with pytest.raises(jt.SubmitError, match=r"another machine.*give --devices again"):
            jt.session("found").submit(held_back)
        assert jt.session("found", devices=2).submit(held_back).result() == 0


def keep(value):
    globals()["held"] = value()


def held_back():
    return globals()["held"]


def test_a_session_gives_way_unless_that_would_cost_a_variable():
    def offer():
        ranks = jt.attach(session.name)
        ranks.feed.pipe.send(GiveWay())
        return ranks.feed.journal.rank_folder(0)

    with jt.session("gives-way", keep_warm="12s", nodes=1) as session:
        session.submit(keep, (lambda: (n for n in range(3)),)).wait()
        time.sleep(2.1)
        folder = offer()
        session.submit(keep, (lambda: sum(held_back()),)).wait()
        assert not (folder / "paused").exists()
        wait_until(lambda: offer() and session.status == "paused")
        job = session.submit(held_back)
        assert job.result() == 3
        assert "gave its quota to a job that was waiting" in job.state().warnings[0]
        terminate(session.name, rank=0)
        wait_until(lambda: session.status == "paused")
    with pytest.raises(jt.SubmitError, match="its variables are gone: it was closed"):
        session.variables()
    assert not (folder / "paused").exists()
    assert not (folder.parents[1] / "inherited").exists()


class World:
    now = 0.0

    def __init__(self):
        self.sent = []

    def send(self, rank, order):
        self.sent += [type(order)] * (rank == 0)

    def record(self, rank, record):
        pass

    def monotonic(self):
        return self.now

    time = coordinator_port = monotonic


def started(world):
    leader = SessionLeader(world, Settings("", nodes=2, session=600), lambda due: None)
    for rank in range(2):
        leader.join(messages.Hello("", rank, attempt=1))
        leader.hear(rank, messages.Prepared(attempt=1))
    return leader


@pytest.mark.parametrize("cause", [GiveWay(), messages.Signalled(attempt=1)])
def test_ranks_that_have_had_no_turn_leave_nothing_in_place_of_what_they_were_to_inherit(cause):
    leader = started(world := World())
    world.now = 101
    leader.hear(0, cause)
    assert world.sent[-1] is messages.End
    assert cell_messages.Pack not in world.sent


WHOLE = cell_messages.Packed(50, whole=True)


@pytest.mark.parametrize(
    ("idle", "meanwhile", "second", "orders"),
    [
        (101, None, WHOLE, [cell_messages.Pack, messages.End]),
        (99, None, WHOLE, []),
        (101, None, cell_messages.Packed(51, whole=True), [cell_messages.Pack, cell_messages.Stay]),
        (101, None, cell_messages.Packed(50), [cell_messages.Pack, cell_messages.Stay]),
        (101, None, cell_messages.Packed(), [cell_messages.Pack, cell_messages.Stay]),
        (
            101,
            messages.Signed.of(RunCell("new"), ""),
            WHOLE,
            [cell_messages.Pack, cell_messages.Stay, messages.Signed],
        ),
        (
            101,
            messages.Signalled(attempt=1),
            cell_messages.Packed(51),
            [cell_messages.Pack, messages.Preempt, messages.End],
        ),
    ],
    ids=["pauses", "just used", "too large", "a variable is lost", "no disk", "a cell comes", "evicted"],
)
def test_what_the_leader_makes_of_an_offer(idle, meanwhile, second, orders):
    leader = started(world := World())
    leader.hear(0, messages.Signed.of(RunCell("first"), ""))
    for rank in range(2):
        leader.hear(rank, cell_messages.Returned("first", "done"))
        leader.hear(rank, cell_messages.Rested("first"))
    world.now, world.sent = idle, []
    leader.hear(0, GiveWay(room=100))
    leader.hear(0, WHOLE)
    if meanwhile:
        leader.hear(0, replace(meanwhile, attempt=1))
    leader.hear(1, second)
    leader.hear(0, GiveWay(room=100))  # It is not made to save again and again.
    assert world.sent == orders
