"""The objects of Keras 3 on JAX. Stored pickles name this module's functions.

Keras pickles a model as its saved file, so a layer that two models share would arrive as two. Here
an object travels as its attributes, among which its layers, variables, metrics and optimiser appear
as themselves. No constructor runs, no layer is called and no random number is drawn on arrival.
"""

import sys
import warnings
from typing import Any

from ...compat import keras_private
from .. import unpacking
from ..recipes import Reduction, Refusal
from . import graphs, stored
from .attributes import entries, replace, update

__all__ = ["entries", "is_keras", "reduce_keras", "update"]

_model = stored.model
_optimizer = stored.optimizer


def is_keras(obj: Any) -> bool:
    """Whether this is a model, layer, operation, optimiser, metric, loss, variable or symbolic tensor.

    The lists, dicts and sets in which a layer keeps its attributes count too.
    """
    if not hasattr(sys.modules.get("keras"), "StatelessScope"):
        return False
    return issubclass(type(obj), keras_private.kinds_with_state())


def reduce_keras(obj: Any) -> Reduction:
    import keras

    if getattr(keras.config, "is_nnx_enabled", bool)():
        raise Refusal("Keras's NNX mode is on. Build it in the cell, and move its weights with `get_weights`")
    if isinstance(obj, keras.KerasTensor):
        return _tensor, (graphs.describe(obj),)
    state = entries(obj)
    if isinstance(obj, keras.Variable) and state["_value"] is None and state["_initializer"] is None:
        raise Refusal("its value is inside a `fit`, `evaluate` or `predict` that has not returned")
    name = obj.name if isinstance(obj, keras.Operation) else None
    return _blank, (type(obj), name, "<graph>" in state, keras.__version__), state, None, None, _fill


def _blank(kind: Any, name: str | None, has_graph: bool, version: str) -> Any:
    """An object with no state yet, which others can already refer to."""
    import keras

    _check_version(version, keras.__version__)
    if not issubclass(kind, keras.Operation):
        return next(base for base in kind.__mro__ if base.__module__ == "builtins").__new__(kind)
    if has_graph and not issubclass(kind, keras.Function):
        keras_private.make_functional(kind)
    # The `__new__` of a layer wraps its `build`.
    obj = (keras.Layer if issubclass(kind, keras.Layer) else keras.Operation).__new__(kind)
    vars(obj).update(name=name, _inbound_nodes=[], _outbound_nodes=[])
    keras_private.reserve_name(kind, name)
    return obj


def _fill(obj: Any, state: dict[str, Any]) -> None:
    replace(obj, {}, state)


def _tensor(description: Any) -> Any:
    return graphs.rebuild(description)


def _check_version(theirs: str, ours: str) -> None:
    if theirs.split(".")[:2] == ours.split(".")[:2]:
        return
    reason = f"it was made by Keras {theirs}, whose objects may have other attributes than those of {ours}"
    if not getattr(unpacking.current.get(None), "to_notebook", False):
        raise unpacking.Mismatch(reason)
    # A trained model is better read with a warning than not at all.
    warnings.warn(f"A Keras object may not work: {reason}. Install keras=={theirs}.", stacklevel=1)
