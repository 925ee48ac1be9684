# %% A convolutional net in Linen, which keeps its batch statistics in the train state
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training import train_state

import jaxtrain_nb as jt

rng = np.random.default_rng(0)
labels = rng.integers(0, 3, 128)
images = (rng.normal(size=(128, 6, 6, 3)) + np.eye(3)[labels][:, None, None]).astype(np.float32)


class CNN(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(8, (3, 3), use_bias=False)(x)
        x = nn.gelu(nn.BatchNorm(use_running_average=not train, momentum=0.7)(x))
        return nn.Dense(3)(x.mean((1, 2)))


class TrainState(train_state.TrainState):
    batch_stats: Any


@jax.jit
def train_step(state, batch):
    def loss_fn(params):
        variables = {"params": params, "batch_stats": state.batch_stats}
        logits, updates = state.apply_fn(variables, batch["image"], train=True, mutable=["batch_stats"])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]).mean(), updates

    grads, updates = jax.grad(loss_fn, has_aux=True)(state.params)
    return state.apply_gradients(grads=grads, batch_stats=updates["batch_stats"])


variables = jax.jit(CNN().init, static_argnums=2)(jax.random.key(0), images, False)
state = TrainState.create(apply_fn=CNN().apply, tx=optax.sgd(0.1, momentum=0.9), **variables)

# %% Train
for _ in range(4):
    for rows in rng.permutation(128).reshape(-1, 32):
        state = train_step(state, jt.shard({"image": images[rows], "label": labels[rows]}))

# %% Evaluate
variables = {"params": state.params, "batch_stats": state.batch_stats}
accuracy = (CNN().apply(variables, images, train=False).argmax(1) == labels).mean()
weights = jax.tree.leaves(variables)
