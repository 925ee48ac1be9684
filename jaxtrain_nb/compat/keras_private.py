"""Keras's global state, and the private classes that its models are made of."""

import collections
import functools
import re
from typing import Any

from . import find

_STATE = "keras.src.backend.common.global_state"
_LOSS = "Keras's dtype policy and its global seed do not travel"
_OBJECTS_LOSS = "Keras objects cannot travel"
# The kinds of part that a layer, an optimiser or a metric collects from its attributes.
TRACKED_PARTS = (
    "layers",
    "metrics",
    "non_trainable_variables",
    "seed_generators",
    "trainable_variables",
    "variables",
)


def get_global(name: str) -> Any:
    getter = find(f"{_STATE}:get_global_attribute", _LOSS)
    return getter(name) if getter else None


def set_global(name: str, value: Any) -> None:
    if setter := find(f"{_STATE}:set_global_attribute", _LOSS):
        setter(name, value)


def set_layout(variable: Any, layout: Any, value: Any) -> None:
    """Keras gives a variable its layout only as it makes it."""
    variable._layout = layout
    variable.assign(value)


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


@functools.cache
def kinds_with_state() -> tuple[type, ...]:
    """The classes whose instances pickle cannot be left to copy. There are none on another backend."""
    import keras

    if keras.backend.backend() != "jax":
        return ()
    public = (keras.Operation, keras.Optimizer, keras.Metric, keras.Loss, keras.Variable, keras.KerasTensor)
    return (*public, *tracked_containers().values())


@functools.cache
def tracked_containers() -> dict[str, type]:
    """The classes that a layer puts in place of the lists, dicts and sets that it is assigned, by name."""
    tracking = find("keras.src.utils:tracking", _OBJECTS_LOSS)
    names = ("TrackedDict", "TrackedList", "TrackedOrderedDict", "TrackedSet")
    return {name: getattr(tracking, name) for name in names if hasattr(tracking, name)}


def new_tracker(stores: list[str]) -> Any:
    """An empty tracker for some of `TRACKED_PARTS`."""
    import keras

    tests = {
        "layers": lambda part: isinstance(part, keras.Layer) and not isinstance(part, keras.Metric),
        "metrics": lambda part: isinstance(part, keras.Metric),
        "non_trainable_variables": lambda part: isinstance(part, keras.Variable) and not part.trainable,
        "seed_generators": lambda part: isinstance(part, keras.random.SeedGenerator),
        "trainable_variables": lambda part: isinstance(part, keras.Variable) and part.trainable,
        "variables": lambda part: isinstance(part, keras.Variable),
    }
    return _needed("keras.src.utils.tracking:Tracker")({store: (tests[store], []) for store in stores})


def new_node(operation: Any, args: Any, kwargs: Any, outputs: list[Any]) -> Any:
    """Record a symbolic call of an operation, without making it."""
    return _needed("keras.src.ops.node:Node")(operation, args, kwargs, outputs)


def graph_attributes(inputs: Any, outputs: Any) -> dict[str, Any]:
    """The attributes in which a functional model keeps its graph."""
    import keras

    flat_inputs = keras.tree.flatten(inputs)
    flat_outputs = keras.tree.flatten(outputs)
    # Older releases have it under the second name.
    function = _needed("keras.src.ops:function")
    map_graph = getattr(function, "map_graph", None) or function._map_graph
    names = ("_nodes", "_nodes_by_depth", "_operations", "_operations_by_depth")
    return {
        "_inputs_struct": inputs,
        "_outputs_struct": outputs,
        "_inputs": flat_inputs,
        "_outputs": flat_outputs,
        **dict(zip(names, map_graph(flat_inputs, flat_outputs), strict=True)),
    }


def make_functional(kind: type) -> None:
    """Change the bases of a model's class, as Keras does when it is first given inputs and outputs."""
    _needed("keras.src.models.model:inject_functional_model_class")(kind)


def reserve_name(kind: type, name: str | None) -> None:
    """Keep Keras from making up this name again, since two layers of a model may not share one."""
    prefix = _needed("keras.src.utils.naming:to_snake_case")(kind.__name__)
    if match := re.fullmatch(rf"{re.escape(prefix)}(?:_(\d+))?", name or ""):
        counts = get_global("object_name_uids") or collections.defaultdict(int)
        counts[prefix] = max(counts[prefix], int(match[1] or 0) + 1)
        set_global("object_name_uids", counts)


def _needed(path: str) -> Any:
    found = find(path, _OBJECTS_LOSS)
    if found is None:
        raise ImportError(f"this release of Keras lacks {path}")
    return found
