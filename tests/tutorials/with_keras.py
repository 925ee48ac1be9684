# %% A compiled Sequential model, which `fit` trains from a generator
import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np

import jaxtrain_nb as jt

keras.utils.set_random_seed(0)
x_train = np.random.randn(256, 6).astype("float32")
y_train = (x_train @ np.random.randn(6, 3)).argmax(1)

model = keras.Sequential(
    [
        keras.Input(shape=(6,)),
        keras.layers.Dense(16, activation="gelu"),
        keras.layers.Dropout(0.1),
        keras.layers.Dense(3, activation="softmax"),
    ]
)
model.compile(
    optimizer=keras.optimizers.Adam(0.03), loss="sparse_categorical_crossentropy", metrics=["accuracy"]
)


# %% Train
def batches():
    while True:
        for start in range(0, len(x_train), 32):
            yield jt.shard((x_train[start : start + 32], y_train[start : start + 32]))


history = model.fit(batches(), steps_per_epoch=8, epochs=5, shuffle=False, verbose=2)

# %% Evaluate
_, accuracy = model.evaluate(x_train, y_train, verbose=0)
weights = [*model.get_weights(), history.history["loss"]]
