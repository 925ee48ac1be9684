"""Whatever a notebook holds arrives, on this Python and the other, and comes back.

Each case is a notebook and an expression. The expression must give on the worker what it gives in
the notebook, and again in a fresh notebook to which the worker has returned it as a function.
"""

import numpy as np
import pytest

from jaxtrain_nb.shipping.results import read_result

from .conftest import WorkerError

JAX = "import jax, jax.numpy as jnp, numpy as np, optax, functools, dataclasses"

CASES = {
    "functions": (
        [
            """
            import functools, math, xml.dom.minidom
            SCALE = 2
            def helper(x, factor=SCALE, *, shift=1): return x * factor + shift + OFFSET
            def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
            first, second = (lambda x: x + 1), (lambda x: x + 2)
            nested = lambda a: lambda b: a - b
            inner = nested(10)
            powers = [lambda x, n=n: x**n for n in range(3)]
            def counter():
                n = 0
                def up():
                    nonlocal n
                    n += 1
                def read(): return n
                return up, read
            up, read = counter()
            @functools.cache
            def cached(n): return 1 if n == 0 else n * cached(n - 1)
            def twice(f):
                @functools.wraps(f)
                def wrapper(*args): return 2 * f(*args)
                return wrapper
            @twice
            def root(x): return math.sqrt(x)
            def generate(): yield from range(3)
            @functools.singledispatch
            def kind(x): return "thing"
            @kind.register
            def _(x: int): return "int"
            part = functools.partial(helper, shift=5)
            def changed(): return "old"
            """,
            "SCALE = 100; OFFSET = 7",
            "def changed(): return 'new'",
            "%%time\ndef timed(): return 'timed'",
            "import asyncio\nasync def later(): return 1\ndef beside_magic(): return 3\n%pwd",
        ],
        """(helper(1), fib(10), first(0), second(0), inner(3), nested(1)(1), [p(2) for p in powers],
            -read() + (up() or read()), cached(5), root(9), list(generate()), kind(1), kind(""), part(1),
            changed(), timed(), beside_magic(), xml.dom.minidom.parseString("<a/>").firstChild.tagName)""",
    ),
    "classes": (
        [
            """
            import abc, collections, dataclasses, enum, functools, typing
            from dataclasses import dataclass, field
            RATE, WIDTH = 0.1, 4
            class Color(enum.Enum):
                RED = enum.auto()
                BLUE = WIDTH
                def loud(self): return self.name + "!"
            class Bits(enum.IntFlag):
                A = 1
                B = 2
            class Planet(enum.Enum):
                EARTH = (1, 2)
                def __init__(self, mass, radius): self.density = mass / radius
            Made = enum.Enum("Made", "X Y")
            @dataclass(frozen=True, order=True)
            class Config:
                rate: float = RATE
                color: Color = Color.RED
                layers: list = field(default_factory=lambda: [WIDTH])
                parent: typing.Optional["Config"] = None
                count: typing.ClassVar[int] = 3
                def scaled(self, by=WIDTH): return Config(self.rate * by)
            @dataclass(slots=True, kw_only=True)
            class Slim:
                a: int = 1
            class Point(typing.NamedTuple):
                x: int
                y: int = WIDTH
                def total(self): return self.x + self.y
            Pair = collections.namedtuple("Pair", "a b", defaults=[9])
            class Wide(collections.namedtuple("Wide", "a")):
                def double(self): return self.a * 2
            class Row(typing.TypedDict):
                a: int
            Dynamic = dataclasses.make_dataclass("Dynamic", [("a", int, 5)], frozen=True)
            T = typing.TypeVar("T")
            Id = typing.NewType("Id", int)
            REGISTRY = {}
            class Shape(abc.ABC, typing.Generic[T]):
                def __init_subclass__(cls, tag="none", **rest):
                    super().__init_subclass__(**rest)
                    REGISTRY[tag] = cls
                @abc.abstractmethod
                def area(self): ...
            class Square(Shape[int], tag="square"):
                __secret = 2
                def __init__(self, side): super().__init__(); self.side = side
                def area(self): return self.side**self.__secret
                @property
                def half(self): return self.side / 2
                @functools.cached_property
                def big(self): return Square(self.side * 10)
                @classmethod
                def unit(cls): return cls(1)
                @staticmethod
                def name(): return "square"
            def register(cls):
                REGISTRY[cls.__name__] = cls
                return cls
            @register
            @dataclass
            class Outer:
                @dataclass
                class Inner:
                    v: int = 1
                inner: Inner = field(default_factory=Inner)
                known = []
            Outer.known.append(Outer())
            Outer.patched = lambda self: "patched"
            def factory(n):
                @dataclass
                class Local:
                    v: int = n
                    def more(self): return Local(self.v + n)
                return Local
            Local = factory(3)
            class Slots:
                __slots__ = ("a",)
                def __hash__(self): return hash(Id(WIDTH))
            class Problem(ValueError): pass
            slots = Slots(); slots.a = 1
            config, square, inner, keyed = Config(), Square(3), Outer.Inner(2), {slots: 1}
            """,
            "RATE = 99; del T",
            """
            from __future__ import annotations
            @dataclass
            class Lazy:
                a: Missing = 1
                b: typing.ClassVar[int] = 2
                _: dataclasses.KW_ONLY
                c: dataclasses.InitVar[int] = 3
                def __post_init__(self, c: Missing) -> Missing:
                    def inside(x: Missing): return x
                    self.a += inside(c)
            """,
        ],
        """(repr(config), config == Config(), config.scaled().rate, Config.count, Color.BLUE.loud(),
            config.color is Color.RED, int(Bits.A | Bits.B), Planet.EARTH.density, Made.Y.value, repr(Slim()),
            Point(1).total(), tuple(Pair(1)), Wide(2).double(), Row(a=1), repr(Dynamic()), square.area(),
            square.half, square.big.side, Square.unit().name(), sorted(REGISTRY),
            REGISTRY["square"] is Square,
            sorted(Shape.__abstractmethods__), type(Outer().inner) is type(inner), Outer.known == [Outer()],
            Outer().patched(), Local().more().v, keyed[slots], issubclass(Problem, ValueError),
            dataclasses.asdict(Lazy(c=5)))""",
    ),
    "habits": (
        [
            """
            import contextlib, dataclasses, functools, logging, weakref
            from os import environ
            class Strict(dict): __getattr__ = dict.__getitem__
            class Loose(dict): __getattr__, __setattr__ = dict.get, dict.__setitem__
            class Own(dict):
                def __init__(self, **items): super().__init__(**items); self.__dict__ = self
            class Wrapper:
                def __init__(self, inner): self.inner = inner
                def __getattr__(self, name): return getattr(self.inner, name)
            class Failure(Exception):
                def __init__(self, code, text): super().__init__(f"{code}: {text}"); self.code = code
            class Unit:
                def __new__(cls, size): return super().__new__(cls)
                def __init__(self, size): self.size, self.me = size, weakref.ref(self)
            class Reloading:
                def __getstate__(self): return {"word": "b"}
                def __setstate__(self, state): self.id = VOCABULARY[state["word"]]
            VOCABULARY = {chr(n): n for n in range(200)}
            strict, loose, own, wrapper = Strict(a=1), Loose(a=2), Own(a=3), Wrapper([1, 1])
            failure, unit, reloading, log = Failure(4, "gone"), Unit(5), Reloading(), logging.getLogger("run")
            reloading.id = 98
            @contextlib.contextmanager
            def timer(): yield 1
            @dataclasses.dataclass(frozen=True)
            class Settings:
                rate: int = 1
            first = Settings()
            class Base:
                def size(self): return 1
            """,
            """
            @dataclasses.dataclass
            class Settings:
                rate: int = 2
            class Base(Base):
                def size(self): return super().size() + 1
            with open("script.py", "w") as file: file.write("def from_script(): return 'run'")
            %run script.py
            """,
            "%%capture\ndef quiet(): return 'quiet'",
        ],
        """(strict.a, loose.a, own.update(b=1), own.b, wrapper.count(1), str(failure), failure.code,
            unit.me().size, reloading.id, log.name, "PATH" in environ, timer().__enter__(), {first: 1}[first],
            first.rate, Settings().rate, Base().size(), from_script(), quiet())""",
    ),
    "jax": (
        [
            JAX,
            """
            from flax import struct
            @functools.partial(jax.jit, static_argnames="n")
            def repeat(x, n): return x if n == 0 else repeat(x + bias, n=n - 1)
            @jax.custom_vjp
            def clipped(x): return x
            clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))
            slope = jax.jit(jax.vmap(jax.grad(lambda x: 5 * clipped(x))))
            kept = jax.checkpoint(lambda x: x * 2)
            @jax.tree_util.register_pytree_node_class
            class Box:
                def __init__(self, v): self.v = v
                def tree_flatten(self): return (self.v,), None
                @classmethod
                def tree_unflatten(cls, _, leaves): return cls(*leaves)
            class Crate:
                def __init__(self, v): self.v = v
            jax.tree_util.register_pytree_node(Crate, lambda c: ((c.v,), None), lambda _, v: Crate(*v))
            @dataclasses.dataclass
            class Late:
                v: int
                tag: str
            jax.tree_util.register_dataclass(Late, ["v"], ["tag"])
            @struct.dataclass
            class State:
                v: int
                tag: str = struct.field(pytree_node=False, default="t")
            bias, half = jnp.asarray(1.0), jnp.arange(3, dtype=jnp.bfloat16)
            activation, dtype = jax.nn.relu, jnp.float16
            key, old_key, rbg = jax.random.key(1), jax.random.PRNGKey(2), jax.random.key(3, impl="rbg")
            cell = jax.new_ref(jnp.ones(2))
            spec, structure = jax.sharding.PartitionSpec("data"), jax.tree.structure([Box(1)])
            """,
        ],
        """(float(repeat(0.0, n=2)), slope(jnp.ones(2)).tolist(), kept(2), str(half.dtype), half.tolist(),
            jax.tree.leaves([Box(1), Crate(2), Late(3, "t"), State(4).replace(v=5)]), dtype is jnp.float16,
            [float(jax.random.uniform(k)) for k in (key, old_key, rbg)], activation is jax.nn.relu,
            cell[...].tolist(), tuple(spec), structure == jax.tree.structure([Box(2)]))""",
    ),
    "flax": (
        [
            JAX,
            """
            from flax import linen as nn, nnx
            from flax.training.train_state import TrainState
            WIDTH = 3
            class Count(nnx.Variable): pass
            class Net(nnx.Module):
                def __init__(self, rngs):
                    self.linear, self.count = nnx.Linear(2, WIDTH, rngs=rngs), Count(jnp.zeros(()))
                    self.drop, self.act = nnx.Dropout(0.5, rngs=rngs, deterministic=True), nnx.gelu
                def __call__(self, x): return self.act(self.drop(self.linear(x)))
            class Block(nn.Module):
                width: int = WIDTH
                init: object = nn.initializers.normal(0.5)
                @nn.compact
                def __call__(self, x): return nn.Dense(self.width, kernel_init=self.init)(x)
                @property
                def double(self): return 2 * self.width
            Saved = nn.remat(Block)
            class Stack(nn.Module):
                def setup(self): self.blocks = [Block(), Saved(2)]
                def __call__(self, x): return self.blocks[1](self.blocks[0](x))
            class Trained(TrainState):
                note: int = 0
            tx = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(optax.cosine_decay_schedule(0.1, 9)))
            x, net, stack = jnp.ones((1, 2)), Net(nnx.Rngs(0)), Stack()
            optimizer = nnx.Optimizer(net, tx, wrt=nnx.Param)
            state = Trained.create(apply_fn=stack.apply, params=stack.init(jax.random.key(0), x), tx=tx)
            @nnx.jit
            def step(net, optimizer):
                optimizer.update(net, nnx.grad(lambda net: net(x).sum())(net))
                return net(x).sum()
            """,
        ],
        """(round(float(step(*nnx.clone((net, optimizer)))), 4), isinstance(net, Net), Block().double,
            round(float(jax.jit(lambda s: s.apply_fn(s.params, x).sum())(state)), 4))""",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_arrives_and_comes_back(case, notebook, any_worker):
    cells, expression = CASES[case]
    notebook.run(*cells, f"def probe(): return {expression}")
    path = any_worker.execute(notebook.capture("probe(), probe"))
    expected = notebook.names["probe"]()
    notebook.restart()
    value, probe = read_result(0, 1, lambda rank: path)
    assert value == expected
    assert probe() == expected


def test_classes_of_other_libraries_arrive(notebook, worker):
    notebook.run("""
        import attrs, equinox as eqx, jax, pydantic
        class Scale(eqx.Module):
            weight: jax.Array
            power: int = eqx.field(static=True, default=2)
        @eqx.filter_jit
        def apply(scale): return scale.weight ** scale.power
        class Options(pydantic.BaseModel):
            steps: int = pydantic.Field(default=3, gt=0)
            @pydantic.field_validator("steps")
            @classmethod
            def more(cls, steps): return steps + 1
        @attrs.define
        class Run:
            tags: list = attrs.field(factory=list)
        scale, options, run = Scale(jax.numpy.int32(3)), Options(steps=1), Run(["a"])
    """)
    capture = notebook.capture("int(apply(scale)), options, Options(steps='5').steps, run, Run().tags")
    assert worker.run(capture) == (9, notebook.names["options"], 6, notebook.names["run"], [])


def test_a_large_mapped_file_goes_by_path(notebook, worker, tmp_path):
    notebook.run("""
        import numpy as np
        whole = np.memmap("tokens", "u2", "w+", offset=6, shape=(1 << 21, 1 << 10))  # 4 GiB of holes
        whole[-1, -2] = 7
        view = np.asarray(whole)[::-2, ::2]
    """)
    capture = notebook.capture("int(whole[-1, -2]), int(view[0, -1]), view.shape")
    assert {item.name: item.size_bytes < 1000 for item in capture.inventory} == {"whole": True, "view": True}
    assert all(item.kind.endswith("(by path)") for item in capture.inventory)
    assert worker.run(capture) == (7, 7, (1 << 20, 1 << 9))
    (tmp_path / "tokens").unlink()
    with pytest.raises(WorkerError, match=r"cannot load `(whole|view)`: it maps .*tokens.* on a volume"):
        worker.run(capture)


def test_odd_characters_arrive_byte_for_byte(notebook, any_worker):
    odd = "é😀\x0c\x0b\x1c\x85\u2028\u2029\t $x {y} `z` %s \x7f"
    notebook.shell.run_cell(f'def übung():\n    return """{odd}\n  """', store_history=True)
    notebook.names["value"] = value = (odd + "\0\r\n\udc80'\"\\", bytes(range(256)))
    result = any_worker.run(notebook.capture(f'übung(), value, """{odd}"""'))
    assert result == (odd + "\n  ", value, odd)


def test_arrays_keep_their_layout_and_are_writable(notebook, any_worker, tmp_path):
    import ml_dtypes

    grid = np.arange(3_000_000, dtype="f8").reshape(1500, 2000)
    np.save(tmp_path / "grid.npy", grid)
    notebook.names["arrays"] = arrays = [
        grid,
        grid.T,
        grid[::-2, 1::2],
        np.load(tmp_path / "grid.npy", mmap_mode="r"),
        grid[:99].astype(ml_dtypes.bfloat16),
        np.broadcast_to(np.float32(1), (40, 40)),
        np.arange(999).astype("datetime64[s]"),
        np.ones(999, [("a", ">i2"), ("b", "U3")]),
        np.array([{}, None]),
        np.zeros((0, 3)),
        np.array(1.5),
    ]
    notebook.names["alias"] = grid
    result, shared = any_worker.run(
        notebook.capture("for a in arrays: a[...] = a\narrays, alias is arrays[0]")
    )
    assert shared
    assert result[1].flags.f_contiguous
    for got, sent in zip(result, arrays, strict=True):
        assert got.flags.writeable
        np.testing.assert_array_equal(got, np.asarray(sent), strict=True)


def test_weak_types_stay_weak(notebook, worker):
    notebook.run(JAX, "weak, weaks = jnp.asarray(2.0), jnp.full(2, 2.0)")
    capture = notebook.capture("[str((a * jnp.float16(1)).dtype) for a in (weak, weaks)]")
    assert worker.run(capture) == ["float16", "float16"]


def test_code_without_source_needs_the_same_python(notebook, worker, other_worker):
    notebook.run("exec('def made(): return 42')")
    capture = notebook.capture("made()")
    assert worker.run(capture) == 42
    with pytest.raises(WorkerError) as caught:
        other_worker.run(capture)
    assert caught.value.kind == "LoadError"
    assert "cannot load `made`" in caught.value.message
    assert "no source text" in caught.value.message
    assert "python 3.1" in caught.value.message


def test_a_missing_package_names_the_pip_option(notebook, other_worker):
    from importlib.metadata import version

    notebook.run("import dateutil.tz\nzone = dateutil.tz.tzoffset('a', 60)")
    with pytest.raises(WorkerError) as caught:
        other_worker.run(notebook.capture("zone"))
    assert caught.value.kind == "LoadError"
    assert "`zone`" in caught.value.message
    assert f"--pip python-dateutil=={version('python-dateutil')}" in caught.value.message


def test_a_library_difference_is_named(notebook, worker, monkeypatch):
    import optax

    monkeypatch.setattr(optax, "only_here", lambda: 1, raising=False)
    optax.only_here.__module__, optax.only_here.__qualname__ = "optax", "only_here"
    notebook.names["tx"] = [optax.only_here]
    capture = notebook.capture("tx")
    capture.versions["optax"] = "99.0"
    with pytest.raises(WorkerError) as caught:
        worker.run(capture)
    assert caught.value.kind == "LoadError"
    for part in "`tx`", "only_here", f"optax 99.0 in the notebook but {optax.__version__} here":
        assert part in caught.value.message
