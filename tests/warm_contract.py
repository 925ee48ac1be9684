"""What `--keep-warm` must do on every backend that has it. The tests share one set of nodes, in order."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.client import listing

from .contract import CHANGES, one_rank_is_killed, one_rank_raises, one_rank_sleeps, sum_of_ranks
from .waiting import wait_for_line, wait_until

TABLE = np.random.default_rng(0).random(1_000_000)


def visit(table, mark):
    """What the nodes have kept from earlier jobs."""
    import builtins

    import jax

    seen = getattr(builtins, "MARK", None), os.environ.get("MARK"), os.path.exists("mark")
    total = sum_of_ranks()
    builtins.MARK = os.environ["MARK"] = mark
    Path("mark").touch()
    before = float(table.sum())
    table[:] = 0
    print("visit", mark)
    return {"seen": seen, "table": before, "sum": total, "large": np.full(100_000, jax.process_index())}


def inodes_of_large_pieces():
    """The nodes' folder is two above the job's working folder."""
    pieces = Path("../..").glob("**/blobs/" + "[0-9a-f]" * 64)
    return {piece.stat().st_ino for piece in pieces if piece.stat().st_size >= 8_000_000}


def warm_rows(options):
    return {row["name"]: row for row in listing.rows(options) if row["kind"] == "warm nodes"}


class WarmContract:
    """It uses the fixtures of `BackendContract`."""

    @pytest.fixture(scope="class")
    @staticmethod
    def warm(options):
        """`jt.submit` with --keep-warm. `warm.first` is the job that started the nodes."""
        jobs = []

        def warm(fn, *args, **more):
            jobs.append(jt.submit(fn, args, **{"nodes": 2, "keep_warm": "10m", **options, **more}))
            return jobs[-1]

        warm.first = warm(visit, TABLE, "first").wait()
        yield warm
        for job in jobs:
            if job.feed.allocation and job.feed.allocation.journal.exists():
                jt.attach(job.record.warm_nodes).delete()
            job.delete()

    def test_the_next_job_runs_afresh_on_the_same_nodes_and_its_array_is_not_sent_again(self, warm, options):
        pieces = warm(inodes_of_large_pieces).result()
        second = warm(visit, TABLE, "second")
        for rank in (0, 1):
            result = second.result(rank)
            assert list(result.pop("large")) == [rank] * 100_000
            assert result == {"seen": (None, None, False), "table": TABLE.sum(), "sum": 3}
            assert [line for line in second.logs(rank) if line.startswith("visit")] == ["visit second"]
        assert pieces
        assert warm(inodes_of_large_pieces).result() == pieces
        changed = warm(visit, TABLE + 1, "third")
        assert changed.result(1)["table"] == (TABLE + 1).sum()
        assert changed.record.warm_nodes == warm.first.record.warm_nodes
        row = warm_rows(options)[changed.record.warm_nodes]
        assert (row["status"], row["nodes"], row["note"][:7]) == ("idle", 2, "ends in")
        assert changed.record.warm_nodes not in [job.name for job in jt.jobs(**options)]

    def test_warm_nodes_outlive_a_cancel_an_error_a_kill_and_a_timeout(self, warm, options):
        nodes, busy = warm.first.record.warm_nodes, warm(one_rank_sleeps)
        wait_for_line(busy, "going to wait", ranks=2)
        assert (busy.status, warm_rows(options)[nodes]["status"]) == ("running", "busy")
        assert "time.sleep(600)" in busy.stacks()[1]
        other = warm(time.sleep, 600)
        assert other.record.warm_nodes != nodes, "busy nodes are not shared"
        jt.attach(other.record.warm_nodes).cancel()
        wait_until(lambda: other.status == "cancelled")
        busy.cancel()
        assert busy.status == "cancelled"
        for fn, more, words in (
            (one_rank_raises, {}, "Rank 1 raised ValueError: rank one is unhappy"),
            (one_rank_is_killed, {}, "Rank 1 was killed by SIGKILL"),
            (one_rank_sleeps, {"timeout": "1s"}, "ran past the --timeout of 1 s"),
        ):
            with pytest.raises(jt.JobFailed) as failed:
                warm(fn, **more).wait()
            assert words in str(failed.value).splitlines()[0]
        last = warm(sum_of_ranks)
        assert (last.result(1), last.record.warm_nodes) == (3, nodes)

    def test_a_cell_on_warm_nodes_is_pulled_with_its_files(self, warm, notebook):
        notebook.run("state['totals'], state['w'] = [], None")
        notebook.run(f"%%jaxtrain --keep-warm 10m --pull{CHANGES}np.save('warm.npy', 5)")
        assert notebook.value("_job.record.warm_nodes") == warm.first.record.warm_nodes
        notebook.run("assert same['totals'] == [66] and len(same['w']) == 1_200_000")
        assert np.load(notebook.folder / "warm.npy") == 5
        notebook.run("_job.delete()")

    def test_a_warm_job_is_found_from_an_empty_home_but_its_nodes_are_not(self, warm, options, empty_home):
        found = jt.attach(warm.first.name, **options).wait()
        assert [line for line in found.logs(1) if line.startswith("visit")] == ["visit first"]
        assert not warm_rows(options)

    def test_idle_warm_nodes_end_by_themselves_and_go_with_their_last_job(
        self, warm, options, holds_compute, leftovers
    ):
        last = warm(sum_of_ranks, keep_warm="1s")
        nodes = jt.attach(last.record.warm_nodes)
        assert last.result() == 3
        with pytest.raises(jt.JobCancelled, match="idle for 1 s"):
            nodes.wait()
        wait_until(lambda: not holds_compute(nodes))
        assert nodes.name not in warm_rows(options)
        assert warm.first.result(1)["large"][0] == 1
        for job in jt.jobs():
            if job.record.warm_nodes == nodes.id:
                job.delete()
        wait_until(lambda: not leftovers(nodes))
