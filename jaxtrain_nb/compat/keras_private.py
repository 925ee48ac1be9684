"""Keras's global state, parts of which have no public getter or setter."""

from typing import Any

from . import find

_STATE = "keras.src.backend.common.global_state"
_LOSS = "Keras's dtype policy and its global seed do not travel"


def get_global(name: str) -> Any:
    getter = find(f"{_STATE}:get_global_attribute", _LOSS)
    return getter(name) if getter else None


def set_global(name: str, value: Any) -> None:
    if setter := find(f"{_STATE}:set_global_attribute", _LOSS):
        setter(name, value)


def generator_state() -> dict[str, Any]:
    """The global seed, and the words of the generator that Keras makes at the first draw, as JSON."""
    generator = get_global("global_seed_generator")
    words = None if generator is None else generator.state.numpy().tolist()
    return {"seed": get_global("global_random_seed"), "words": words}


def set_generator_state(state: dict[str, Any]) -> None:
    import keras
    import numpy as np

    generator = None
    if state["words"] is not None:
        generator = keras.random.SeedGenerator(0, name="global_seed_generator")
        generator.state.assign(np.array(state["words"], generator.state.dtype))
    set_global("global_random_seed", state["seed"])
    set_global("global_seed_generator", generator)
