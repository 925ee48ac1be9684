"""What the ranks run. Each model is trained once split and once on one device, with the same step."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from flax.training.train_state import TrainState
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jaxtrain_nb as jt

WIDTH, STEPS = 64, 3
BATCHES = np.random.default_rng(0).normal(size=(STEPS, 8, WIDTH)).astype(np.float32)
ADAM = optax.adam(1e-2, eps=1e-3)
# Both matrices have one shape, so only their paths tell their layouts apart.
RULES = {"up/kernel": P("data", "model"), "down/kernel": P("model", "data")}


class Net(nnx.Module):
    def __init__(self, rngs):
        self.up = nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        self.norm = nnx.LayerNorm(WIDTH, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.down = nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        self.up_again = self.up

    def __call__(self, x):
        return self.up_again(self.down(self.dropout(nnx.gelu(self.norm(self.up(x))))))


def with_nnx():
    def build():
        model = Net(nnx.Rngs(0))
        return model, nnx.Optimizer(model, ADAM, wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, x):
        optimizer.update(model, nnx.grad(lambda model: ((model(x) - x) ** 2).mean())(model))

    return build, lambda state, x: step(*state, x) or state


class LinenNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(WIDTH, name="down")(nn.gelu(nn.Dense(WIDTH, name="up")(x)))


def with_linen():
    def build():
        params = LinenNet().init(jax.random.key(0), jnp.ones((1, WIDTH)))
        return TrainState.create(apply_fn=LinenNet().apply, params=params, tx=ADAM)

    @jax.jit
    def step(state, x):
        grads = jax.grad(lambda params: ((state.apply_fn(params, x) - x) ** 2).mean())(state.params)
        return state.apply_gradients(grads=grads)

    return build, step


def with_equinox():
    def build():
        model = eqx.nn.MLP(WIDTH, WIDTH, 2 * WIDTH, 2, key=jax.random.key(0))
        return model, ADAM.init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def step(state, x):
        model, moments = state
        grads = eqx.filter_grad(lambda model: ((jax.vmap(model)(x) - x) ** 2).mean())(model)
        updates, moments = ADAM.update(grads, moments)
        return eqx.apply_updates(model, updates), moments

    return build, step


def with_pytrees():
    def build():
        keys = dict(zip(("up", "down"), jax.random.split(jax.random.key(0)), strict=True))
        params = {name: {"kernel": jax.random.normal(key, (WIDTH, WIDTH)) / 8} for name, key in keys.items()}
        params["up"]["bias"] = jnp.zeros(WIDTH)
        return params, ADAM.init(params)

    def loss(params, x):
        return (
            (jnp.tanh(x @ params["up"]["kernel"] + params["up"]["bias"]) @ params["down"]["kernel"] - x) ** 2
        ).mean()

    @jax.jit
    def step(state, x):
        params, moments = state
        updates, moments = ADAM.update(jax.grad(loss)(params, x), moments)
        return optax.apply_updates(params, updates), moments

    return build, step


LIBRARIES = {"nnx": with_nnx, "linen": with_linen, "equinox": with_equinox, "pytrees": with_pytrees}
# The library, the mesh, and whether the value is built split or split afterwards.
CASES = [
    *((library, "automatic", "built") for library in LIBRARIES),
    ("nnx", "automatic", "whole"),
    ("linen", "automatic", "whole"),
    ("nnx", "two axes", "built"),
    ("pytrees", "two axes", "built"),
    *((library, "explicit", "built") for library in LIBRARIES),
]


def arrays(state):
    return [leaf for leaf in jax.tree.leaves(state) if isinstance(leaf, jax.Array | np.ndarray)]


def numbers(state):
    return [leaf for leaf in arrays(state) if jnp.issubdtype(leaf.dtype, jnp.floating)]


def share_of(state):
    return sum(leaf.addressable_data(0).nbytes for leaf in numbers(state)) / sum(
        leaf.nbytes for leaf in numbers(state)
    )


def train_on_one_device(library):
    build, step = LIBRARIES[library]()
    state = build()
    for x in BATCHES:
        state = step(state, x)
    return numbers(state)


def train(library, kind, way, compiles):
    build, step = LIBRARIES[library]()
    mesh = jt.mesh(data=-1, model=2) if kind == "two axes" else jt.mesh()
    if kind == "explicit":
        mesh = jax.make_mesh((jax.device_count(),), ("batch",), (AxisType.Explicit,))
    rules = RULES if kind == "two axes" else None
    state = jt.shard_model(build if way == "built" else build(), mesh=mesh, rules=rules)
    before = [leaf.sharding for leaf in arrays(state)]
    with jax.set_mesh(mesh):
        split = [jt.shard(x) for x in BATCHES]
        compiles.clear()
        for x in split:
            state = step(state, x)
    return {
        "compiles": len(compiles),
        "moved": sum(
            not leaf.sharding.is_equivalent_to(was, leaf.ndim)
            for leaf, was in zip(arrays(state), before, strict=True)
        ),
        "share": share_of(state),
        "specs": {tuple(leaf.sharding.spec) for leaf in numbers(state)},
        "weights": numbers(jt.gather(state)),
    }


def train_all():
    compiles = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiles.append(event) if event.endswith("backend_compile_duration") else None
    )
    return {case: train(*case, compiles) for case in CASES}


def objects():
    jt.mesh()
    rngs, plain_rngs = nnx.Rngs(0), nnx.Rngs(0)
    model, _ = jt.shard_model(Net, rngs), Net(plain_rngs)
    same, optimizer = jt.shard_model(lambda model: (model, nnx.Optimizer(model, ADAM, wrt=nnx.Param)), model)
    jt.save(1, (model, optimizer))
    restored, _ = template = jt.shard_model(with_nnx()[0])
    restored.up.kernel[...] = restored.up.kernel[...] * 0
    jt.restore(template)
    return {
        "tied": model.up_again is model.up,
        "same object": same is model,
        "generator has advanced": int(rngs.default.count[...]) == int(plain_rngs.default.count[...]) > 0,
        "optimiser is split": share_of(optimizer) < 0.3,
        "restored split": share_of(template) < 0.3,
        "restored": np.array_equal(*jt.gather([restored.up.kernel[...], model.up.kernel[...]])),
    }


def files(folder):
    from jaxtrain_nb.training.models import saving, weight_files

    read, read_into = [], weight_files.WeightFile._read_into
    weight_files.WeightFile._read_into = lambda self, array, at: (
        read.append(array.nbytes) or read_into(self, array, at)
    )
    weights = jt.load_weights(f"{folder}/given")
    found = {"read": sum(read), "share": share_of(weights), "loaded": jt.gather(weights)}
    jt.save_weights(weights, f"{folder}/saved")
    saving._FILE_BYTES = 100_000
    jt.save_weights(weights, f"{folder}/saved")
    by_columns = jt.load_weights(f"{folder}/saved", dtype="float32", rules={"matrix": P(None, "data")})
    found |= {"columns": jt.gather(by_columns), "spec": tuple(by_columns["matrix.0"].sharding.spec)}
    try:
        jt.save_weights(weights, f"{folder}/given/model.safetensors/inside")
    except OSError as error:
        found["refusal"] = str(error)
    return found


def habits():
    mesh, x = jt.mesh(), np.arange(1, 14, dtype=np.float32)
    found = {"short batch": float(jax.jit(jnp.mean)(jt.shard(x[:5])))}

    made = jax.jit(lambda key: jt.shard({"noise": jax.random.normal(key, (8, 2)), "fixed": x[:8]}))(
        jax.random.key(0)
    )
    found["made in jit"] = {name: rows.addressable_data(0).shape for name, rows in made.items()}
    found["noise"] = np.abs(jt.gather(made["noise"]) - jax.random.normal(jax.random.key(0), (8, 2))).max()
    explicit = jax.make_mesh((mesh.size,), ("batch",), (AxisType.Explicit,))
    with jax.set_mesh(explicit):
        found["explicit in jit"] = tuple(jax.jit(lambda: jt.shard(jnp.arange(8)))().sharding.spec)

    mean = jax.jit(lambda rows, mask: (jnp.log(rows) * (mask / len(x))).sum())
    for cut in 0, 10:  # Rank 0 has no rows at all, and then rank 1 runs out first.
        own = iter(np.split(x, [cut])[jax.process_index()])
        found["mean", cut] = sum(float(mean(*pair)) for pair in jt.batches(own, 8, remainder="pad"))

    double = jax.jit(lambda rows: {"twice": rows * 2})
    batches = jt.batches(x, 8, remainder="pad")
    found["predictions"] = np.concatenate([jt.gather(double(rows), mask)["twice"] for rows, mask in batches])
    return found


def tour(folder):
    return {"trained": train_all(), "objects": objects(), "files": files(folder), "habits": habits()}
