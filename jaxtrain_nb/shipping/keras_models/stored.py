"""Loads the pickles of earlier releases, which held a model as its saved file."""

import warnings
from typing import Any


def model(load: Any, saved: tuple[Any, ...], own: dict[str, Any], seeds: list[Any]) -> Any:
    import keras

    with keras.saving.custom_object_scope(own), warnings.catch_warnings():
        # Said of an optimiser that has not taken its first step, and so has nothing to load.
        warnings.filterwarnings("ignore", "Skipping variable loading for optimizer.* has 2 variables")
        loaded = load(*saved)
    _assign([variable for variable in loaded.variables if variable.name == "seed_generator_state"], seeds)
    return loaded


def optimizer(
    kind: Any, config: dict[str, Any], trained: list[tuple[Any, str, str]], state: list[Any]
) -> Any:
    import keras

    loaded = kind.from_config(config)
    if trained:
        loaded.build([keras.Variable("zeros", shape, dtype, name=name) for shape, dtype, name in trained])
    _assign(loaded.variables, state)
    return loaded


def _assign(variables: list[Any], values: list[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
