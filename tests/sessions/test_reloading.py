"""After an edit to a module, a session's cell runs the new code, or says what stays old."""

import os
import textwrap
import time

import pytest


@pytest.fixture(scope="module", autouse=True)
def _autoreload(kernel):
    kernel.run("%load_ext autoreload\n%autoreload 2")


@pytest.fixture
def files(kernel):
    """Writes the notebook's files. `files.edit` replaces a text in one."""

    def write(texts):
        for name, text in texts.items():
            path = kernel.folder / name
            # Python and autoreload both tell an edit by the file's time, in whole seconds.
            stamp = max(time.time(), path.stat().st_mtime + 2) if path.exists() else time.time()
            path.parent.mkdir(exist_ok=True)
            path.write_text(textwrap.dedent(text))
            os.utime(path, (stamp, stamp))

    def edit(name, old, new):
        text = (kernel.folder / name).read_text()
        assert old in text
        write({name: text.replace(old, new)})

    write.edit = edit
    return write


def test_a_function_that_is_exported_again_or_imported_elsewhere(kernel, ranks, files):
    files(
        {
            "pkg/__init__.py": "from .ops import f",
            "pkg/ops.py": "def f(more=0): return 1 + more",
            "user.py": "from pkg import f as imported\nTABLE = [imported]\ndef g(): return imported()",
        }
    )
    kernel.run("import pkg, user")
    ranks("from pkg.ops import f\nheld = {'f': f}")
    calls = "pkg.f(), user.g(), user.TABLE[0](), f(), held['f']()"
    assert ranks.value(calls) == (1,) * 5
    files.edit("pkg/ops.py", "return 1", "return 2")
    assert "was edited" not in ranks(calls).text
    assert ranks.value(calls) == (2,) * 5
    files.edit("pkg/ops.py", "more=0", "more=1")
    assert ranks.value(calls) == (3,) * 5
    assert ranks.value("pkg.f is pkg.ops.f is f")


def test_a_function_that_the_notebook_imported_by_name(kernel, ranks, files):
    files({"named.py": "def by_name(): return 1"})
    kernel.run("from named import by_name")
    assert ranks.value("by_name()") == 1
    files.edit("named.py", "1", "2")
    assert ranks.value("by_name()") == 2


WRAPPED = """
import functools, jax
SCALE = 1
def logged(f):
    def wrapper(*args): return f(*args)
    return wrapper
@logged
def decorated(x): return x + 100
@jax.jit
def jitted(x): return x + 100
@functools.cache
def cached(x): return x + 100
def plain(x): return SCALE * x + 100
fast = jax.jit(plain)
"""


def test_wrapped_and_compiled_functions(kernel, ranks, files):
    files({"wrapped.py": WRAPPED})
    kernel.run("import wrapped")
    ranks("steps = [wrapped.decorated, wrapped.jitted, wrapped.cached, wrapped.fast]")
    ranks("steps.append(jax.jit(lambda x: wrapped.plain(x)))")
    calls = "wrapped.SCALE, [int(step(1)) for step in steps]"
    assert ranks.value(calls) == (1, [101] * 5)
    files.edit("wrapped.py", "100", "200")
    assert "was edited" not in ranks(calls).text
    assert ranks.value(calls) == (1, [201] * 5)
    files.edit("wrapped.py", "SCALE = 1", "SCALE = 5")
    assert ranks.value(calls) == (5, [201, 201, 201, 205, 205])


CLASSES = """
import dataclasses, jax
from flax import nnx
class Base:
    def run(self): return 100
class Child(Base):
    width = 100
    def run(self): return super().run() + 100
    @property
    def size(self): return 100
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    x: int
    def read(self): return self.x + 100
class Model(nnx.Module):
    def __init__(self): self.w = nnx.Param(jax.numpy.ones(()))
    def __call__(self): return self.w + 100
"""


