# %% A Keras model that is built in parts, so that no rank holds all of it
import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np

import jaxtrain_nb as jt

keras.utils.set_random_seed(0)
x_train = np.random.randn(256, 32).astype("float32")
y_train = (x_train @ np.random.randn(32, 3)).argmax(1)


def build():
    layers = [keras.Input(shape=(32,)), keras.layers.Dense(64, activation="gelu"), keras.layers.Dense(3)]
    model = keras.Sequential(layers)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01, epsilon=1e-4), loss, metrics=["accuracy"])
    return model


# %% Train
model = jt.shard_model(build)
model.fit(x_train, y_train, batch_size=32, epochs=5, verbose=0)
predictions = model.predict(x_train, verbose=0)
_, accuracy = model.evaluate(x_train, y_train, verbose=0)

# %% Evaluate
weights = [*model.get_weights(), predictions]
