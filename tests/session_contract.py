"""What sessions and the debugger must do on every backend. The tests share one session, in order."""

import os

import pytest

import jaxtrain_nb as jt

from .waiting import wait_until

START = """
x = jt.shard(np.arange(8.0))
total = jax.jit(lambda v: v.sum())
scale *= 2
print("rank", jax.process_index(), "has", big.sum())
jt.report(1, loss=total(x))
np.save(f"from-session-{jax.process_index()}.npy", 1)
big[:100_000] + scale
"""
UNEVEN = """
def step(number):
    if number == 3 and jax.process_index() == 1:
        raise ValueError("out of luck")
    return float(total(x))
sums = []
for number in range(10):
    sums.append(step(number))
"""
ENDLESS = """
w, steps = jt.shard(np.zeros(2)), 0
update = jax.jit(lambda w, x: w + x.sum(), donate_argnums=0)
while True:
    w = update(w, x)
    steps += 1
    if steps == 5:
        print("five steps", float(w.sum()))
"""
# Its result stays on the nodes, as if the notebook were off.
UNWATCHED = """
from unittest import mock
def last_work():
    globals()["y"] = jt.shard(np.arange(8.0))
    return np.ones(100_000)
with mock.patch("jaxtrain_nb.backends.sessions.cell_pipe.CellPipe._fetch_unasked"):
    unwatched = handle.submit(last_work).wait()
"""


class SessionContract:
    """It uses the `notebook` of `BackendContract`."""

    @pytest.fixture(scope="class")
    @staticmethod
    def session(notebook):
        """A function that runs a cell in the session, whose first cell is `first`."""
        notebook.session = name = f"stay-{os.urandom(3).hex()}"
        notebook.run(f"scale, big = 3, np.ones(400_000); handle = jt.session({name!r})")

        def run(cell, options="", **how):
            return notebook.run(f"%%jaxtrain --session {name} {options}\n{cell}", **how)

        run(START, "--out first")
        yield run
        jt.attach(name).delete()
        notebook.run("first.delete()")

    def test_a_sessions_cells_are_jobs_that_share_variables(self, session, notebook):
        assert notebook.value("(first.result(1).shape, float(first.result()[0]))") == ((100_000,), 7)
        assert notebook.value("[row['loss'] for row in first.metrics()]") == [28, 28]
        assert "rank 1 has 400000.0" in notebook.value("list(first.logs(1))")
        session("float(total(x)) * scale")
        assert notebook.value("(_job.result(), _job.metrics(), list(_job.logs()))") == (168, [], [])
        notebook.run("scale = 3")
        session("scale + big[0]")
        assert notebook.value("float(_job.result())") == 4
        assert notebook.value("[item['name'] for item in _job.record.inventory]") == ["scale"]
        about = notebook.value("handle.variables()['x']")
        assert (about["shape"], about["bytes"], "data" in about["sharding"]) == ((8,), [16, 16], True)
        assert notebook.value("(handle.pull('x'), x.tolist())") == (["x"], list(range(8)))
        notebook.run("first.pull(); assert np.load('from-session-1.npy') == 1")
        assert notebook.session in notebook.run("%jaxtrain jobs").text

    def test_an_error_in_a_collective_is_debugged_and_costs_no_variable(self, session, notebook):
        assert "Rank 1 raised ValueError: out of luck" in session(UNEVEN, fails=True).error
        cell = notebook.run("%jaxtrain debug", typing=["p number * 111", "p x", "q"])
        assert cell.prompts == ["(rank 1) "] * 3
        assert 'raise ValueError("out of luck")' in cell.text
        assert "333" in cell.text
        session("sums, number, float(total(2 * x)), step(0)")
        assert notebook.value("_job.result(0) == _job.result(1) and _job.result()") == ([28] * 3, 3, 56, 28)

    def test_an_interrupt_keeps_a_loops_progress(self, session, notebook):
        request = notebook.start(f"%%jaxtrain --session {notebook.session}{ENDLESS}")
        notebook.finish(request, until_text="five steps")
        notebook.manager.interrupt_kernel()
        assert notebook.finish(request).error_name == "KeyboardInterrupt"
        session("steps, float(w.sum())")
        (steps, weight), other = notebook.value("(_job.result(0), _job.result(1))")
        assert (steps, weight) == other
        assert steps >= 5
        assert weight == 2 * 28 * steps

    def test_sigterm_pauses_the_session(self, session, notebook):
        cell = "if jax.process_index() == 1:\n    os.kill(os.getpid(), 15)\nwhile True:\n    float(total(x))"
        assert "was paused before this cell had ended" in session(cell, fails=True).error
        session("float(total(x)), scale, float(big.sum())")
        assert notebook.value("(_job.result(0), _job.result(1))") == ((28, 3, 400_000),) * 2

    def test_a_breakpoint_prompts_under_the_cell(self, notebook):
        cell = notebook.run(
            "%%jaxtrain\nmine = 100 + jax.process_index()\nbreakpoint()\nmine",
            typing=["mine += 10", "p mine * 2", "c"],
        )
        rank = int(cell.prompts[0].strip("(rank) "))
        assert str(220 + 2 * rank) in cell.text
        assert notebook.value(f"(_job.result({rank}), _job.result({1 - rank}))") == (110 + rank, 101 - rank)
        notebook.run("_job.delete()")

    def test_a_lost_rank_ends_the_session(self, session, notebook, holds_compute):
        ranks = jt.attach(notebook.session)
        assert holds_compute(ranks)
        cell = session(
            "if jax.process_index() == 1:\n    os.kill(os.getpid(), 9)\nfloat(total(x))", fails=True
        )
        for error in cell.error, session("1", fails=True).error:
            assert f"Session {notebook.session} has ended" in error
            assert "Rank 1 was killed by SIGKILL" in error
        wait_until(lambda: not holds_compute(ranks))

    def test_an_idle_session_frees_its_nodes_and_loses_nothing(self, session, notebook, holds_compute):
        notebook.run("jt.session(handle.name, keep_warm='1s');")
        ranks = jt.attach(notebook.session)
        notebook.run(UNWATCHED)
        with pytest.raises(jt.JobCancelled, match="it was idle for 1 s"):
            ranks.wait()
        wait_until(lambda: not holds_compute(ranks))
        assert "it was idle for 1 s" in session("float(y.sum())", "--keep-warm 10m").text
        assert notebook.value("(_job.result(), float(unwatched.result(1).sum()))") == (28, 100_000)
        assert notebook.value("float(first.result()[0])") == 7
        notebook.run("handle.close()")
