"""`jt.shard_model` for Keras, whose variables are laid out by a `keras.distribution.Distribution`."""

import copy
import sys
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ...compat import keras_private
from .. import randomness
from . import trees
from .layouts import Layouts

# The models that `jt.shard_model` was given, each with its mesh.
meshes: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class _MakesKerasVariables(BaseException):
    """Ends the trace of a function that builds a Keras model, which cannot be done under `jit`."""


def has_variables(value: Any) -> bool:
    return trees.is_keras(value, "Layer") or trees.is_keras(value, "Optimizer")


def build(traced: Callable[[], Any], plain: Callable[[], Any], layouts: Layouts) -> Any:
    """What `traced` builds. If it begins to make a Keras variable, `plain` starts again in its place."""
    if not hasattr(sys.modules.get("keras"), "distribution"):
        return traced()

    def refuse(*_: Any) -> Any:
        raise _MakesKerasVariables

    # The layers that are made before the first variable draw seeds and names.
    generators = randomness.copy_globals()
    names = copy.copy(keras_private.get_global("object_name_uids"))
    try:
        with distribution(layouts.mesh, refuse).scope():
            return traced()
    except _MakesKerasVariables:  # Our own signal to start again.
        randomness.put_globals(generators())
        keras_private.set_global("object_name_uids", names)
    with distribution(layouts.mesh, layouts.of).scope():
        return plain()


def split(owner: Any, layouts: Layouts) -> None:
    """Lay out the variables of a layer or an optimiser. An optimiser's later ones follow their weights."""
    if not owner.built and trees.is_keras(owner, "Layer"):
        raise ValueError(
            f"The Keras model {owner.name} has no weights yet. Begin it with keras.Input, or build it."
        )
    optimizer = getattr(owner, "optimizer", None)
    for variable in [*owner.variables, *getattr(optimizer, "variables", ())]:
        lay_out(variable, layouts.of(variable.path, tuple(variable.shape)))
    if trees.is_keras(owner, "Model"):
        meshes[owner] = layouts.mesh
        owner.train_function = owner.test_function = owner.predict_function = None


def lay_out(variable: Any, sharding: Any) -> None:
    value, sharding = variable.value, jax.NamedSharding(automatic(sharding.mesh), sharding.spec)
    if value.is_fully_addressable and not sharding.is_fully_addressable:
        # Keras's `device_put` would first send the whole array to every rank, to compare them.
        value = jax.make_array_from_callback(value.shape, sharding, np.asarray(value).__getitem__)
    keras_private.set_layout(variable, _tensor_layout(sharding, value.ndim), value)


def distribution(mesh: Any, sharding_of: Callable[[str, tuple[int, ...]], Any]) -> Any:
    """One that gives each new variable the sharding `sharding_of(path, shape)`."""
    import keras

    class ByShape(keras.distribution.ModelParallel):
        def get_variable_layout(self, variable: Any) -> Any:
            return _tensor_layout(sharding_of(variable.path, tuple(variable.shape)), len(variable.shape))

    return ByShape(layout_map=keras.distribution.LayoutMap(_device_mesh(mesh)), auto_shard_dataset=False)


def _tensor_layout(sharding: Any, dimensions: int) -> Any:
    import keras

    axes = [*sharding.spec, *[None] * (dimensions - len(sharding.spec))]
    return keras.distribution.TensorLayout(axes, _device_mesh(sharding.mesh))


def _device_mesh(mesh: Any) -> Any:
    import keras

    return keras.distribution.DeviceMesh(mesh.devices.shape, list(mesh.axis_names), mesh.devices)


def automatic(mesh: Any) -> Any:
    """The same devices with automatic axes, which are the only kind that Keras knows."""
    return jax.sharding.Mesh(
        mesh.devices, mesh.axis_names, axis_types=(jax.sharding.AxisType.Auto,) * mesh.devices.ndim
    )
