"""Libraries' objects travel and return equal, or are refused by name. Libraries' settings travel too.

All samples go in one cell, since each job spends seconds on importing their libraries. Each is there as:

    idle_NAME    which the cell only mentions
    sent_NAME    which it probes and then changes; the notebook alone knows it as alias_NAME too
    made_NAME    which it makes
"""

import re
from dataclasses import dataclass

import pytest

from .conftest import Cells
from .libraries import MAY_BE_REFUSED, PRELUDE, SAMPLES

ATTEMPT = """
def attempt(action, x):
    try:
        return repr(action(x))
    except Exception as error:
        return f"raised {error!r}"
"""
DEFINITIONS = """
def make_{name}():
    return {sample.make}
def probe_{name}(x):
    return {sample.probe}
def change_{name}(x):
    {change}
x = make_{name}()
before[{name!r}] = repr(probe_{name}(x))
change_{name}(x)
after[{name!r}] = repr(probe_{name}(x))
"""
ON_THE_RANKS = """
id(idle_{name})
arrived[{name!r}] = attempt(probe_{name}, sent_{name})
attempt(change_{name}, sent_{name})
made_{name} = make_{name}()
"""


@dataclass
class Trip:
    """What the probes gave, by sample, and the names that the pull reported."""

    refused: set
    arrived: dict
    returned: dict
    through_alias: dict
    pulled: list


@pytest.fixture(scope="module")
def shared_cells(kernel):
    cells = Cells(kernel, nodes=1)
    yield cells
    cells.plain("session.close()")


@pytest.fixture(scope="module")
def plain_probes(shared_cells):
    """What each probe gives in plain Python, before the change and after it."""
    definitions = [
        DEFINITIONS.format(name=name, sample=sample, change=sample.change or "pass")
        for name, sample in SAMPLES.items()
    ]
    shared_cells.plain(f"{PRELUDE}{ATTEMPT}before, after = {{}}, {{}}")
    for definition in definitions:
        shared_cells.plain(definition)
    return shared_cells.value("(before, after)")


@pytest.fixture(scope="module", params=["job", "session"])
def trip(request, shared_cells, plain_probes):
    cells = shared_cells
    setup = "idle_{0} = make_{0}(); sent_{0} = alias_{0} = make_{0}(); made_{0} = None"
    cells.plain("\n".join(setup.format(name) for name in SAMPLES))
    line = f"%%jaxtrain --session {cells.name}" if request.param == "session" else "%%jaxtrain"
    going = list(SAMPLES)
    while True:
        source = "".join(ON_THE_RANKS.format(name=name) for name in going)
        cell = cells.kernel.finish(cells.kernel.start(f"{line}\narrived = {{}}{source}arrived"))
        if cell.error_name is None:
            break
        named = set(re.findall(r"`(?:idle|sent)_(\w+)", cell.error)) & set(going)
        assert named, cell.error
        going = [name for name in going if name not in named]
    arrived = cells.value("_job.result()")
    cells.plain(f"pulled = {'session' if request.param == 'session' else '_job'}.pull()")

    def probed(role):
        entries = ", ".join(f"{name!r}: attempt(probe_{name}, {role}_{name})" for name in going)
        cells.plain(f"probes = {{{entries}}}")
        return cells.value("probes")

    return Trip(set(SAMPLES) - set(going), arrived, probed("made"), probed("alias"), cells.value("pulled"))


def differing(found, expected):
    return {name: (text, expected[name]) for name, text in found.items() if text != expected[name]}


def test_each_change_shows_in_plain_python(plain_probes):
    before, after = plain_probes
    assert [name for name, sample in SAMPLES.items() if sample.change and before[name] == after[name]] == []


def test_only_what_belongs_to_its_process_is_refused(trip):
    assert trip.refused <= MAY_BE_REFUSED


def test_each_object_arrives_equal(trip, plain_probes):
    assert differing(trip.arrived, plain_probes[0]) == {}


def test_each_object_that_the_ranks_made_returns_equal(trip, plain_probes):
    assert differing(trip.returned, plain_probes[0]) == {}


def test_an_unchanged_object_is_not_reported_as_pulled(trip):
    assert [name for name in trip.pulled if name.startswith("idle_")] == []


def test_a_change_in_place_is_seen_through_a_second_name(trip, plain_probes):
    assert differing(trip.through_alias, plain_probes[1]) == {}


def test_the_keys_of_an_equinox_state_still_match_after_a_pull(shared_cells):
    shared_cells.plain("""
import equinox as eqx
norm = eqx.nn.BatchNorm(2, "batch", mode="ema")
state = eqx.nn.State(norm)
def step(norm, state, x):
    return jax.vmap(norm, in_axes=(0, None), out_axes=(0, None), axis_name="batch")(x, state)[1]
x = np.arange(8.0).reshape(4, 2)
expected = jax.tree.leaves(step(norm, step(norm, eqx.nn.State(norm), x), x))
""")
    shared_cells.pull("state = step(norm, state, x)")
    shared_cells.plain("state = step(norm, state, x)")
    shared_cells.plain("jax.tree.map(np.testing.assert_allclose, jax.tree.leaves(state), expected);")


@pytest.fixture(scope="module")
def keras_job(shared_cells):
    """One job for two questions, since it takes seconds to import Keras."""
    shared_cells.plain("""
import keras
encoder = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, kernel_initializer="ones")])
model = keras.Sequential([keras.Input((2,)), encoder, keras.layers.Dense(1, kernel_initializer="ones")])
model.compile("sgd", "mse")
keras.mixed_precision.set_global_policy("mixed_bfloat16")
""")
    try:
        return shared_cells.in_job("""
x = np.ones((4, 2), "float32")
untrained = encoder(x).tolist()
model.train_on_batch(x, np.zeros((4, 1), "float32"))
{
    "is_shared": encoder is model.layers[0],
    "is_trained": encoder(x).tolist() == model.layers[0](x).tolist() != untrained,
    "dtype": keras.layers.Dense(1).compute_dtype,
}
""")
    finally:
        shared_cells.plain("keras.mixed_precision.set_global_policy('float32')")


def test_a_keras_encoder_with_a_name_of_its_own_is_the_models(keras_job):
    assert (keras_job["is_shared"], keras_job["is_trained"]) == (True, True)


def test_the_keras_policy_holds_in_a_job(keras_job):
    assert keras_job["dtype"] == "bfloat16"


def test_a_job_logs_to_the_notebooks_mlflow_run(shared_cells):
    store = f"sqlite:///{shared_cells.kernel.folder}/runs.db"
    shared_cells.plain(f"import mlflow\nmlflow.set_tracking_uri({store!r})\nrun = mlflow.start_run()")
    try:
        shared_cells.job("mlflow.log_metric('loss', 0.5)")
        shared_cells.plain("logged = mlflow.get_run(run.info.run_id)")
        assert shared_cells.value("(logged.data.metrics, logged.info.status)") == ({"loss": 0.5}, "RUNNING")
    finally:
        shared_cells.plain("mlflow.end_run()")
