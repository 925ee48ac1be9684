"""A pull gives the cell's values, keeps newer work, is never lost, and can be taken back."""

import subprocess
import sys

import pytest

from ..kernel import Kernel
from .conftest import ENVIRONMENT, Cells, names

SLOW_TO_ARRIVE = """
kernel_pid = os.getpid()
class Slow:
    def __init__(self):
        self.size = 1
    def __setstate__(self, state):
        if os.getpid() == kernel_pid and os.path.exists("block"):
            os.remove("block")
            print("arriving", flush=True)
            time.sleep(60)
        vars(self).update(state)
"""
BUILD = """
class Model:
    def __init__(self):
        self.params = {"w": jnp.zeros(2)}
class Optimizer:
    def __init__(self, model):
        self.params, self.steps = model.params, 0
    def update(self):
        self.params["w"] += 1
        self.steps += 1
model = Model()
optimizer = Optimizer(model)
"""
PROGRESS = "float(model.params['w'][0]), optimizer.steps, optimizer.params is model.params"
UNEVEN = "1 / 0 if jax.process_index() else float(jax.jit(jnp.sum)(jt.shard(np.ones(2))))"


def test_a_name_that_the_cell_rebound_does_not_write_into_its_old_object(cells):
    cells.plain("buffer, chunks = [], []")
    cells.pull(
        "for i in range(4):\n    buffer.append(i)\n    if i % 2:\n        chunks.append(buffer); buffer = []"
    )
    assert cells.value("(buffer, chunks)") == ([], [[0, 1], [2, 3]])


def test_a_pull_brings_what_earlier_cells_did_to_a_variable_that_the_cell_uses(cells):
    cells.plain("w = np.zeros(2)")
    cells.session("w = w + 1")
    cells.session("w[0] = 5", "--pull")
    assert cells.value("w.tolist()") == [5, 1]


@pytest.mark.parametrize("place", ["job", "session"])
def test_pull_with_names_brings_only_those(cells, place):
    cells.plain("a, b, c, d = [], 0, [], 0")
    getattr(cells, place)("a.append(1); b = 2; c.append(3); d = 4", "--pull a,b")
    assert cells.value("(a, b, c, d)") == ([1], 2, [], 0)
    if place == "session":
        cells.plain("session.pull();")
        assert cells.value("(a, b, c, d)") == ([1], 2, [3], 4)


def test_a_name_after_pull_is_kept_at_any_size(cells):
    cells.job("big, other = np.ones(1 << 23), np.ones(1 << 23)", "--pull big")
    assert cells.value("(float(big.sum()), 'other' in globals())") == (1 << 23, False)


def test_two_jobs_that_set_different_keys_both_count(cells):
    cells.plain("scores = {}")
    cells.job("scores['a'] = 1", "--detach --out first")
    cells.job("scores['b'] = 2", "--detach --out second")
    cells.plain("first.pull(); second.pull();")
    assert cells.value("scores") == {"a": 1, "b": 2}


def test_a_pull_leaves_a_new_object_of_the_same_name_alone(cells):
    cells.plain("model = old = {'w': 0}")
    cells.job("model['w'] += 1", "--detach --out training")
    cells.plain("model = new = {'w': 10}")
    cells.plain("training.pull();")
    assert cells.value("(model is new, new, old)") == (True, {"w": 10}, {"w": 1})


def test_one_element_edited_while_a_job_ran_is_not_overwritten(cells):
    cells.plain("data = np.zeros(1_000_000)")
    cells.job("data[0] = 1", "--detach --out job")
    cells.plain("data[654_321] = 7")
    assert names(cells.plain("job.pull();"), "data")
    assert cells.value("data[[0, 654_321]].tolist()") == [0, 7]
    cells.plain("job.pull('data');")
    assert cells.value("data[[0, 654_321]].tolist()") == [1, 0]


