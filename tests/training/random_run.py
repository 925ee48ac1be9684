"""A small model with dropout, a shuffling loader, augmentation, and a state of each rank's own."""

import random
import time

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint  # noqa: F401  Imported ahead of the attempts, it makes each start sooner.

import jaxtrain_nb as jt
from jaxtrain_nb.training import context

NODES, STEPS, EVERY, ROWS, BATCH = 2, 51, 8, 40, 8


class Augmented:
    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        x = np.random.default_rng(row).normal(size=8)
        return {"x": x + 0.1 * np.random.randn(8), "y": np.sin(x[:1])}


@jax.jit(donate_argnums=0)
def advance(shared, batch, scales):
    def loss_of(weights, key):
        hidden = jnp.tanh(batch["x"] * scales[:, None] @ weights[0])
        hidden *= jax.random.bernoulli(key, 0.8, hidden.shape) / 0.8
        return jnp.mean((hidden @ weights[1] - batch["y"]) ** 2)

    key, dropout = jax.random.split(shared["key"])
    loss, gradients = jax.value_and_grad(loss_of)(shared["weights"], dropout)
    weights = jax.tree.map(lambda w, g: w - 0.05 * g, shared["weights"], gradients)
    return {"weights": weights, "key": key, "ballast": shared["ballast"] + loss}, loss


def train(kills, pause):
    """The first `kills` attempts never end by themselves, so a kill lands however late it comes."""
    rank = jax.process_index()
    np.random.seed(rank)
    random.seed(rank)
    start = np.random.default_rng(0)
    state = {
        "shared": {
            "weights": [start.normal(size=shape).astype("float32") / 3 for shape in [(8, 12), (12, 1)]],
            "key": jax.random.key(0),
            "ballast": jt.shard(np.zeros((NODES, 100_000), "float32")),
        },
        # The offset is the same on all ranks until after the first save.
        "own": {"offset": 0, "order": np.arange(7), "rng": np.random.default_rng(rank)},
        "own key": jax.random.fold_in(jax.random.key(1), rank),
    }
    start, state = jt.restore(state)
    own, places = state["own"], jax.NamedSharding(jt.mesh(), jax.P("data"))
    batches = jt.batches(Augmented(), BATCH, epochs=None, shuffle=True, start_step=start)
    for step, batch in zip(range(start + 1, STEPS + 1), batches, strict=False):
        if step % 7 == 1:
            own["order"] = np.random.permutation(7)
        own["offset"] += 1 + rank * (step > 10)
        state["own key"] = jax.random.fold_in(state["own key"], step)
        drawn = [own["order"][own["offset"] % 7] / 7, own["rng"].random(), random.random()]
        scales = np.array([*drawn, jax.random.uniform(state["own key"])], "float32") + 0.5
        scales = jax.make_array_from_process_local_data(places, scales)
        state["shared"], loss = advance(state["shared"], batch, scales)
        jt.report(loss=loss, drawn=sum(drawn))
        jt.save(step, state, every=EVERY)
        time.sleep(pause)
    if context.current().attempt <= kills:
        context.current().on_return.append(lambda: time.sleep(3600))  # After the last save.
    return [np.asarray(each.addressable_data(0)).tobytes() for each in state["shared"]["weights"]]
