# %% A language model of characters in NNX, with causal attention and tied embeddings
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import jaxtrain_nb as jt

text = np.unique(list("each rank reads a few rows. " * 8), return_inverse=True)[1]
windows = np.lib.stride_tricks.sliding_window_view(text, 17).copy()
rng = np.random.default_rng(0)


class Transformer(nnx.Module):
    def __init__(self, vocabulary, width, rngs):
        self.tokens = nnx.Embed(vocabulary, width, rngs=rngs)
        self.positions = nnx.Embed(16, width, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, width, use_bias=False, decode=False, rngs=rngs)
        self.norm = nnx.RMSNorm(width, rngs=rngs)
        self.mlp = nnx.Linear(width, width, rngs=rngs)

    def __call__(self, tokens):
        x = self.tokens(tokens) + self.positions(jnp.arange(tokens.shape[1]))
        x += self.attention(x, mask=nnx.make_causal_mask(tokens))
        return self.tokens.attend(x + nnx.gelu(self.mlp(self.norm(x))))


def loss_fn(model, batch):
    return optax.softmax_cross_entropy_with_integer_labels(model(batch[:, :-1]), batch[:, 1:]).mean()


@nnx.jit
def train_step(model, optimizer, batch):
    optimizer.update(model, nnx.grad(loss_fn)(model, batch))


model = nnx.jit(lambda: Transformer(text.max() + 1, 32, nnx.Rngs(0)))()
optimizer = nnx.Optimizer(
    model, optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.01)), wrt=nnx.Param
)

# %% Train
for _ in range(50):
    train_step(model, optimizer, jt.shard(rng.choice(windows, 16)))

# %% Evaluate
accuracy = (nnx.jit(Transformer.__call__)(model, windows[:, :-1]).argmax(-1) == windows[:, 1:]).mean()
weights = jax.tree.leaves(nnx.state(model))
