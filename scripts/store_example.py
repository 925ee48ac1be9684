"""Store small jobs in a folder, as this release does, for later releases' tests to open."""

import os
import shutil
import sys
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

PLAIN = """\
%%jaxtrain --nodes 2 --name stored --storage checkpoints
state = {"weights": next(iter(jt.batches(np.arange(4.0), 4)))}
for step in range(2):
    print("step", step)
    jt.report(step, loss=1 / (step + 1))
jt.save(2, state)
{**state, "note": "é"}
"""

# Results name the helpers that rebuild them, so this one needs as many as it can.
VALUES = """\
%%jaxtrain --nodes 2 --name values
import abc, collections, dataclasses, enum, functools, re, threading, types, typing
import jax, optax
from flax import nnx

OFFSET = 10
T = typing.TypeVar("T")

class Colour(enum.Enum):
    RED = 1

class Pair(typing.NamedTuple):
    left: int
    right: int = 2

@dataclasses.dataclass(frozen=True)
class Config:
    width: int = 3
    tags: list = dataclasses.field(default_factory=list)

class Shape(abc.ABC, typing.Generic[T]):
    @abc.abstractmethod
    def sides(self): ...
    @property
    def doubled(self):
        return 2 * self.sides()

class Square(Shape[int]):
    __slots__ = ()
    def sides(self):
        return 4
    @classmethod
    def make(cls):
        return cls()
    @functools.cached_property
    def name(self):
        return super().__repr__()[:1]

@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Box:
    content: jax.Array

class Model(nnx.Module):
    def __init__(self, rngs):
        self.layer = nnx.Linear(2, 1, kernel_init=nnx.initializers.ones, rngs=rngs)
    def __call__(self, x):
        return self.layer(x) + OFFSET

def counter(start):
    def add(more=1, *, times=1):
        return start + more * times + OFFSET
    return add

@functools.lru_cache
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)

@functools.singledispatch
def kind_of(value):
    return "other"

@kind_of.register
def _(value: int):
    return "int"

mesh = jt.mesh()
weights = {"w": jax.numpy.ones(3)}
adam = optax.adam(0.1)
{
    "enum": Colour.RED, "pair": Pair(1), "config": Config(), "square": Square.make(),
    "point": collections.namedtuple("Point", "x y")(1, 2),
    "made": type("Made", (), {"answer": 42}),
    "box": Box(jax.numpy.arange(2)), "model": Model(nnx.Rngs(0)),
    "closure": counter(1), "lambda": lambda x: np.sqrt(x), "cached": factorial, "dispatch": kind_of,
    "partial": functools.partial(counter(2), times=3), "method": Square().sides,
    "jitted": jax.jit(lambda x, n: x * n, static_argnums=1),
    "optax": adam.update(weights, adam.init(weights))[1],
    "key": jax.random.key(7), "legacy key": jax.random.PRNGKey(7),
    "sharded": next(iter(jt.batches(np.arange(12.0).reshape(4, 3), 4))),
    "large": np.arange(20_000, dtype=np.float32), "bfloat16": jax.numpy.ones(2, "bfloat16"),
    "ref": jax.new_ref(jax.numpy.ones(2)),
    "mesh": mesh, "device": jax.devices()[1], "module": re, "pattern": re.compile("a+"),
    "view": types.MappingProxyType({"a": 1}), "keys": {"a": 1}.keys(),
    "ours": [jt, jt.report, jt.batches, jt.save, jt.JobFailed("kept"), jt.Status.FAILED, display],
}
"""


def main(home: Path) -> None:
    home.mkdir(parents=True)
    os.chdir(home)
    os.environ.update(JAXTRAIN_HOME=str(home), JAXTRAIN_VIEW="text")
    shell = InteractiveShell.instance()
    shell.run_cell("%load_ext jaxtrain_nb\nimport jaxtrain_nb as jt, numpy as np", store_history=True)
    for cell in (PLAIN, VALUES):
        shell.run_cell(cell, store_history=True).raise_error()
    # What remains is what must stay readable, less the paths of the machine that made it.
    for cache in ("cache", "runtimes"):
        shutil.rmtree(home / cache)
    for launch in home.glob("jobs/*/launch.json"):
        launch.unlink()
    for text in [*home.glob("checkpoints/*/commit_success.txt"), *home.glob("jobs/*/job.json")]:
        text.write_text(text.read_text().replace(f"{home}/", ""))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
