"""`job.profile()`, device memory and the warning about recompiling, each with a planted cause."""

import json
import time
from functools import partial

import jax
import numpy as np
import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.cli import main
from jaxtrain_nb.protocol.errors import JaxtrainError
from jaxtrain_nb.views import snapshot
from jaxtrain_nb.views.dashboard import Dashboard

from ..waiting import wait_for_line, wait_until


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Profiles one job of two ranks, whose trouble is whatever the test asks for."""
    order = tmp_path_factory.mktemp("planted") / "order"
    order.write_text("none")

    def train():
        total = jax.jit(lambda x: x.sum())
        heavy = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, y: jax.numpy.tanh(y @ x), x).sum())
        rows, square = jt.shard(np.ones((4, 4), np.float32)), np.ones((300, 300), np.float32)
        for step in range(10**6):
            cause = order.read_text()
            if cause == "input":
                time.sleep(0.1)
            if cause == "compute" or (cause == "slow rank" and jax.process_index() == 1):
                float(heavy(square))
            if cause == "compiling":
                jax.jit(lambda x: jax.numpy.sort(x) + step)(square[0])  # noqa: B023
            jt.report(step, total=float(total(rows)), **{cause: 1})
            if cause == "own trace":
                with jax.profiler.trace(order.parent / "own"):
                    jt.report(step, tracing=1)
                    time.sleep(600)
            time.sleep(0.05 * (cause == "none"))

    job = jt.submit(train, nodes=2, independent=True)

    def plant(cause):
        order.with_suffix(".new").write_text(cause)
        order.with_suffix(".new").replace(order)
        wait_until(lambda: sum(cause in row for row in job.metrics()) >= (1 if cause == "own trace" else 4))
        return job

    yield plant
    job.delete()


def largest(profile):
    return [max(shares, key=shares.get) for shares in profile.ranks.values()]


@pytest.mark.parametrize("cause", ["input", "compute", "compiling"])
def test_the_planted_cause_takes_most_of_the_time(planted, cause):
    profile = planted(cause).profile(1.5)
    assert largest(profile) == [cause, cause], profile
    assert [sum(shares.values()) for shares in profile.ranks.values()] == pytest.approx([1, 1])


def test_the_rank_that_computes_longer_is_named(planted):
    profile = planted("slow rank").profile(1.5)
    assert largest(profile) == ["waiting", "compute"], profile
    assert profile.verdict.startswith("Rank 1 is the slow one")
    assert profile.verdict in repr(profile)
    assert profile.verdict in profile._repr_html_()
    planes = [
        jax.profiler.ProfileData.from_file(str(f)).planes for f in profile.folder.rglob("rank-0.xplane.pb")
    ]
    assert any(
        "all-reduce" in event.name for each in planes for p in each for li in p.lines for event in li.events
    )


@pytest.mark.parametrize("size", [2, 300], ids=["on the calling thread", "in the background"])
def test_a_wait_that_outlasts_the_profile_is_a_wait(size):
    def train():
        step = jax.jit(lambda x: (x * x).sum())
        rows = jt.shard(np.ones((size, size), np.float32))
        for number in range(10**6):
            if number == 3 and jax.process_index() == 1:
                print("resting")
                time.sleep(600)
            jt.report(number, loss=step(rows))

    job = jt.submit(train, nodes=2)
    try:
        wait_for_line(job, "resting")
        profile = job.profile(1)
        assert largest(profile) == ["waiting", "input"], profile
        assert profile.verdict.startswith("Rank 1 is the slow one: the others spend")
        job.cancel()
        kept = Dashboard(jt.attach(job.name), jt.attach).collect()["profile"]
        assert kept["verdict"] == profile.verdict
        assert kept["ranks"]["0"] == profile.ranks[0]
    finally:
        job.delete()


@pytest.mark.parametrize("paced_by", ["jt.report", "step"])
def test_a_slow_rank_is_named_though_none_waits_for_it(paced_by):
    def train():
        @jax.jit
        def step(x):
            return x + 1

        for number in range(10**6):
            value = step(1.0)
            if paced_by == "jt.report":
                jt.report(value=value)
            if number == 1:
                print("under way")
            time.sleep(0.3 if jax.process_index() == 1 else 0.03)

    job = jt.submit(train, nodes=2, independent=True)
    try:
        wait_for_line(job, "under way", ranks=2)
        verdict = job.profile(1.5).verdict
        assert verdict.startswith(f"Rank 1 is the slow one: it called `{paced_by}`")
    finally:
        job.delete()


def test_the_command_names_the_line_of_slow_input(planted, capsys):
    assert main(["profile", planted("input").name, "--seconds", "1", "--json"]) == 0
    verdict = json.loads(capsys.readouterr().out)["verdict"]
    line = int(verdict.partition("test_speed.py line ")[2].rstrip("."))
    with open(__file__) as file:
        assert file.readlines()[line - 1].strip() == "time.sleep(0.1)"


def test_a_profile_that_cannot_be_had_says_why_and_harms_nothing(planted):
    job = planted("own trace")
    wait_until(lambda: any("tracing" in row for row in job.metrics()))
    with pytest.raises(ValueError, match="above 0"):
        job.profile(0)
    try:
        said = job.profile(0.2).problems[0]  # If only one rank has got that far.
    except JaxtrainError as error:
        said = str(error)
    assert "could not be profiled: Profile has already been started" in said
    assert job.status == "running"
    job.cancel()
    with pytest.raises(JaxtrainError, match="has been cancelled, and only a running job"):
        job.profile()


def test_the_view_shows_the_memory_of_all_of_a_ranks_devices():
    """A CPU device keeps no count, so these answer as a GPU does."""

    def train():
        counts = {"bytes_in_use": 3 * 10**9, "bytes_limit": 8 * 10**9}
        type(jax.local_devices()[0]).memory_stats = lambda device: counts
        time.sleep(600)

    job = jt.submit(train, devices=2)
    try:
        wait_until(lambda: any(rank.usage.device_memory for rank in job.state().ranks))
        assert "device 6.0 GB of 16.0 GB" in snapshot.ranks(job.state())[0]["usage"]
    finally:
        job.delete()


def test_what_compiles_at_every_step_is_named_with_its_cause():
    def train():
        from flax import nnx

        @jax.jit
        def ragged(weights, batch):
            return weights * batch["tokens"].sum()

        @partial(jax.jit, static_argnames="rate")
        def decaying(x, rate):
            return x * rate

        @nnx.jit
        def with_model(model, rows):
            return model(rows)

        @jax.jit
        def bucketed(x):
            return x + 1

        model = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
        for size in range(12):  # As a model is set up.
            bucketed(np.ones(100 + size))
        for step in range(1, 11):
            ragged(1.0, {"mask": np.ones(2), "tokens": np.ones((2, step), np.int32)})
            decaying(1.0, rate=1 / step)
            with_model(model, np.ones((step, 1), np.float32))
            jax.jit(lambda x: x * 2)(1.0)
            bucketed(np.ones(step % 4))
            jt.report(step)

    events = jt.submit(train).wait().events()
    said = {
        event["message"].split("`")[1]: event["message"] for event in events if event["kind"] == "warning"
    }
    assert set(said) == {"ragged", "decaying", "with_model", "<lambda>"}
    assert "the shape of `batch['tokens']` changes (int32[2,6], int32[2,7], int32[2,8])" in said["ragged"]
    assert "the static argument `rate` changes" in said["decaying"]
    assert "the shape of `rows` changes" in said["with_model"]
    assert "Call jax.jit once" in said["<lambda>"]
    assert "test_speed.py line" in said["ragged"]
