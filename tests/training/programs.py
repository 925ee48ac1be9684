"""What the jobs in these tests run."""

import hashlib
import itertools
import os
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

import jaxtrain_nb as jt
from jaxtrain_nb.training import context
from jaxtrain_nb.training.agreement import gather
from jaxtrain_nb.training.folders import Folder


class Rows:
    """Row numbers, with a record of which were asked for."""

    def __init__(self, count):
        self.count, self.read = count, []

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        self.read.append(number)
        return number


class Shard:
    """The one method of a Ray Data shard that `jt.batches` calls."""

    def __init__(self, ids):
        self.ids, self.requests = np.array(ids, int), []

    def iter_batches(self, *, batch_size, drop_last, **options):
        self.requests.append(options)
        end = len(self.ids) - len(self.ids) % batch_size * drop_last
        return ({"id": self.ids[start : start + batch_size]} for start in range(0, end, batch_size))


def regression():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 8)).astype(np.float32)
    return {"x": x, "y": np.sin(x @ random.normal(size=(8, 1))).astype(np.float32)}


def train(steps, every=None, pause=0.0, ballast=1):
    """Fit a small network with momentum and noise, so that all of the state bears on the result."""
    mesh = jt.mesh()
    random = np.random.default_rng(1)
    weights = [jnp.asarray(random.normal(size=shape) / 3, jnp.float32) for shape in [(8, 12), (12, 1)]]
    rows = NamedSharding(mesh, PartitionSpec("data"))
    state = {
        "weights": weights,
        "momentum": [np.zeros(w.shape, np.float32) for w in weights],
        "key": jax.random.key(0),
        # Split across the ranks, so that each has a part to write, and large to make a save last.
        "ballast": jax.make_array_from_callback(
            (12, ballast), rows, lambda index: random.random((12, ballast), np.float32)[index]
        ),
    }

    def loss_of(weights, batch, key):
        noisy = batch["x"] + 0.01 * jax.random.normal(key, batch["x"].shape)
        return jnp.mean((jnp.tanh(noisy @ weights[0]) @ weights[1] - batch["y"]) ** 2)

    @jax.jit(donate_argnums=0)
    def advance(state, batch):
        key, noise = jax.random.split(state["key"])
        loss, gradients = jax.value_and_grad(loss_of)(state["weights"], batch, noise)
        momentum = jax.tree.map(lambda m, g: 0.9 * m + g, state["momentum"], gradients)
        weights = jax.tree.map(lambda w, m: w - 0.02 * m, state["weights"], momentum)
        return {
            "weights": weights,
            "momentum": momentum,
            "key": key,
            "ballast": state["ballast"] + loss,
        }, loss

    start, state = jt.restore(state) if every else (0, state)
    batches = jt.batches(regression(), 24, epochs=None, shuffle=True, seed=3, start_step=start)
    for step, batch in zip(range(start + 1, steps + 1), batches, strict=False):
        state, loss = advance(state, batch)
        jt.report(step=step, loss=float(loss))
        time.sleep(pause)
        if every:
            jt.save(step, state, every=every)
    return {
        "start": start,
        "weights": np.concatenate([np.asarray(w.addressable_data(0)).ravel() for w in state["weights"]]),
        "ballast": hashlib.sha256(np.asarray(state["ballast"].addressable_data(0))).hexdigest(),
    }


def train_until_killed(*args):
    """The first attempt never ends by itself, so a kill lands however late it comes."""
    outcome = train(*args)
    while context.current().attempt == 1:
        time.sleep(1)
    return outcome


def held(array):
    """What this rank's devices hold of a global array, as `{position: value}`."""
    positions = np.arange(len(array))
    return {
        int(position): value
        for shard in array.addressable_shards
        for position, value in zip(positions[shard.index[0]], np.asarray(shard.data).tolist(), strict=True)
    }


def batch_cases(cases, mesh):
    """For each case, this rank's part of each batch with -1 for filler, and the rows that it read."""
    outcomes = []
    for rows, options in cases:
        source, parts = Rows(rows), []
        for item in jt.batches(source, mesh=mesh, **options):
            values, mask = map(held, item) if options["remainder"] == "pad" else (held(item), None)
            parts.append({at: value if mask is None or mask[at] else -1 for at, value in values.items()})
        outcomes.append((parts, source.read))
    return outcomes


def uneven_streams(mesh):
    """Rank r brings ids from 100 r + 1, more of them the higher its rank; in `sparse`, rank 0 has none."""
    rank, size = jax.process_index(), 4 * jax.process_count()
    ids = range(100 * rank + 1, 100 * rank + 10 + 5 * rank)
    sparse = ({"id": number} for number in (ids if rank else ()))
    return {
        "drop": [held(batch) for batch in jt.batches(iter(ids), size, mesh=mesh)],
        **{
            name: [
                (held(batch["id"]), held(mask))
                for batch, mask in jt.batches(data, size, remainder="pad", epochs=epochs, mesh=mesh)
            ]
            for name, data, epochs in [("shard", Shard(ids), 2), ("sparse", sparse, 1)]
        },
    }


def tour(cases, steps, every=None):
    trained = train(steps, every)
    return {
        "trained": trained,
        "batches": batch_cases(cases, jt.mesh()),
        "streams": uneven_streams(jt.mesh()) if jax.process_count() > 1 else None,
    }