def test_changes_to_different_entries_merge(cells):
    cells.plain("config, seen, args = {'a': 0, 'b': 0}, {0}, SimpleNamespace(a=0, b=0)")
    cells.session("config['a'] = args.a = 1; seen.add(1)")
    cells.plain("config['b'] = args.b = 2; seen.add(2)")
    merged = ({"a": 1, "b": 2}, {0, 1, 2}, {"a": 1, "b": 2})
    assert cells.in_session("config, seen, vars(args)") == merged
    cells.plain("session.pull();")
    assert cells.value("(config, seen, vars(args))") == merged


@pytest.mark.parametrize("place", ["job", "session"])
def test_a_conflict_on_one_key_is_named_and_the_notebook_keeps_its_own(cells, place):
    cells.plain("config = alias = {'lr': 0, 'steps': 0}")
    getattr(cells, place)("config['lr'] = 1; config['steps'] = 5", "--out job")
    cells.plain("config['lr'] = 2")
    pulled = cells.plain(f"{place}.pull();")
    assert names(pulled, "config") or names(pulled, "alias")
    assert cells.value("config") == {"lr": 2, "steps": 5}
    cells.plain(f"{place}.pull('config');")
    assert cells.value("(config, config is alias)") == ({"lr": 1, "steps": 5}, True)


def test_a_conflict_on_one_key_is_named_and_the_ranks_keep_their_own(cells):
    cells.plain("config = {'lr': 0, 'steps': 0}")
    cells.session("config['lr'] = 1")
    cells.plain("config['lr'] = 2; config['steps'] = 5")
    assert names(cells.session("config"), "config")
    assert cells.results() == [{"lr": 1, "steps": 5}] * 2


def test_an_interrupted_pull_can_be_repeated(cells):
    cells.plain(f"{SLOW_TO_ARRIVE}history = []")
    cells.session("history.append(1); slow = Slow(); total = 3")
    (cells.kernel.folder / "block").touch()
    request = cells.kernel.start("session.pull()")
    cells.kernel.finish(request, until_text="arriving")
    cells.kernel.manager.interrupt_kernel()
    assert cells.kernel.finish(request).error_name == "KeyboardInterrupt"
    cells.plain("session.pull();")
    assert cells.value("(history, slow.size, total)") == ([1], 1, 3)


def test_another_process_that_pulls_first_takes_nothing_away(cells):
    cells.plain("losses = []")
    cells.session("losses.append(1); best = 3")
    program = f"import jaxtrain_nb as jt; jt.session({cells.name!r}).pull(); assert best == 3"
    subprocess.run([sys.executable, "-c", program], cwd=cells.kernel.folder, check=True)
    cells.plain("session.pull();")
    assert cells.value("(losses, best)") == ([1], 3)


def test_an_assignment_over_a_value_that_was_pulled_draws_no_warning(cells):
    cells.plain("weights = [0]")
    cells.session("weights = [1]", "--pull")
    cells.plain("weights = [2]")
    assert not names(cells.session("weights"), "weights")
    assert cells.results() == [[2], [2]]


@pytest.mark.parametrize("new_workers", [False, True], ids=["the same workers", "new workers"])
def test_restart_and_run_all_does_not_cost_a_trained_model(cells, tmp_path, new_workers):
    cells.plain("session.restart()")
    cells.plain(BUILD)
    cells.session("for _ in range(3): optimizer.update()\nmodel.epoch = 1")
    if new_workers:
        cells.session(UNEVEN, fails=True)
    with Kernel(tmp_path, **ENVIRONMENT) as kernel:
        restarted = Cells(kernel, cells.name)
        restarted.plain(BUILD)
        replacing = restarted.session(PROGRESS)
        assert restarted.results() == [(0, 0, True)] * 2
        assert names(replacing, "model")
        assert names(replacing, "optimizer")
        if new_workers:
            restarted.session(UNEVEN, fails=True)
        restarted.plain("session.revert('model'); session.revert('optimizer')")
        assert restarted.in_session(f"optimizer.update()\n{PROGRESS}") == (4, 4, True)
        restarted.plain("session.pull();")
        assert restarted.value(f"({PROGRESS})") == (4, 4, True)
