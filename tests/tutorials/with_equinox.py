# %% A model that is a pytree, with a function among its leaves, and an endless loader
import equinox as eqx
import jax
import jax.random as jr
import optax

import jaxtrain_nb as jt

data_key, rule_key, model_key, loader_key = jr.split(jr.PRNGKey(0), 4)
xs = jr.normal(data_key, (256, 6))
ys = (xs @ jr.normal(rule_key, (6, 3))).argmax(1)


class Net(eqx.Module):
    layers: list

    def __init__(self, key):
        first, second = jr.split(key)
        self.layers = [eqx.nn.Linear(6, 16, key=first), jax.nn.gelu, eqx.nn.Linear(16, 3, key=second)]

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


@eqx.filter_value_and_grad
def compute_loss(model, x, y):
    return optax.softmax_cross_entropy_with_integer_labels(jax.vmap(model)(x), y).mean()


@eqx.filter_jit
def make_step(model, opt_state, x, y):
    loss, grads = compute_loss(model, x, y)
    updates, opt_state = optim.update(grads, opt_state)
    return eqx.apply_updates(model, updates), opt_state, loss


def dataloader(key):
    while True:
        key, subkey = jr.split(key)
        for rows in jr.permutation(subkey, len(xs)).reshape(-1, 32):
            yield xs[rows], ys[rows]


model = Net(model_key)
optim = optax.adam(0.03)
opt_state = optim.init(eqx.filter(model, eqx.is_array))

# %% Train
for step, (x, y) in zip(range(40), dataloader(loader_key), strict=False):
    model, opt_state, loss = make_step(model, opt_state, *jt.shard((x, y)))
    if step % 10 == 0:
        print(f"{step=}, loss={loss.item():.3f}")

# %% Evaluate
accuracy = (jax.vmap(model)(xs).argmax(1) == ys).mean()
weights = jax.tree.leaves(eqx.filter(model, eqx.is_array))
