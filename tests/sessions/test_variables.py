"""The notebook comes along, and the newest assignment wins."""

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.history import record

from ..kernel import Kernel


def sent(kernel):
    return kernel.value("[item['name'] for item in _job.record.inventory if item['kind'] != 'import']")


def test_the_ranks_value_stays_until_the_notebook_assigns_again(kernel, ranks):
    kernel.run("n, unread = 1, 'old'")
    ranks("n += 10; unread = 'theirs'")
    kernel.run("other = n + 1")
    assert ranks.value("n, unread") == (11, "theirs")
    kernel.run("if False:\n    n = 1")
    kernel.run("1 / 0\nn = 1", fails=True)
    assert ranks.value("n") == 11
    kernel.run("n = 1")
    assert ranks.value("n, unread") == (1, "theirs")


def test_a_function_on_the_ranks_sees_what_the_notebook_defines_later(kernel, ranks):
    kernel.run("rate = 2")
    ranks("def scaled(v):\n    return helper(v) * rate")
    kernel.run("def helper(v):\n    return v + 1")
    assert ranks.value("scaled(1)") == 4
    kernel.run("rate = 5\ndef helper(v):\n    return v + 2")
    assert ranks.value("scaled(1)") == 15


def test_only_what_changed_is_sent_again_and_compiled_functions_stay(kernel, ranks):
    kernel.run("data, settings = np.zeros(100_000), {'rate': 1}")
    ranks("traces = []\nf = jax.jit(lambda v: traces.append(1) or v.sum())\nf(data) + settings['rate']")
    assert sorted(sent(kernel)) == ["data", "settings"]
    kernel.run("print(data.sum())")
    assert (ranks.value("float(f(data)) + settings['rate'], len(traces)"), sent(kernel)) == ((1, 1), [])
    kernel.run("data[77_777] = 5")
    assert (ranks.value("float(f(data)) + settings['rate']"), sent(kernel)) == (6, ["data"])
    kernel.run("settings['rate'] = 2; pair = [data, 0]")
    assert ranks.value("float(f(data)) + settings['rate'], pair[0] is data") == (7, True)
    assert kernel.value("sum(item['size_bytes'] for item in _job.record.inventory)") < 1000


def test_changes_in_place_on_both_sides_merge_or_else_are_named(kernel, ranks):
    kernel.run("state = alias = {'w': [0]}")
    ranks("state['w'].append(1)")
    kernel.run("state['note'] = 'looked at'")
    assert "Warning" not in ranks("len(state)").text
    assert ranks.value("state") == {"w": [0, 1], "note": "looked at"}
    kernel.run("state['w'].append(5)")
    assert "The notebook has changed `state` in place, but the ranks" in ranks("len(state)").text
    assert ranks.value("state['w']") == [0, 1]
    assert kernel.value("(handle.pull('state'), alias['w'], alias is state)") == (["state"], [0, 1], True)
    kernel.run("state['w'].append(2)")
    assert ranks.value("state['w']") == [0, 1, 2]


def test_a_cell_that_waited_does_not_bring_an_older_value(kernel, ranks):
    kernel.run("late = 'notebook'")
    ranks("time.sleep(0.5); late = 'ranks'", "--detach")
    assert ranks.value("late") == "ranks"


def test_a_class_stays_one_class(kernel, ranks):
    kernel.run("class Config:\n    steps = 1\nfirst = Config()")
    ranks("first.steps")
    kernel.run("second = Config(); Config.steps = 2")
    assert ranks.value("type(second) is type(first) is Config, first.steps") == (True, 2)


def test_an_edited_module_and_a_new_seed_arrive(kernel, ranks):
    module = kernel.folder / "sizes.py"
    module.write_text("WIDTH = 1\n")
    kernel.run("np.random.seed(0)")
    first = ranks.value("import sizes\nsizes.WIDTH, np.random.rand()")
    module.write_text("WIDTH = 2\n")
    kernel.run("pass")
    second = ranks.value("import sizes\nsizes.WIDTH, np.random.rand()")
    assert (first[0], second[0], first[1] != second[1]) == (1, 2, True)
    kernel.run("np.random.seed(0)")
    assert ranks.value("np.random.rand()") == first[1]


def test_pull_brings_what_the_cell_changed_and_not_what_it_read(kernel, ranks):
    kernel.run("log, table = [], np.ones(50_000)")
    cell = ranks("log.append(table.sum()); made = jt.shard(np.arange(4))", "--pull")
    assert "Updated in the notebook: log, made\n" in cell.text
    assert kernel.value("(float(log[0]), made.tolist())") == (50_000, [0, 1, 2, 3])
    ranks("stream = iter(int, 1); lock = __import__('threading').Lock()")
    assert "`lock` (_thread.lock) cannot travel" in kernel.run("handle.pull('lock')", fails=True).error
    assert "`nothing`" in kernel.run("handle.pull('nothing')", fails=True).error


def test_a_last_def_is_called_only_if_it_can_be(kernel, ranks):
    assert ranks.value("def main(n=3):\n    return n") == 3
    assert ranks.value("def later(n):\n    return n") is None
    assert "cannot be had as a result" in ranks("__import__('threading').Lock()").text


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("--nodes 3", "--nodes 3 (it has 2)"),
        ("--env A=b", "--env A=*** (it has none)"),
        ("--devices 2", "--devices"),
    ],
)
def test_options_that_conflict_are_refused_by_name(ranks, options, says):
    assert says in ranks("1", options, fails=True).error
    ranks("1", "--nodes 2 --timeout 1m")


def test_a_session_outlives_its_kernel_and_two_notebooks_take_turns(kernel, ranks):
    kernel.run("turn = 'before'")
    with Kernel(kernel.folder, JAXTRAIN_VIEW="text") as other:
        other.run("%load_ext jaxtrain_nb\nimport time")
        line = f"%%jaxtrain --session {kernel.session}"
        other.run(f"{line} --detach\norder = ['in']; turn = 'other'; time.sleep(1); order.append('out')")
    assert ranks.value("order + [turn]") == ["in", "out", "other"]


def test_restart_forgets_and_a_closed_session_says_so(kernel, ranks):
    ranks("kept = os.getpid()")
    ranks("time.sleep(600)", "--detach --out hung")
    kernel.run("handle.restart()")
    assert kernel.value("(str(hung.status), dict(handle.variables()))") == ("cancelled", {})
    assert ranks.value("n") == 1
    kernel.run("handle.close()")
    assert "has ended, and its variables are gone: it was closed" in ranks("1", fails=True).error
    with Kernel(kernel.folder, JAXTRAIN_VIEW="text") as fresh:
        fresh.run("%load_ext jaxtrain_nb")
        cell = fresh.run(f"%%jaxtrain --session {kernel.session}\n1")
        assert "These are new, empty ranks" in cell.text
    kernel.run("handle.close(); handle.restart()")
    assert jt.attach(kernel.value("hung.name")).status == "cancelled"


def test_a_session_of_another_release_takes_no_cell_and_can_be_closed(monkeypatch):
    with jt.session("elder", nodes=1) as session:
        session.submit(int).wait()
        monkeypatch.setattr(record, "PIPE_VERSION", record.PIPE_VERSION + 1)
        with pytest.raises(jt.SubmitError, match="started by another version"):
            session.submit(int)
    assert jt.attach("elder").status.finished


def test_a_jobs_name_is_not_taken_for_a_session():
    job = jt.submit(int, name="only-a-job").wait()
    with pytest.raises(jt.SubmitError, match="only-a-job is the name of a job"):
        jt.submit(int, session="only-a-job")
    job.delete()
