"""Keras objects keep their identity when they travel, and can be brought up to date in place."""

import io
import os
import pickle
import threading

import numpy as np
import pytest

from jaxtrain_nb.shipping import keras_models, sources
from jaxtrain_nb.shipping.keras_models import containers
from jaxtrain_nb.shipping.packing import CannotPack, Packer
from jaxtrain_nb.shipping.recipes import Call
from jaxtrain_nb.shipping.unpacking import Mismatch, Unpacker

pytestmark = pytest.mark.filterwarnings("ignore::Warning:keras")
X = np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)
Y = X[:, :1] * 2


@pytest.fixture(scope="module")
def keras():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "KERAS_BACKEND", "jax")
        import keras

        yield keras


def send(value, known=(), to_notebook=False):
    """A copy of `value`. `known` pairs the sender's objects with those that the receiver has for them."""
    numbers = {id(ours): number for number, (ours, _) in enumerate(known)}

    class Sender(Packer):
        def persistent_id(self, obj):
            return numbers.get(id(obj))

    class Receiver(Unpacker):
        def follow(self, reference):
            return known[reference][1]

    packer = Sender({}, sources.Finder(None))
    packer.pack("value", value)
    blobs = [np.frombuffer(bytearray(blob.tobytes()), "uint8") for blob in packer.blobs]
    receiver = Receiver(io.BytesIO(packer.stream.getvalue()), packer.manifest(), {}, blobs.__getitem__)
    receiver.to_notebook = to_notebook
    return receiver.load()


def parts_of(*roots):
    """Every Keras object that the roots lead to, variables first."""
    found, waiting = {}, list(roots)
    while waiting:
        obj = waiting.pop()
        if keras_models.is_keras(obj) and id(obj) not in found:
            found[id(obj)] = obj
            waiting += keras_models.entries(obj).values()
        elif type(obj) is tuple:
            waiting += obj
    return sorted(found.values(), key=lambda obj: type(obj).__name__ != "Variable")


def pull(pairs):
    """Update the first of each pair from the second."""
    known = [(theirs, ours) for ours, theirs in pairs]
    states = send([keras_models.entries(theirs) for _, theirs in pairs], known, to_notebook=True)
    for (ours, _), state in zip(pairs, states, strict=True):
        keras_models.update(ours, state)


def fit(model):
    return model.fit(X, Y, epochs=2, shuffle=False, verbose=0).history


def snapshot(parts):
    return tuple(tuple(keras_models.entries(part).items()) for part in parts)


def test_shared_parts_stay_shared_and_train_alike(keras):
    layers = keras.layers
    encoder = keras.Sequential([keras.Input((3,)), layers.Dense(4), layers.Dropout(0.5)])
    inputs = keras.Input((3,))
    head = layers.Dense(1, activity_regularizer="l2")
    model = keras.Model(inputs, head(encoder(inputs) + encoder(inputs)[:, ::-1]))
    optimizer, metric = keras.optimizers.AdamW(0.1, weight_decay=0.5), keras.metrics.MeanAbsoluteError()
    optimizer.exclude_from_weight_decay([head.kernel])
    model.compile(optimizer, "mse", metrics=[metric])
    named = [head.kernel, optimizer, metric, encoder, model]
    for _ in "before the first step", "after it":
        kernel, its_optimizer, its_metric, its_encoder, copy = send(named)
        assert copy.layers[1] is its_encoder
        assert copy.layers[-1].kernel is kernel
        assert copy.optimizer is its_optimizer
        assert fit(copy) == fit(model)
        assert float(its_metric.result()) == float(metric.result())
        np.testing.assert_array_equal(its_encoder(X), encoder(X))


def test_a_new_model_holds_the_parts_that_the_receiver_has(keras):
    inputs = keras.Input((3,))
    dense, dropout = keras.layers.Dense(2), keras.layers.Dropout(0.5)
    hidden = dropout(dense(inputs))
    first = keras.Model(inputs, hidden)
    pairs = list(zip(parts_of(first), send(parts_of(first)), strict=True))
    theirs = {id(ours): copy for ours, copy in pairs}
    theirs[id(dense)].kernel.assign(np.ones((3, 2)))

    second, tensor = send([keras.Model(inputs, {"a": hidden, "b": dropout(dense.output)}), hidden], pairs)

    assert second.layers[1] is theirs[id(dense)]
    assert second.output["a"] is theirs[id(first)].output is tensor
    assert second.output["b"] is not tensor
    np.testing.assert_allclose(second(X)["b"], X @ np.ones((3, 2)), atol=1e-6)
    assert keras.Model(second.input, second.layers[1].output)(X).shape == (4, 2)


