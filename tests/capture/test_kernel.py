"""The real magic, in a real kernel, on connected processes."""

import socket
import sys

import pytest

from ..kernel import Kernel

NOTEBOOK = [
    # All of this is defined before the extension is loaded, and it starts the kernel's own backend.
    """
import dataclasses, enum, threading, typing
import jax, jax.numpy as jnp, numpy as np, optax
from flax import linen as nn, nnx
import beside

RATE = "old"
ODD = "é😀\\x0c\\u2028 $HOME {x} `ls` \\0\\r\\n"
class Mode(enum.Enum):
    TRAIN = 1
class Shape(typing.NamedTuple):
    width: int = 2
@dataclasses.dataclass(frozen=True)
class Config:
    mode: Mode = Mode.TRAIN
    shape: Shape = Shape()
class Net(nnx.Module):
    def __init__(self, config): self.linear = nnx.Linear(config.shape.width, 1, rngs=nnx.Rngs(0))
    def __call__(self, x): return self.linear(x)
class Block(nn.Module):
    @nn.compact
    def __call__(self, x): return nn.Dense(1)(x)
def adder(n): return lambda x: x + n
@jax.jit
def scaled(x): return x * RATE
config, add, key, half = Config(), adder(3), jax.random.key(1), jnp.arange(3, dtype=jnp.bfloat16)
net, block, tx = Net(config), Block(), optax.adam(0.1)
unused = threading.Lock()
big = np.arange(50_000_000, dtype=np.int32)
""",
    "%load_ext jaxtrain_nb\nimport jaxtrain_nb as jt\nRATE = 2",
    """
def probe():
    x, weights = np.ones((1, 2), "f4"), nnx.state(net)
    numbers = [scaled(add(1)), half.sum(), jax.random.uniform(key), net(x).sum()]
    numbers += [block.init_with_output(key, x)[0].sum()]
    numbers += [leaf.sum() for leaf in jax.tree.leaves(tx.update(weights, tx.init(weights))[0])]
    return [round(float(n), 4) for n in numbers], str(half.dtype), config, ODD, int(big.sum())
mesh = jt.mesh()
rows = jax.NamedSharding(mesh, jax.P("data"))
""",
]

EVERYTHING = """%%jaxtrain --nodes 2 --include notes.txt {options}
import sys
def train():
    return probe(), net, beside.NAME, open("notes.txt").read(), rows.num_devices, sys.version_info[:2]
"""

# The calls that Kubeflow's JAX guide has each worker make, in a pasted script.
SCRIPT = """%%jaxtrain --nodes 2 --arg scale=5 --env HTTPS_PROXY={proxy} --env grpc_proxy={proxy}
import argparse, os, sys
import jax.distributed as dist

def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=int, required=True)
    dist.initialize(
        num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
        process_id=int(os.environ["JAX_PROCESS_ID"]),
        coordinator_address=os.environ["JAX_COORDINATOR_ADDRESS"],
    )
    import jax
    own = jax.numpy.full(jax.local_device_count(), parser.parse_args().scale * (1 + jax.process_index()))
    print("total", jax.pmap(lambda x: jax.lax.psum(x, "i"), axis_name="i")(own)[0], os.environ["HTTPS_PROXY"])

if __name__ == "__main__":
    sys.exit(main())
"""

RESULTS = """%%jaxtrain --nodes 2 --devices 2
def train():
    rank, mesh = jax.process_index(), jt.mesh(data=2, model=-1)
    def spread(array, *spec):
        sharding = jax.NamedSharding(mesh, jax.P(*spec))
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
    result = {
        "grids": [spread(grid, *spec) for spec in [("data",), (None, "data"), ("model", "data"), ()]],
        "module": nnx.Param(spread(grid.astype(jnp.bfloat16), "data")),
        "devices": jax.devices(),
        "layout": jax.NamedSharding(mesh, jax.P("data")),
        "wide": str(jnp.zeros(1).dtype),
    }
    extra = spread(grid + 1, "data")
    if rank:
        jt.report(0, python=1, numpy=np.float16(0.5), device=jnp.bfloat16(2), odd=-jnp.inf, absent=None)
    jt.report(jnp.int32(1), total=jax.jit(jnp.sum)(extra))
    return {**result, "extra": extra} if rank else {"first": "only here", **result}
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "beside.py").write_text("NAME = 'as imported'")
    (folder / "notes.txt").write_text("included")
    with Kernel(folder, JAXTRAIN_VIEW="text") as running:
        for cell in NOTEBOOK:
            running.run(cell)
        (folder / "beside.py").write_text("import jax\nNAME = f'as on disk, on {jax.device_count()} devices'")
        yield running


@pytest.mark.parametrize("python", ["same", "other"])
def test_the_whole_notebook_arrives(kernel, python, request):
    options = f"--python {request.getfixturevalue('other_python')}" if python == "other" else ""
    kernel.run(EVERYTHING.format(options=options))
    kernel.run("""
