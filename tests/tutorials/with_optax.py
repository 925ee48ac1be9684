# %% A network as a list of arrays, and its data
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxtrain_nb as jt

rng = np.random.default_rng(0)
inputs = rng.normal(size=(256, 6))
labels = (inputs @ rng.normal(size=(6, 3))).argmax(1)


def init_layer(key, fan_in, fan_out):
    return jax.random.normal(key, (fan_in, fan_out)) / fan_in**0.5, jnp.zeros(fan_out)


def predict(params, x):
    (w1, b1), (w2, b2) = params
    return jnp.tanh(x @ w1 + b1) @ w2 + b2


def loss_fn(params, x, y):
    return optax.softmax_cross_entropy_with_integer_labels(predict(params, x), y).mean()


@jax.jit
def update(params, opt_state, batch):
    loss, grads = jax.value_and_grad(loss_fn)(params, *batch)
    updates, opt_state = optimizer.update(grads, opt_state)
    return optax.apply_updates(params, updates), opt_state, loss


def data_stream():
    order = rng.permutation(len(inputs))
    for rows in order.reshape(-1, 32):
        yield inputs[rows], labels[rows]


params = [init_layer(jax.random.key(1), 6, 16), init_layer(jax.random.key(2), 16, 3)]
optimizer = optax.adam(0.03)
opt_state = optimizer.init(params)

# %% Train
for epoch in range(5):
    for batch in data_stream():
        params, opt_state, loss = update(params, opt_state, jt.shard(batch))
    print(f"Epoch {epoch}: loss {loss:.3f}")

# %% Evaluate
accuracy = (predict(params, inputs).argmax(1) == labels).mean()
weights = jax.tree.leaves(params)
