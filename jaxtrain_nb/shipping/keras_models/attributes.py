"""A Keras object's own state: its attributes, less those that are caches or are bound to a process."""

import inspect
from collections import OrderedDict
from typing import Any

from ...compat import keras_private
from ..recipes import Refusal
from . import containers, graphs
from .containers import Freezer, Thawer

# What a call leaves in a layer, and `fit` in a model, with the values that they start from.
_LAYER_SCRATCH = {
    "_called": False,
    "_losses": ("list",),
    "_losses_override": ("list",),
    "_loss_ids": ("set",),
}
_COMPILED = {"train_function": None, "test_function": None, "predict_function": None}
_MODEL_SCRATCH = {
    **_COMPILED,
    "_eval_epoch_iterator": None,
    "_jax_state": None,
    "_jax_state_synced": True,
    "stop_evaluating": False,
    "stop_predicting": False,
    "stop_training": False,
}
# The entry "<graph>" stands for these.
_GRAPH = {
    "_inputs",
    "_inputs_struct",
    "_nodes",
    "_nodes_by_depth",
    "_operations",
    "_operations_by_depth",
    "_outputs",
    "_outputs_struct",
}
_CALLS = {"_inbound_nodes", "_outbound_nodes"}


def entries(obj: Any) -> dict[str, Any]:
    """The object's state, by attribute. Its parts and arrays are not copied.

    Keras's own containers are written as tuples. A public attribute's value is given as it is.
    """
    import keras

    if isinstance(obj, keras.KerasTensor):
        return {}
    if isinstance(obj, dict | list | set):
        return {"items": tuple(obj.items() if isinstance(obj, dict) else obj)}
    is_optimizer = isinstance(obj, keras.Optimizer)
    freezer = Freezer(obj, containers.variables_by_id(obj) if is_optimizer else None)
    attributes = vars(obj)
    left_out = _left_out(obj)
    has_tracker = "_tracker" in attributes
    found: dict[str, Any] = {}
    for name, value in attributes.items():
        if name in left_out:
            continue
        if name == "_tracker":
            found[name] = _describe_tracker(obj)
        elif name == "_input_tensor" and isinstance(obj, keras.layers.InputLayer):
            found[name] = graphs.describe(value)
        elif has_tracker and _is_internal(name, is_optimizer):
            found[name] = freezer.freeze(value)
        else:
            found[name] = value
    if isinstance(obj, keras.Function):
        found["<graph>"] = graphs.describe((obj._inputs_struct, obj._outputs_struct))
    # The first `predict` of a model that was never compiled fills this in.
    uncompiled = isinstance(obj, keras.Model) and not obj.compiled
    if uncompiled and obj._jit_compile is not None and obj._jit_compile == obj._resolve_auto_jit_compile():
        found["_jit_compile"] = None
    return found


def update(obj: Any, new: dict[str, Any]) -> None:
    """Give an object, in place, the state that `entries` found in another. Its parts are left alone."""
    replace(obj, entries(obj), new)


