# %% A diffusion model in Equinox, whose step draws its own data, times and noise
import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import optax

import jaxtrain_nb as jt


def noisy_points(key, count):
    """Points at one of two places, with noise of a random strength."""
    side_key, time_key, noise_key = jr.split(key, 3)
    points = jr.rademacher(side_key, (count, 1)) * jnp.array([0.3, 0.1])
    time, noise = jr.uniform(time_key, (count, 1), minval=0.3), jr.normal(noise_key, (count, 2))
    return jnp.hstack([jnp.sqrt(1 - time) * points + jnp.sqrt(time) * noise, time]), noise


def loss_fn(model, inputs, noise):
    return ((jax.vmap(model)(inputs) - noise) ** 2).mean()


model = eqx.nn.MLP(3, 2, 32, depth=1, activation=jax.nn.silu, key=jr.key(0))
optimizer = optax.adam(0.02)
opt_state = optimizer.init(eqx.filter(model, eqx.is_array))


# %% Train
@eqx.filter_jit
def make_step(model, opt_state, key):
    key, data_key = jr.split(key)
    grads = eqx.filter_grad(loss_fn)(model, *jt.shard(noisy_points(data_key, 64)))
    updates, opt_state = optimizer.update(grads, opt_state)
    return eqx.apply_updates(model, updates), opt_state, key


key = jr.key(1)
for _ in range(60):
    model, opt_state, key = make_step(model, opt_state, key)

# %% Evaluate
accuracy = 1 - eqx.filter_jit(lambda: loss_fn(model, *noisy_points(jr.key(2), 256)))()
weights = jax.tree.leaves(eqx.filter(model, eqx.is_array))
