# %% Plain JAX, with all steps in one `lax.scan` that picks its own batches
import jax
import jax.numpy as jnp
import numpy as np

import jaxtrain_nb as jt

rng = np.random.default_rng(0)
features = rng.normal(size=(250, 6)).astype(np.float32)
labels = (features @ rng.normal(size=6) > 0).astype(np.float32)


def loss(params, x, y):
    logits = x @ params["w"] + params["b"]
    return (jax.nn.softplus(logits) - y * logits).mean()


params = {"w": jnp.zeros(6), "b": jnp.zeros(())}


# %% Train
@jax.jit
def train(params, features, labels, key):
    def step(params, key):
        rows = jax.random.randint(key, (32,), 0, len(features))
        value, grads = jax.value_and_grad(loss)(params, *jt.shard((features[rows], labels[rows])))
        return jax.tree.map(lambda p, g: p - 0.5 * g, params, grads), value

    return jax.lax.scan(step, params, jax.random.split(key, 50))


params, losses = train(params, features, labels, jax.random.key(0))

# %% Evaluate
accuracy = ((features @ params["w"] + params["b"] > 0) == labels).mean()
weights = [*params.values(), losses]
