# %% A module with batch statistics and dropout, which the step changes in place
import jax
import numpy as np
import optax
from flax import nnx

import jaxtrain_nb as jt

rng = np.random.default_rng(0)
features = rng.normal(size=(256, 6)).astype(np.float32)
labels = (features @ rng.normal(size=(6, 3))).argmax(1)
train_ds = [{"features": features[at : at + 32], "label": labels[at : at + 32]} for at in range(0, 256, 32)]


class Classifier(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(6, 16, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(16, momentum=0.8, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(16, 3, rngs=rngs)

    def __call__(self, x):
        return self.head(self.dropout(nnx.gelu(self.norm(self.hidden(x)))))


@nnx.jit
def train_step(model, optimizer, metrics, batch):
    def loss_fn(model):
        logits = model(batch["features"])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]).mean(), logits

    (loss, logits), grads = nnx.value_and_grad(loss_fn, has_aux=True)(model)
    metrics.update(loss=loss, logits=logits, labels=batch["label"])
    optimizer.update(model, grads)


model = Classifier(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adamw(0.03), wrt=nnx.Param)
metrics = nnx.MultiMetric(accuracy=nnx.metrics.Accuracy(), loss=nnx.metrics.Average("loss"))
history = {"accuracy": [], "loss": []}

# %% Train
for _ in range(5):
    for batch in train_ds:
        train_step(model, optimizer, metrics, jt.shard(batch))
    for name, value in metrics.compute().items():
        history[name].append(value)
    metrics.reset()

# %% Evaluate
model.eval()
accuracy = (model(features).argmax(1) == labels).mean()
weights = jax.tree.leaves([nnx.state(model, nnx.Param, nnx.BatchStat), history])
