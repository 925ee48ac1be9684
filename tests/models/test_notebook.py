"""Meshes and placed arrays that a notebook made, Keras's `fit`, and a device that is full, in one session."""

import pytest

ON_RANKS = "%%jaxtrain --session large-models --nodes 2 --devices 2\n"


@pytest.fixture(scope="module")
def on_ranks(kernel):
    def run(source):
        kernel.run(ON_RANKS + source)
        return kernel.value("_job.result()")

    kernel.run("import os\nos.environ['KERAS_BACKEND'] = 'jax'\nimport jax, numpy as np\nfrom jax import P")
    yield run
    kernel.run("jt.session('large-models').close()")


def test_a_full_device_says_how_much_is_replicated(kernel, on_ranks):
    source = """
whole = jax.device_put(np.ones((1024, 1024), np.float32), jax.NamedSharding(jt.mesh(), P()))
parts = jt.shard_model(lambda: jax.numpy.ones((2048, 1024)))
jax.numpy.ones(2**50, np.uint8).block_until_ready()
"""
    failed = kernel.run(ON_RANKS + source, fails=True)
    said = " ".join((failed.text + failed.error).split())
    assert "Arrays take 6.3 MB of a device, of which 4.2 MB is replicated" in said
    assert "`jt.shard_model` splits" in said


def test_a_mesh_over_all_devices_grows_along_its_data_axis(kernel, on_ranks):
    kernel.run("""
grid = jax.make_mesh((1, 1), ("model", "data"), (jax.sharding.AxisType.Explicit,) * 2)
line = jax.sharding.Mesh(jax.devices(), "x")
double = jax.jit(lambda x: x * 2, out_shardings=jax.NamedSharding(line, P("x")))
""")
    found = on_ranks("dict(grid.shape), grid.explicit_axes, double(np.ones(8)).addressable_data(0).shape")
    assert found == ({"model": 1, "data": 4}, ("model", "data"), (2,))


def test_a_placed_array_arrives_as_it_was_placed(kernel, on_ranks):
    kernel.run("""
by_rows = jax.NamedSharding(jt.mesh(), P("data"))
rows = jax.numpy.arange(2.0**18)
keys, five = jax.device_put((jax.random.split(jax.random.key(0), 4), np.ones(5)), by_rows)
""")
    held = "[each.sharding.shard_shape(each.shape)[0] for each in (rows, keys, five)]"
    assert on_ranks(held) == [2**18, 1, 5]
    assert "shape (5,) cannot be split" in kernel.value("str(list(_job.logs()))")
    kernel.run("rows = jax.device_put(rows, by_rows)")
    assert on_ranks(f"{held}, float(jt.gather(rows)[-1])") == ([2**16, 1, 5], 2**18 - 1)


KERAS = """
import keras

def build(seed=0):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.Input((32,)), keras.layers.Dense(64, name="wide"), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.01, momentum=0.9), "mse")
    return model

def fitted(model, x, y):
    model.fit(x, y, batch_size=8, verbose=0)
    return model

def total(model):
    return float(sum(abs(each).sum() for each in jt.gather(model).values()))

x = np.random.default_rng(0).normal(size=(16, 32)).astype("float32")
y = x[:, :1]
"""


def test_keras_is_split_with_its_optimiser_and_shares_only_a_fit_that_is_the_same(kernel, on_ranks):
    kernel.run(KERAS)
    expected = [kernel.value(f"total(fitted(build(), x * {n}, y))") for n in (1, 2)]
    found = on_ranks("""
split = fitted(jt.shard_model(build(), rules={"wide/kernel": P(None, "data")}), x, y)
kernels = split.weights[0], split.optimizer.momentums[0]
shapes = [each.value.addressable_data(0).shape for each in kernels]
shapes, total(split), total(fitted(build(), *jt.shard((x, y))))
""")
    assert found == ([(32, 16), (32, 16)], pytest.approx(expected[0]), pytest.approx(expected[0]))
    assert kernel.value("_job.state().warnings") == []

    on_ranks("total(fitted(build(), x * (1 + jax.process_index()), y))")
    assert kernel.value("[_job.result(rank) for rank in (0, 1)]") == pytest.approx(expected)
    assert "alone, since their data differs" in kernel.value("_job.state().warnings")[0]

    kernel.run(ON_RANKS + "import jaxtrain_nb.training.models.keras_agreement as a\na._PATIENCE = 0.5")
    assert on_ranks("total(fitted(build(), x, y)) if jax.process_index() == 0 else 0") == pytest.approx(
        expected[0]
    )
    assert "not all came to it" in kernel.value("_job.state().warnings")[0]