found, trained, *rest = _job.result(1)
assert found == probe(), (found, probe())
assert type(trained) is Net and trained(np.ones(2, "f4")) == net(np.ones(2, "f4"))
""")
    *rest, version = kernel.value("rest")
    assert rest == ["as on disk, on 2 devices", "included", 2]
    assert (version == sys.version_info[:2]) == (python == "same")


def test_a_script_written_for_kubeflow_runs_unchanged(kernel):
    with socket.socket() as dead_end:  # Bound but not listening, so it refuses every connection.
        dead_end.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{dead_end.getsockname()[1]}"
        kernel.run(SCRIPT.format(proxy=proxy))
    for rank in (0, 1):
        assert f"total 15 {proxy}" in kernel.value(f"list(_job.logs({rank}))")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x = 1\ny = (", "SyntaxError in Cell {cell}, line 3"),
        (
            "def train():\n    return RAET",
            "Cell {cell}, line 3 uses `RAET`, which is not defined. Did you mean",
        ),
        ("def train(epochs): pass", "train() needs a value for `epochs`"),
        ("def a(): pass\nx = 1", "defines `a` but would run none"),
        ("unused.acquire()", "`unused` (_thread.lock) cannot travel"),
    ],
)
def test_a_refused_cell_starts_nothing(kernel, body, message):
    before = kernel.value("len(jt.jobs())")
    cell = kernel.run(f"%%jaxtrain\n{body}", fails=True)
    assert cell.error_name == "SubmitError"
    assert message.format(cell=cell.number) in cell.error
    assert kernel.value("len(jt.jobs())") == before


def test_a_result_that_cannot_travel_fails_the_cell(kernel):
    cell = kernel.run("%%jaxtrain\nRATE = 5\n{'lock': threading.Lock()}", fails=True)
    assert cell.error_name == "JobFailed"
    assert "`result['lock']` (_thread.lock)" in cell.error
    assert kernel.value("RATE") == 2


class TestResults:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def job(kernel):
        kernel.run("grid = np.arange(24.0).reshape(4, 6)\njax.config.update('jax_enable_x64', True)")
        kernel.run(RESULTS)
        kernel.run("jax.config.update('jax_enable_x64', False)\nresult = _job.result()")

    def test_sharded_arrays_come_back_whole(self, kernel):
        grid = kernel.value("grid.tolist()")
        assert kernel.value("[leaf.tolist() for leaf in result['grids']]") == [grid] * 4
        assert kernel.value("[leaf.tolist() for leaf in jax.tree.leaves(result['module'])]") == [grid]
        assert kernel.value("{type(leaf).__name__ for leaf in result['grids']}") == {"ndarray"}

    def test_ranks_may_return_different_things(self, kernel):
        assert kernel.value("result['first']") == "only here"
        error = kernel.run("_job.result(1)", fails=True).error
        assert "`result['extra']` (float64[4, 6]) is sharded across processes, and rank 0 did not" in error

    def test_devices_and_shardings_come_back_as_descriptions(self, kernel):
        assert kernel.value("[device.process_index for device in result['devices']]") == [0, 0, 1, 1]
        assert kernel.value("dict(result['layout'].mesh.shape)") == {"data": 2, "model": 2}

    def test_the_notebooks_jax_settings_apply(self, kernel):
        assert kernel.value("result['wide']") == "float64"

    def test_every_kind_of_scalar_is_reported(self, kernel):
        rows = kernel.value("[{k: str(v) for k, v in row.items() if k != 'time'} for row in _job.metrics(1)]")
        assert rows == [
            {"rank": "1", "step": "0", "python": "1", "numpy": "0.5", "device": "2.0", "odd": "-inf"},
            {"rank": "1", "step": "1", "total": "300.0"},
        ]
