# %% JAX's own way, with a mesh and placed arrays from an earlier cell. It needs no call of ours
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

mesh = jax.make_mesh((jax.device_count(),), ("batch",))
by_rows = NamedSharding(mesh, P("batch"))

rng = np.random.default_rng(0)
features = rng.normal(size=(64, 6)).astype(np.float32)
labels = np.sign(features @ rng.normal(size=6)).astype(np.float32)
x = jax.device_put(features, by_rows)
w = jax.device_put(np.zeros(6, np.float32), NamedSharding(mesh, P()))


@jax.jit
def step(w, x, y):
    return w - jax.grad(lambda w: jnp.logaddexp(0, -y * (x @ w)).mean())(w)


# %% Train
assert len(x.addressable_data(0)) == len(x) // jax.device_count()
with jax.set_mesh(mesh):
    for _ in range(30):
        w = step(w, x, jax.device_put(labels, by_rows))

# %% Evaluate
accuracy = (np.sign(features @ np.asarray(w)) == labels).mean()
weights = [w]
