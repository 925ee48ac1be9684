"""Random notebooks give plain Python's answer. `make test-differential` runs many more of them."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from . import comparing
from .drivers import KernelDriver, PlainDriver, difference
from .notebooks import Place, execute, generate, own_generators

# Importing Flax and pandas costs each job a second, so only the sessions' notebooks have them here.
LIBRARIES_OF_JOBS = ("numpy", "jax")


@pytest.fixture(scope="module", params=[1, 2], ids=["one rank", "two ranks"])
def driver(request, kernel):
    with KernelDriver(kernel, nodes=request.param) as running:
        yield running


def check(driver, notebook):
    found = difference(driver, notebook)
    assert found is None, f"{notebook}\n\n{found}"


@pytest.mark.parametrize("number", range(12))
def test_a_session_gives_plain_pythons_answer(driver, number):
    check(driver, generate(100 * driver.nodes + number, "session"))


@pytest.mark.parametrize("number", range(2))
def test_jobs_with_pull_give_plain_pythons_answer(driver, number):
    check(driver, generate(100 * driver.nodes + 20 + number, "pull", LIBRARIES_OF_JOBS))


@pytest.mark.parametrize("number", range(2))
def test_jobs_and_a_session_together_give_plain_pythons_answer(driver, number):
    check(driver, generate(100 * driver.nodes + 40 + number, "both", LIBRARIES_OF_JOBS))


def test_a_seed_gives_one_notebook_and_plain_python_never_differs_from_itself():
    state = random.getstate()
    for seed in range(40):
        assert generate(seed) == generate(seed)
        check(PlainDriver(), generate(seed))
    assert random.getstate() == state


def test_a_kernel_that_runs_every_cell_itself_never_differs(kernel):
    class InKernel(KernelDriver):
        def run(self, source, place):
            return super().run(source, Place.PLAIN)

        def pull(self):
            return None

        def describe_ranks(self, notebook, defined):
            return []

    with InKernel(kernel, nodes=1) as driver:
        for seed in range(8):
            check(driver, generate(seed))


def test_a_driver_that_loses_the_sessions_cells_is_caught():
    class Forgetful(PlainDriver):
        def run(self, source, place):
            return None if place.in_session else super().run(source, place)

    assert all(difference(Forgetful(), generate(seed, "session", libraries=())) for seed in range(10))


PRELUDE = """
import copy, functools, random, types
import numpy as np, pandas as pd, jax.numpy as jnp
random.seed(0); np.random.seed(0)
class C:
    size = 1
def counter():
    count = 0
    return lambda: count
"""


@pytest.mark.parametrize(
    ("source", "change", "reported"),
    [
        ("a = []; b = [a]", "b[0] = []", "b[0] should be the same object as a"),
        ("a = []; b = []", "b = a", "b should be list of 0"),
        ("a = b = ([],)", "b = (a[0],)", "b should be the same object as a"),
        ("a = {'p': 1, 'q': 2}", "a['p'] = a.pop('p')", "expected a['p']"),
        ("a = object(); b = {a: 1}", "a = object()", "b<key 0>"),
        ("a = 1", "a = 1.0", "a should be 1"),
        ("a = 1", "del a", "but is undefined"),
        ("a = C()", "C.size = 2", "a.__class__.size"),
        ("a = C(); b = vars(a)", "b = {}", "b should be the same object as a.__dict__"),
        ("a = counter()", "a.__closure__[0].cell_contents = 1", "a<cell count>"),
        ("a = lambda seen=[]: seen", "a().append(1)", "a<default 0>"),
        ("a = lambda: b", "a = types.FunctionType(a.__code__, {})", "another namespace"),
        ("a = []; b = functools.partial(a.append, 1)", "a = []", "b.func.__self__"),
        ("a = iter([1, 2])", "next(a)", "a<state 1>"),
        ("a = np.zeros(4); b = a[::2]", "b = b.copy()", "the memory of a"),
        ("a = np.zeros(300_000)", "a[123_457] = 1", "a should be ndarray"),
        ("a = np.random.default_rng(0)", "a.random()", "a.bit_generator"),
        ("a = jnp.zeros(2)", "a = np.array(a)", "a should be jax.Array"),
        ("a = pd.DataFrame({'p': [1]})", "a.iloc[0, 0] = 2", "a should be DataFrame"),
        ("", "random.random()", "the next draws of random"),
        ("", "np.random.randn()", "the next draws of np.random"),
        ("a = b = (1, 'p', jnp.zeros(2))", "b = (1, 'p', jnp.zeros(2))", None),
        ("a = pd.Series([1]); b = a.copy(deep=False)", "b = b.copy()", None),
    ],
)
def test_a_planted_difference_is_reported(source, change, reported):
    namespace, descriptions = {"__name__": "__main__"}, []
    with own_generators():
        for step in (PRELUDE + source, change):
            assert execute(step, namespace) is None
            descriptions.append(comparing.describe(namespace, ["a", "b"], ["random", "np.random"]))
    found = comparing.first_difference(*descriptions)
    assert reported in found if reported else found is None


def run_in_one_process(*options):
    """One of its own, since the driver swaps `__main__` and the global generators."""
    command = [sys.executable, "-m", "tests.variables.differential", "--in-process", "--workers", "1"]
    return subprocess.run([*command, *options], capture_output=True, text=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("mishaps", [False, True], ids=["smoothly", "with lost deliveries and new workers"])
def test_the_mechanism_in_one_process_gives_plain_pythons_answer(mishaps):
    ran = run_in_one_process("--first", "1000", "--count", "50", *(["--mishaps"] if mishaps else []))
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_an_instances_dict_keeps_its_name_in_new_workers():
    ran = run_in_one_process("--mishaps", "--libraries", "numpy", "--seeds", "1085", "1108")
    assert ran.returncode == 0, ran.stdout + ran.stderr