def test_what_the_other_side_built_compiled_and_trained_arrives_in_place(keras):
    layers = keras.layers
    model = keras.Sequential([layers.Normalization(), layers.Dense(2), layers.Dropout(0.3), layers.Dense(1)])
    optimizer = keras.optimizers.Adam(0.1)
    parts = parts_of(model, optimizer)
    copy, its_optimizer, copies = send([model, optimizer, parts])
    copy.layers[0].adapt(X)
    copy.layers[1].trainable = False
    copy.compile(its_optimizer, "mse", metrics=["mae"])
    copy.labels = ["low"]
    fit(copy)
    last = model.layers[-1]

    pull(list(zip(parts, copies, strict=True)))

    assert model.optimizer is optimizer
    assert model.layers[-1] is last
    assert (model.labels, len(model.trainable_weights)) == (["low"], 2)
    assert fit(model) == fit(copy)
    compiled = model.train_function
    keras_models.update(model, keras_models.entries(model))
    assert model.train_function is compiled


def test_entries_do_not_change_when_a_model_is_only_used(keras):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, activity_regularizer="l2")])
    parts = parts_of(model)
    before = snapshot(parts)
    model(X)
    assert containers.is_same(before, snapshot(parts))
    # `predict` donates the variables' arrays, and gives them new ones.
    holders = [part for part in parts if not isinstance(part, keras.Variable)]
    before = snapshot(holders)
    model.predict(X, verbose=0)
    assert containers.is_same(before, snapshot(holders))
    model.layers[0].trainable = False
    assert not containers.is_same(before, snapshot(holders))


def test_the_notebooks_own_classes_travel(keras, notebook, worker):
    notebook.run(
        """
        import os
        import keras, numpy as np

        class Scale(keras.layers.Layer):
            def __init__(self, factor):
                super().__init__()
                self.factor = factor
            def build(self, shape):
                self.w = self.add_weight(shape=shape[-1:], initializer="ones")
            def call(self, x):
                return x * self.w * self.factor(2)

        class Net(keras.Model):
            def __init__(self, encoder):
                super().__init__()
                self.blocks = [encoder, keras.layers.Lambda(lambda x: x + 1)]
            def call(self, x):
                for block in self.blocks:
                    x = block(x)
                return x

        class Wired(keras.Model):
            def __init__(self, encoder):
                inputs = keras.Input((3,))
                super().__init__(inputs, encoder(inputs))

        encoder = Scale(lambda n: n + 1)
        net, wired, first = Net(encoder), Wired(encoder), keras.layers.Dense(1)
        blocks = net.blocks
        """
    )
    cell = """
        blocks.append(keras.layers.Dense(1, kernel_initializer="ones"))
        encoder.w.assign([1.0, 2.0, 3.0])
        x = np.ones((1, 3), "float32")
        float(net(x)[0, 0]), float(wired(x).sum()), len(net.weights), blocks[-1].name != first.name
    """
    worker.run(notebook.capture("os.environ['KERAS_BACKEND'] = 'jax'"))
    assert worker.run(notebook.capture(cell)) == (21, 18, 3, True)


def test_what_cannot_travel_is_refused(keras):
    layer = keras.layers.Dense(1)
    layer.build((3,))
    layer.lock = threading.Lock()
    with pytest.raises(CannotPack, match="lock"):
        send(layer)
    layer.kernel._value = None
    with pytest.raises(CannotPack, match="has not returned"):
        send(layer.kernel)


def test_another_release_of_keras_is_refused_by_a_rank_and_warned_of_at_home(keras):
    make, arguments, *_ = keras_models.reduce_keras(keras.layers.ReLU())
    older = Call(make, *arguments[:-1], "3.0.0")
    with pytest.raises(Mismatch, match=r"made by Keras 3\.0\.0"):
        send(older)
    with pytest.warns(UserWarning, match=r"Install keras==3\.0\.0"):
        send(older, to_notebook=True)


def test_the_functions_that_earlier_pickles_name_still_load(keras):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    load = pickle.loads(b"cjaxtrain_nb.shipping.keras_models\n_model\n.")
    np.testing.assert_array_equal(load(*model.__reduce__(), {}, [])(X), model(X))
    load = pickle.loads(b"cjaxtrain_nb.shipping.keras_models\n_optimizer\n.")
    assert int(load(keras.optimizers.SGD, {}, [], [7, 0.5]).iterations) == 7