def refusal(call):
    try:
        call()
    except (ValueError, OSError, RuntimeError) as error:
        return str(error)
    return None


def model_axes(cases, folder):
    """Two ranks of two devices each. In `across`, both ranks hold every row; in `within`, half."""
    import optax
    from flax import nnx

    from jaxtrain_nb.training import probing

    rank = jax.process_index()
    meshes = {"within": jt.mesh(data=-1, model=2), "across": jt.mesh(model=2, data=-1)}
    found = {name: (batch_cases(cases, mesh), uneven_streams(mesh)) for name, mesh in meshes.items()}

    def build(seed):
        split = nnx.with_partitioning(nnx.initializers.lecun_normal(), (None, "model"))
        rngs = nnx.Rngs(seed)
        model = nnx.Sequential(nnx.Linear(8, 4, kernel_init=split, rngs=rngs), nnx.Dropout(0.1, rngs=rngs))
        return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)

    @nnx.jit
    def advance(model, optimizer, batch):
        loss, gradients = nnx.value_and_grad(lambda m: jnp.mean((m(batch["x"]) - batch["y"]) ** 2))(model)
        optimizer.update(model, gradients)
        return loss

    def losses(state, start, count):
        batches = itertools.islice(jt.batches(regression(), 8, start_step=start), count)
        return [float(advance(*state, batch)) for batch in batches]

    with jax.set_mesh(meshes["across"]):
        state = nnx.jit(lambda: build(0))()
        losses(state, 0, 2)
        jt.save(2, state)
        found["losses"] = losses(state, 2, 2)
        start, resumed = jt.restore(nnx.eval_shape(lambda: build(1)))
        found["kernel"] = tuple(resumed[0].layers[0].kernel[...].sharding.spec)
        found["resumed losses"] = losses(resumed, start, 2)
        found["eager losses"] = losses(jt.restore(build(2))[1], start, 2)
        kernel = resumed[0].layers[0].kernel[...]
        jt.save(4, resumed)
    found["whole kernel"] = multihost_utils.process_allgather(kernel, tiled=True)

    probing.VISIBILITY_SECONDS = 0.2
    found["refusals"] = {
        "size": refusal(lambda: jt.batches(np.arange(20), 6, mesh=jt.mesh())),
        "rows": refusal(lambda: jt.batches(np.arange(20 + rank), 4)),
        "seed": refusal(lambda: jt.batches(np.arange(20), 4, shuffle=True, seed=rank)),
        "steps": refusal(lambda: jt.save(10 + rank, resumed)),
        "calls": refusal(lambda: jt.batches(np.arange(20), 4) if rank else jt.save(10, resumed)),
        "unshared": refusal(lambda: jt.restore(0, storage=os.path.join(folder, f"disk {rank}"))),
        "unshared early": refusal(lambda: jt.save(1, 0, every=9, storage=f"{folder}/disk {rank}")),
    }
    return found


def own_values(folder):
    """Leaves that are the same on both ranks at the first save, and differ at the second."""
    rank = jax.process_index()

    def build(own):
        with jax.set_mesh(jt.mesh()):
            replicated = jax.random.fold_in(jax.random.key(0), own)
        assert not replicated.is_fully_addressable
        return {
            "same": np.ones(2),
            "offset": 7 * own,
            "grain": b"position" * (1 + own),
            "order": np.arange(3 + rank) + own,
            "half": jnp.full(2, own, jnp.bfloat16),
            "key": jax.random.fold_in(jax.random.key(0), own),
            "replicated key": replicated,
            "generator": np.random.default_rng(own),
        }

    def shown(state):
        keys = {name: jax.random.key_data(state[name]).addressable_data(0) for name in state if "key" in name}
        found = {**state, **keys, "generator": state["generator"].random(), "global": np.random.rand()}
        return {name: np.asarray(value).tolist() for name, value in found.items()}

    jt.save(1, build(0), storage=f"{folder}/own")
    jt.save(2, state := build(rank), storage=f"{folder}/own")
    found = {"saved": shown(state), "restored": shown(jt.restore(build(5), storage=f"{folder}/own")[1])}

    jt.restore(0, storage=f"{folder}/timed")
    step = 0
    while gather("test", len(Folder(f"{folder}/timed").steps()) < 3)[0]:
        for _ in range(10):
            step += 1
            time.sleep(0.004 * rank * np.random.rand() + 0.001 * np.random.rand())
            jt.save(step, step, every="0.2s", keep=None, storage=f"{folder}/timed")
    return {**found, "timed steps": step}


def with_keras(folder):
    import keras

    x, y = regression().values()

    def train(storage, steps, seed):
        keras.utils.set_random_seed(seed)
        layers = [keras.Input((8,)), keras.layers.Dense(4), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
        model = keras.Sequential(layers)
        model.compile("adam", "mse")
        start, same = jt.restore(model, storage=storage)
        assert same is model
        for step in range(start + 1, steps + 1):
            model.fit(x + np.asarray(keras.random.normal(x.shape)), y, batch_size=100, verbose=0)
            jt.save(step, model, storage=storage)
        return [weights.tolist() for weights in model.get_weights()]

    train(f"{folder}/cut", 1, seed=0)
    unbuilt = refusal(lambda: jt.restore([keras.Sequential([keras.layers.Dense(1)])]))
    return train(f"{folder}/whole", 2, seed=0), train(f"{folder}/cut", 2, seed=1), unbuilt
