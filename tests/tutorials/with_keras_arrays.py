# %% Keras's `fit` on whole arrays, with a validation split and a short last batch. It needs no call of ours
import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np

keras.utils.set_random_seed(0)
x_train = np.random.randn(250, 6).astype("float32")
y_train = (x_train @ np.random.randn(6, 3)).argmax(1)

inputs = keras.Input(shape=(6,))
hidden = keras.layers.BatchNormalization(momentum=0.7)(keras.layers.Dense(16, use_bias=False)(inputs))
model = keras.Model(inputs, keras.layers.Dense(3)(keras.layers.Dropout(0.05)(hidden)))
model.compile(
    optimizer=keras.optimizers.SGD(0.3),
    loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["accuracy"],
)

# %% Train
history = model.fit(x_train, y_train, batch_size=32, epochs=5, validation_split=0.1, verbose=0)

# %% Evaluate
accuracy = model.evaluate(x_train, y_train, verbose=0)[1]
weights = [*model.get_weights(), history.history["loss"], history.history["val_loss"]]
