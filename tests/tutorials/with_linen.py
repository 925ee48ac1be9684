# %% A compact module in a TrainState, and a loader that shuffles with NumPy's global generator
import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training import train_state

import jaxtrain_nb as jt

np.random.seed(0)
features = np.random.randn(256, 6).astype(np.float32)
labels = (features @ np.random.randn(6, 3)).argmax(1)


class MLP(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(nn.gelu(nn.Dense(self.width)(x)))


@jax.jit
def train_step(state, batch):
    def loss_fn(params):
        logits = state.apply_fn({"params": params}, batch["features"])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]).mean()

    loss, grads = jax.value_and_grad(loss_fn)(state.params)
    return state.apply_gradients(grads=grads), loss


def loader(batch_size):
    for rows in np.random.permutation(len(labels)).reshape(-1, batch_size):
        yield {"features": features[rows], "label": labels[rows]}


model = MLP(width=16)
variables = model.init(jax.random.key(0), features[:1])
state = train_state.TrainState.create(
    apply_fn=model.apply, params=variables["params"], tx=optax.sgd(0.1, momentum=0.9)
)

# %% Train
for epoch in range(5):
    losses = []
    for batch in loader(32):
        state, loss = train_step(state, jt.shard(batch))
        losses.append(loss)
    print(f"epoch {epoch}, loss {np.mean(losses):.3f}")

# %% Evaluate
accuracy = (model.apply({"params": state.params}, features).argmax(1) == labels).mean()
weights = jax.tree.leaves([state.params, state.step])
