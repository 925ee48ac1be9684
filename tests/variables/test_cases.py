"""Small notebooks whose cells on the ranks must see what plain Python would: values, sharing, settings."""

import pytest

from .conftest import names

STUCK = """
x = jt.shard(np.arange(8.0))
# Enough work that JAX runs it behind Python's back.
slow = jax.jit(lambda v: v.sum() + 0 * jnp.sin(jnp.ones((200, 200)) * v.sum() @ jnp.eye(200)).sum())
add = jax.jit(lambda own, total: own + 0 * total)
holder = SimpleNamespace(own=jnp.full(2, 100.0 + jax.process_index()))
float(add(holder.own, slow(x).addressable_data(0))[0])
"""
FAIL_BEHIND_A_COLLECTIVE = """
def step():
    if jax.process_index() == 1:
        raise ValueError("planted")
    holder.own = add(holder.own, slow(x).addressable_data(0))
    return float(holder.own[0])
step()
"""


def test_a_number_that_gets_the_old_ones_address_is_sent(cells):
    cells.plain("lr = float('0.1')")
    assert cells.in_session("lr") == 0.1
    cells.plain("for _ in range(2): lr = lr / 2")
    assert cells.in_session("lr") == 0.025


@pytest.mark.parametrize(
    ("call", "expected"),
    [("reset(True)", 0), ("reset(False)", 5), ("Trainer().restart()", 0), ("%time reset(True)", 0)],
)
def test_a_function_may_set_a_global_to_the_object_that_it_had(cells, call, expected):
    cells.plain("step = 0\ndef reset(really):\n    global step\n    if really: step = 0")
    cells.plain("class Trainer:\n    def restart(self): reset(True)")
    cells.session("step += 5")
    cells.plain(call)
    assert cells.value("__import__('sys').gettrace()") is None
    assert cells.in_session("step") == expected


def test_a_class_attribute_is_seen_through_an_instance(cells):
    cells.plain("class Cfg: lr = 1\ncfg = Cfg()")
    assert cells.in_session("cfg.lr") == 1
    cells.plain("Cfg.lr = 2")
    assert cells.in_session("cfg.lr") == 2


def test_a_class_of_the_ranks_is_not_taken_for_a_named_tuple_of_its_name(cells):
    cells.plain("import collections\nPair = collections.namedtuple('Pair', 'x y')")
    cells.session("class Pair(dict):\n    def __init__(self): self['x'] = 1\npair = Pair()", "--pull")
    assert cells.value("(isinstance(pair, Pair), issubclass(Pair, dict), pair['x'])") == (True, True, 1)


@pytest.mark.parametrize("place", ["job", "session"])
def test_a_module_that_the_cell_never_imports_need_not_load_on_the_ranks(cells, place):
    name = f"toolkit_{place}"
    files = {
        "__init__.py": "",
        "maths.py": "def double(x): return 2 * x\ndef draw(): from . import plots",
        "plots.py": "import only_in_the_notebook",
        "script.py": "import sys\nassert 'only_in_the_notebook' in sys.modules",
    }
    cells.plain(f"import pathlib, sys\nos.mkdir({name!r})\nsys.modules['only_in_the_notebook'] = os")
    cells.plain(f"for _file, _text in {files!r}.items(): pathlib.Path({name!r}, _file).write_text(_text)")
    cells.plain(f"import {name}.plots, {name}.script\nfrom {name}.maths import double\ndel {name}")
    assert getattr(cells, f"in_{place}")("double(2)") == 4


def test_an_object_that_a_jobs_pull_had_to_replace_reaches_the_session(cells):
    cells.plain("numbered = enumerate('abc')")
    cells.session("holder = [numbered]", "--pull")
    cells.pull("next(numbered)")
    assert cells.in_session("holder[0] is numbered, next(numbered)") == (True, (1, "b"))


def test_a_class_that_the_cell_defines_again_is_a_new_one(cells):
    source = "class Box:\n    def size(self): return 1\n"
    cells.plain(f"{source}old = Box()")
    cells.pull(f"{source}new = Box()")
    assert cells.value("(isinstance(old, Box), isinstance(new, Box))") == (False, True)


def test_an_import_that_a_value_needs_draws_no_number_on_the_ranks(cells):
    cells.plain("open('drawing.py', 'w').write('import random\\nrandom.random()\\ndef one(): return 1')")
    cells.plain("import random\nfrom drawing import one\nrandom.seed(3)")
    assert cells.in_session("one() * random.random()") == cells.value("random.Random(3).random()")


def test_a_view_that_went_alone_rejoins_its_base_after_a_pull(cells):
    cells.plain("whole = np.zeros(300_000); part = whole[2:6]")
    cells.session("turned = part[::-1]; turned += 6", "--pull")
    assert cells.in_session("turned += 1; float(whole.sum())") == 28


