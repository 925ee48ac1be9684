# %% A variational autoencoder in Linen, with a key for each step and a last batch of five rows
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training import train_state

import jaxtrain_nb as jt

rng = np.random.default_rng(0)
patterns = rng.random((4, 16)) > 0.5
images = patterns[rng.integers(0, 4, 101)].astype(np.float32)


class VAE(nn.Module):
    latents: int

    @nn.compact
    def __call__(self, x, key):
        mean, log_variance = jnp.split(nn.Dense(2 * self.latents)(nn.gelu(nn.Dense(16)(x))), 2, axis=-1)
        z = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        return nn.Dense(x.shape[-1])(nn.gelu(nn.Dense(16)(z))), mean, log_variance


@jax.jit
def train_step(state, batch, key):
    def loss_fn(params):
        logits, mean, log_variance = state.apply_fn(params, batch, key)
        divergence = (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum(-1) / 2
        return (optax.sigmoid_binary_cross_entropy(logits, batch).sum(-1) + 0.1 * divergence).mean()

    return state.apply_gradients(grads=jax.grad(loss_fn)(state.params))


key, model = jax.random.key(0), VAE(latents=4)
params = jax.jit(model.init)(key, images, key)
state = train_state.TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(0.02))

# %% Train
for _ in range(12):
    for start in range(0, len(images), 32):
        key, step_key = jax.random.split(key)
        state = train_step(state, jt.shard(images[start : start + 32]), step_key)

# %% Evaluate
accuracy = ((jax.jit(model.apply)(state.params, images, key)[0] > 0) == images).mean()
weights = jax.tree.leaves(state.params)