def replace(obj: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    """Set the entries that differ. `old` is empty for an object that has just been made."""
    import keras

    if isinstance(obj, dict | list | set):
        _refill(obj, new["items"])
        return
    attributes = vars(obj)
    changed = {name for name in new if name not in old or not containers.is_same(old[name], new[name])}
    removed = old.keys() - new.keys()
    for name in removed:
        del attributes[name]
    stores = _restore_tracker(obj, new["_tracker"]) if "_tracker" in new else {}
    for name in new:
        if name in stores:
            attributes[name] = stores[name]
        elif name in changed and name != "_tracker":
            _set(obj, name, new[name], "_tracker" in new)
    if isinstance(obj, keras.Layer) and (changed | removed) - {"history"}:
        _reset_caches(obj)


def _is_internal(name: str, is_optimizer: bool) -> bool:
    """Whether the containers in an attribute are a part of their owner, with no identity of their own."""
    return is_optimizer or name.startswith("_") or name == "call_signature_parameters"


def _left_out(obj: Any) -> set[str]:
    import keras

    if isinstance(obj, keras.Variable):
        return {"_layout"}  # It names this process's devices.
    if not isinstance(obj, keras.Operation):
        return set()
    names = {*_CALLS}
    if isinstance(obj, keras.Layer):
        names.update(_LAYER_SCRATCH, ["_call_signature"])
        for name in "build", "quantize":  # `Layer.__new__` wraps these methods.
            if getattr(getattr(vars(obj).get(name), "__wrapped__", None), "__self__", None) is obj:
                names.add(name)
    if isinstance(obj, keras.Model):
        names.update(_MODEL_SCRATCH)
    if isinstance(obj, keras.Function):
        names.update(_GRAPH)
    return names


def _set(obj: Any, name: str, value: Any, has_tracker: bool) -> None:
    import keras

    attributes = vars(obj)
    if name == "<graph>" and isinstance(obj, keras.Function):
        attributes.update(keras_private.graph_attributes(*graphs.rebuild(value)))
    elif name == "_input_tensor" and isinstance(obj, keras.layers.InputLayer):
        attributes[name] = graphs.rebuild(value)
    elif name == "_value" and isinstance(obj, keras.Variable):
        attributes.setdefault("_layout", None)
        obj._direct_assign(_on_device(value))
    elif has_tracker and _is_internal(name, isinstance(obj, keras.Optimizer)):
        attributes[name] = Thawer(obj, attributes["_tracker"]).thaw(value)
    else:
        attributes[name] = value
        if has_tracker:
            _adopt(value, attributes["_tracker"])


def _on_device(value: Any) -> Any:
    """A variable's value as JAX's array, though a rank's arrays reach the notebook as NumPy's."""
    import jax
    import numpy as np

    if isinstance(value, np.ndarray) and jax.dtypes.canonicalize_dtype(value.dtype) == value.dtype:
        return jax.numpy.array(value)
    return value


def _reset_caches(layer: Any) -> None:
    import keras

    attributes = vars(layer)
    scratch: dict[str, Any] = {**_LAYER_SCRATCH}
    if isinstance(layer, keras.Model):
        scratch.update(_MODEL_SCRATCH)
        attributes.update(_COMPILED)
        attributes["_called"] = attributes["built"]  # Exporting asks for this.
    for name, value in scratch.items():
        attributes.setdefault(name, Thawer().thaw(value))
    attributes["_call_signature"] = inspect.signature(layer.call)


def _describe_tracker(obj: Any) -> tuple[Any, ...]:
    """The lists in which Keras collects an object's parts, each with the attribute that is that list."""
    tracker = obj._tracker
    attribute_of = {id(value): name for name, value in vars(obj).items() if type(value) is list}
    stores = []
    for store, (_, parts) in tracker.config.items():
        if store not in keras_private.TRACKED_PARTS:
            raise Refusal(f"this release of Keras tracks {store!r} in it, which jaxtrain-nb does not know")
        excluded = tuple(tracker.exclusions.get(store, ()))
        stores.append((store, attribute_of.get(id(parts)), excluded, tuple(parts)))
    return tuple(stores), tracker.locked, tracker._lock_violation_msg


def _restore_tracker(obj: Any, description: tuple[Any, ...]) -> dict[str, list[Any]]:
    """Returns the tracker's lists that are also attributes, by their names."""
    stores, locked, message = description
    if "_tracker" not in vars(obj):
        vars(obj)["_tracker"] = keras_private.new_tracker([store[0] for store in stores])
    tracker = obj._tracker
    tracker.locked = locked
    tracker._lock_violation_msg = message
    lists = {}
    for store, attribute, excluded, parts in stores:
        kept = tracker.config[store][1]
        kept[:] = parts
        tracker.stored_ids[store] = set(map(id, parts))
        if excluded:
            tracker.exclusions[store] = list(excluded)
        if attribute:
            lists[attribute] = kept
    return lists


def _refill(container: Any, items: tuple[Any, ...]) -> None:
    """Replace a tracked container's items, behind its tracker: what that tracks is its owner's entry."""
    tracker = vars(container).setdefault("tracker", None)
    if isinstance(container, list):
        list.__setitem__(container, slice(None), items)
    elif isinstance(container, set):
        set.clear(container)
        set.update(container, items)
    else:
        base: Any = OrderedDict if isinstance(container, OrderedDict) else dict
        base.clear(container)
        for key, value in items:
            base.__setitem__(container, key, value)
    if tracker:
        _adopt(items, tracker)


def _adopt(value: Any, tracker: Any) -> None:
    """Make the tracked containers that have just arrived in a value report to their owner's tracker."""
    if type(value) in keras_private.tracked_containers().values():
        if vars(value).get("tracker") is not None:
            return
        value.tracker = tracker
    elif not isinstance(value, tuple):
        return
    for item in value.values() if isinstance(value, dict) else value:
        _adopt(item, tracker)