def test_a_counter_may_hold_itself(cells):
    cells.plain("import collections\ncounts = collections.Counter(a=1)")
    cells.pull("counts['self'] = counts")
    assert cells.in_job("counts['self'] is counts, counts['a']") == (True, 1)


def test_an_object_that_arrives_under_a_second_name_stays_one(cells):
    cells.plain("model = {'w': 0}; trainer = SimpleNamespace(model=model)")
    cells.session("trainer.model['w'] = 1")
    assert cells.in_session("model['w']") == 1


def test_a_view_shares_its_bases_memory_in_a_job(cells):
    cells.plain("flat = np.zeros(4); w = flat[:3]")
    assert cells.in_job("flat += 1; float(w.sum())") == 3


def test_the_clock_does_not_decide_which_assignment_is_later(cells):
    cells.plain("rate = 1")
    cells.session("rate = rate + 1")
    cells.plain("_time = time.time; time.time = lambda: _time() - 120")
    try:
        cells.plain("rate = 3")
        assert cells.in_session("rate") == 3
    finally:
        cells.plain("time.time = _time")


def test_the_word_seed_does_not_rewind_a_generator(cells):
    cells.plain("np.random.seed(0)")
    first = cells.in_session("np.random.rand()")
    cells.plain("width = 3  # try another seed later")
    second = cells.in_session("np.random.rand()")
    assert [first, second] == cells.value("np.random.RandomState(0).rand(2).tolist()")


def test_a_cancelled_cell_does_not_swallow_a_setting(cells):
    cells.session("while not os.path.exists('go'): time.sleep(0.02)", "--detach --out running")
    cells.plain("jax.config.update('jax_enable_x64', True)")
    try:
        cells.session("jnp.ones(1)", "--detach --out queued")
        cells.plain("queued.cancel(); open('go', 'w').close(); running.wait();")
        assert cells.value("str(queued.status)") == "cancelled"
        assert cells.in_session("str(jnp.ones(1).dtype)") == "float64"
    finally:
        cells.plain("open('go', 'w').close(); jax.config.update('jax_enable_x64', False)")


@pytest.mark.parametrize("place", ["job", "session"])
def test_an_object_imported_by_name_is_the_modules_own(cells, place):
    module = f"settings_of_{place}"
    source = "OPTIONS = {'lr': 1}\ndef rate():\n    return OPTIONS['lr']\n"
    (cells.kernel.folder / f"{module}.py").write_text(source)
    cells.plain(f"import {module} as settings\nfrom {module} import OPTIONS, rate")
    on_ranks = cells.in_job if place == "job" else cells.in_session
    assert on_ranks("OPTIONS['lr'] = 2\nrate(), OPTIONS is settings.OPTIONS") == (2, True)
    cells.plain("_job.pull();")
    assert cells.value("(rate(), OPTIONS is settings.OPTIONS)") == (2, True)


def test_an_old_device_array_is_not_kept_alive(cells):
    cells.plain("params = {'w': jnp.ones(1000)}\nstep = jax.jit(lambda p: {'w': p['w'] + 1})")
    # The references lie in a library's module, where they are no variable of the session.
    watch = "vars(weakref).setdefault('watched', []).append(weakref.ref(params['w']))"
    cells.session(f"{watch}\nparams = step(params)")
    cells.session(f"{watch}\nparams = step(params)", "--pull")
    cells.session(f"{watch}\nparams['w'] = step(params)['w']")
    waiting = """
import gc
for _ in range(30):
    if any(each() is not None for each in weakref.watched):
        gc.collect()
        time.sleep(0.05)
[each() is None for each in vars(weakref).pop('watched')]
"""
    assert cells.in_session(waiting) == [True, True, True]


def test_ranks_that_differ_after_an_error_are_named(cells):
    cells.plain("counts = [0]")
    loop = """
for i in range(10):
    if i == 3 and jax.process_index() == 1:
        time.sleep(0.3)  # Rank 0 runs ahead.
        raise ValueError("planted")
    counts[0] += 1
"""
    failed = cells.session(loop, fails=True)
    after = cells.session("counts")
    first, second = cells.results()
    assert first == second or names(failed, "counts") or names(after, "counts")


def test_a_rank_never_gets_another_ranks_own_array(cells):
    cells.session(STUCK)
    failed = cells.session(FAIL_BEHIND_A_COLLECTIVE, fails=True)
    cells.session("try:\n    own = float(holder.own[0])\nexcept Exception:\n    own = None\nown")
    first, second = cells.results()
    assert first == 100 or (first is None and names(failed, "holder"))
    assert second in (101, None)