def test_classes_their_instances_and_their_subclasses(kernel, ranks, files):
    files({"kinds.py": CLASSES, "heirs.py": "from kinds import Child\nclass Heir(Child): pass"})
    kernel.run("import kinds, heirs\nfrom flax import nnx")
    ranks("child, heir, state, model = kinds.Child(), heirs.Heir(), kinds.State(0), kinds.Model()")
    ranks("bound, makers, parts, call = child.run, [kinds.Child], nnx.split(model), nnx.jit(lambda m: m())")
    calls = (
        "child.run(), heir.run(), bound(), makers[0]().run(), child.size, heir.width, makers[0].width, "
        "state.read(), int(call(model)) - 1, int(nnx.merge(*parts)()) - 1"
    )
    assert ranks.value(calls) == (200,) * 4 + (100,) * 6
    for old, new in ((100, 200), (200, 300)):
        files.edit("kinds.py", str(old), str(new))
        assert "was edited" not in ranks("kinds, heirs;").text
        assert ranks.value(calls) == (2 * new,) * 4 + (new,) * 6
    assert ranks.value("isinstance(heir, kinds.Base) and heirs.Child is kinds.Child is type(child)")
    assert ranks.value("state == kinds.State(0) and jax.tree.leaves(state) == [0]")


STUBBORN = """
import enum, functools, jax
RATE, SAME = 0.5, 0.25
class Mode(enum.Enum):
    FAST = 1
class Point:
    __slots__ = ("x",)
def make(n):
    twice = 2 * n
    return lambda: twice
def unused(n):
    return lambda: 2 * n
@functools.partial(jax.jit, static_argnums=())
def step(x): return x
def removed(): pass
"""


def test_what_stays_old_is_named(kernel, ranks, files):
    files({"stubborn.py": STUBBORN, "reader.py": "from stubborn import RATE as rate, SAME"})
    kernel.run("import stubborn, reader")
    ranks("from stubborn import RATE, SAME\nreader.rate, stubborn.unused(1)()")
    ranks("old = [stubborn.Mode.FAST, stubborn.Point(), stubborn.make(1), stubborn.step, stubborn.removed]")
    edits = {"0.5": "0.75", '"x",': '"x", "y"', "2 * n": "3 * n", "=()": "=0", "def removed(): pass": ""}
    for old, new in edits.items():
        files.edit("stubborn.py", old, new)
    said = " ".join(ranks("stubborn.RATE").text.split())
    assert "The module stubborn was edited, but reader still has the earlier value of its `RATE`" in said
    names = ["variable `RATE`", "`Mode`", "`Point`", "`make.<locals>.<lambda>`", "`step`", "`removed`"]
    assert [name for name in names if name not in said] == []
    assert [name for name in ("SAME", "unused") if name in said] == []
    assert not ranks.value("hasattr(stubborn, 'removed')")


def test_a_library_function_is_not_changed_with_the_name_that_held_it(kernel, ranks, files):
    files({"choice.py": "from jax.nn import relu as act", "net.py": "from choice import act"})
    kernel.run("import net")
    ranks("relu = net.act")
    files.edit("choice.py", "relu", "tanh")
    assert ranks.value("net.act is jax.nn.tanh, relu is jax.nn.relu, int(relu(3))") == (True, True, 3)


def test_modules_that_are_edited_together_load_in_order(kernel, ranks, files):
    files({"above.py": "from below import A\nTOTAL = A", "below.py": "A = 1"})
    kernel.run("import above")
    assert ranks.value("above.TOTAL") == 1
    files({"above.py": "from below import A, B\nTOTAL = A + B", "below.py": "A, B = 2, 3"})
    assert "was edited" not in ranks("above.TOTAL").text
    assert ranks.value("above.TOTAL") == 5


def test_an_edit_that_fails_to_load_fails_each_time(kernel, ranks, files):
    files({"broken.py": "def answer(): return 1"})
    kernel.run("import broken")
    ranks("answers = [broken.answer]")
    files({"broken.py": "ZERO = 0\ndef answer(): return 2\n1 / ZERO"})
    for _ in range(2):
        assert "ZeroDivisionError" in ranks("broken.answer()", fails=True).error
    files({"broken.py": "def answer(): return 3"})
    assert ranks.value("broken.answer(), answers[0]()") == (3, 3)
