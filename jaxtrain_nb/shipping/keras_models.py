"""Keras models and optimisers. Stored pickles name this module's functions.

Keras pickles a model as its saved file. That lacks the state of dropout's seeds, and finds no class
that the notebook defined. An optimiser alone comes back unbuilt.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

from .recipes import Reduction


def is_keras(obj: Any) -> bool:
    """Whether this is a model or an optimiser of Keras 3 on JAX."""
    keras = sys.modules.get("keras")
    if keras is None or not hasattr(keras, "StatelessScope"):
        return False
    return issubclass(type(obj), (keras.Model, keras.Optimizer)) and keras.backend.backend() == "jax"


def state_of(obj: Any) -> list[Any]:
    """All that training changes."""
    return [variable.value for variable in _variables(obj)]


def reduce_keras(obj: Any) -> Reduction:
    import keras

    if isinstance(obj, keras.Optimizer):
        trained = [(variable.shape, variable.dtype, variable.name) for variable in _trained_by(obj)]
        return _optimizer, (type(obj), obj.get_config(), trained, state_of(obj))
    load, saved = obj.__reduce__()
    own = {each.__name__: each for each in _code_in(obj) if not each.__module__.startswith("keras.")}
    return _model, (load, saved, own, [seed.value for seed in _seeds(obj)])


def can_update(old: Any, new: Any) -> bool:
    """Whether the two differ in nothing but their state."""
    import keras

    if isinstance(new, keras.Optimizer):
        return _shapes(old.variables) == _shapes(new.variables)
    same_layers = [(layer.name, layer.trainable) for layer in _layers(old)] == [
        (layer.name, layer.trainable) for layer in _layers(new)
    ]
    return same_layers and _shapes(old.variables) == _shapes(new.variables) and _recipe(old) == _recipe(new)


def update(old: Any, new: Any) -> None:
    optimizer = getattr(old, "optimizer", None)
    if optimizer is not None and not optimizer.built and new.optimizer.built:
        optimizer.build(old.trainable_variables)
    _assign(_variables(old), state_of(new))
    for layer in _layers(old) if hasattr(old, "layers") else ():
        if hasattr(layer, "adapt") and layer.built:
            layer.finalize_state()  # `Normalization` computes from copies of its variables.


def _model(load: Any, saved: tuple[Any, ...], own: dict[str, Any], seeds: list[Any]) -> Any:
    import keras

    with keras.saving.custom_object_scope(own), warnings.catch_warnings():
        # Said of an optimiser that has not taken its first step, and so has nothing to load.
        warnings.filterwarnings("ignore", "Skipping variable loading for optimizer.* has 2 variables")
        model = load(*saved)
    _assign(_seeds(model), seeds)
    return model


def _optimizer(
    kind: Any, config: dict[str, Any], trained: list[tuple[Any, str, str]], state: list[Any]
) -> Any:
    import keras

    optimizer = kind.from_config(config)
    if trained:
        optimizer.build([keras.Variable("zeros", shape, dtype, name=name) for shape, dtype, name in trained])
    _assign(optimizer.variables, state)
    return optimizer


def _variables(obj: Any) -> list[Any]:
    optimizer = getattr(obj, "optimizer", None)
    return [*obj.variables, *(optimizer.variables if optimizer is not None else ())]


def _seeds(model: Any) -> list[Any]:
    return [variable for variable in model.variables if variable.name == "seed_generator_state"]


def _trained_by(optimizer: Any) -> list[Any]:
    return list(getattr(optimizer, "_trainable_variables", ())) if optimizer.built else []


def _layers(model: Any) -> Iterator[Any]:
    yield model
    for layer in getattr(model, "layers", ()):
        if hasattr(layer, "trainable"):
            yield from _layers(layer)


def _code_in(model: Any) -> Iterator[Any]:
    """The classes and functions that the saved file may name."""
    used = [*_layers(model), getattr(model, "loss", None), getattr(model, "optimizer", None)]
    used += [getattr(layer, "activation", None) for layer in _layers(model)]
    for each in filter(lambda each: callable(each) or is_keras(each), used):
        yield each if hasattr(each, "__name__") else type(each)


def _recipe(model: Any) -> Any:
    """How it was compiled. The learning rate is a variable, and so a part of the state."""
    recipe = model.get_compile_config() or {}
    if isinstance(recipe.get("optimizer"), dict):
        recipe["optimizer"]["config"].pop("learning_rate", None)
    return recipe


def _shapes(variables: list[Any]) -> list[Any]:
    return [(tuple(variable.shape), variable.dtype) for variable in variables]


def _assign(variables: list[Any], values: list[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
