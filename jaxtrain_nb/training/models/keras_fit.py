"""Has Keras's `fit` train on all ranks together.

Every rank goes through the whole batches, as one process would, and the step splits each. A `fit` on
arrays is distributed if all ranks call it with the same data and the same model. A model of
`jt.shard_model` is always distributed, also in `evaluate` and `predict`.
"""

import functools
import importlib.abc
import importlib.util
import inspect
import sys
import weakref
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from .. import sharding
from ..meshes import constrain, current_mesh, is_global
from . import gathering, keras_agreement, keras_layouts

_DATA = ("x", "y", "sample_weight", "validation_data")
# The arguments of each `fit` on arrays that is running.
_fits: dict[Any, dict[str, Any]] = {}
# Whether the ranks are meant to work apart. None if there are no other ranks.
_is_independent: Callable[[], bool] | None = None
# Keras's functions that run a split step.
_split_functions: weakref.WeakSet[Any] = weakref.WeakSet()


def install(is_independent: Callable[[], bool]) -> None:
    """For a job of several ranks. Keras is changed now, or else as soon as it has been imported."""
    global _is_independent
    _is_independent = is_independent
    if "keras" in sys.modules:
        adapt(sys.modules["keras"])
    else:
        sys.meta_path.insert(0, _AfterImport())


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "keras" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # A loader may serve other modules too.
                    adapt(module)

            spec.loader.exec_module = execute_and_adapt
        return spec


@functools.cache
def adapt(keras: Any) -> None:
    """Wrap the methods of `keras.Model`, once."""
    if not hasattr(keras, "distribution") or keras.backend.backend() != "jax":
        return
    fit = keras.Model.fit

    @functools.wraps(fit)
    def fit_together(model: Any, *args: Any, **kwargs: Any) -> Any:
        if keras.distribution.distribution() is not None:
            return fit(model, *args, **kwargs)
        call = inspect.signature(fit).bind(model, *args, **kwargs)
        given = call.arguments
        if _are_arrays(given.get("x")):
            given.update({name: _on_host(given[name]) for name in _DATA if _are_arrays(given.get(name))})
            if _is_independent is not None and not _is_independent():
                _fits[model] = given
        try:
            return fit(*call.args, **call.kwargs)
        finally:
            _fits.pop(model, None)

    keras.Model.fit = fit_together
    for kind in "train", "test", "predict":
        name = f"make_{kind}_function"
        setattr(keras.Model, name, _splitting(kind, getattr(keras.Model, name)))


def _splitting(kind: str, make: Callable[..., None]) -> Callable[..., None]:
    """`make`, which Keras calls ahead of every loop, so that the step splits its batch if it should."""
    import keras

    @functools.wraps(make)
    def make_function(model: Any, force: bool = False) -> None:
        if keras.distribution.distribution() is not None:  # The user's own.
            return make(model, force)
        mesh = _mesh_of(model)
        is_split = mesh is not None
        if not is_split and kind == "train" and model in _fits:  # Only now is the model sure to be built.
            is_split = keras_agreement.is_same_everywhere(model, _fits.pop(model))
        made = getattr(model, f"{kind}_function")
        force = force or is_split != (made is not None and made in _split_functions)
        if not is_split or not force:
            return make(model, force)
        _make_split(model, kind, make, keras_layouts.automatic(mesh or current_mesh()), mesh is not None)
        _split_functions.add(getattr(model, f"{kind}_function"))
        return None

    return make_function


def _make_split(model: Any, kind: str, make: Callable[..., None], mesh: Any, has_layouts: bool) -> None:
    step, everywhere = getattr(model, f"{kind}_step"), NamedSharding(mesh, PartitionSpec())

    def split_step(state: Any, data: Any) -> Any:
        outputs, state = step(state, sharding.shard(data, mesh=mesh))
        return jax.tree.map(lambda output: constrain(output, everywhere), outputs), state

    def make_with_split_step() -> None:
        own = vars(model).get(f"{kind}_step")
        vars(model)[f"{kind}_step"] = split_step
        try:
            make(model, True)
        finally:
            vars(model).pop(f"{kind}_step")
            if own:
                vars(model)[f"{kind}_step"] = own

    if not has_layouts:
        return make_with_split_step()
    optimizer = getattr(model, "optimizer", None)
    for variable in [*model.variables, *model.metrics_variables, *getattr(optimizer, "variables", ())]:
        placed = variable.value.sharding
        keras_layouts.lay_out(variable, placed if isinstance(placed, NamedSharding) else everywhere)
    # Under a distribution, Keras has the step return each variable in the layout that it has now.
    with keras_layouts.distribution(mesh, lambda *_: everywhere).scope():
        return make_with_split_step()


def _mesh_of(model: Any) -> Any:
    """The mesh of a model of `jt.shard_model`. A session's new workers know it only by its weights."""
    if model in keras_layouts.meshes:
        return keras_layouts.meshes[model]
    shardings = (getattr(variable.value, "sharding", None) for variable in model.weights)
    split = (each for each in shardings if isinstance(each, NamedSharding) and not each.is_fully_replicated)
    return next((each.mesh for each in split), None)


def _are_arrays(data: Any) -> bool:
    leaves = jax.tree.leaves(data)
    return bool(leaves) and all(hasattr(leaf, "__array__") for leaf in leaves)


def _on_host(data: Any) -> Any:
    """Keras slices its batches on the host, so it cannot take the arrays of `jt.shard`."""
    return gathering.gather(data) if any(map(is_global, jax.tree.leaves(data))) else data
