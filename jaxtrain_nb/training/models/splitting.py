"""`jt.shard_model`: a model and its optimiser, of which each device holds a part."""

import difflib
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from ...compat import jax_private
from ..inputs.conversion import for_device
from ..leaves import is_nnx
from ..meshes import constrain
from . import keras_fit, keras_layouts, steady, trees
from .layouts import Layouts, Rules


def shard_model(x: Any, *args: Any, mesh: Mesh | None = None, rules: Rules | None = None) -> Any:
    """Split the large arrays of a model, an optimiser or any pytree along the mesh's `data` axis (FSDP).

    Small arrays are replicated. A jitted step needs no change, and returns the arrays in the same
    layouts. Every rank makes the same call.

    Args:
        x: The value to split. NNX and Keras objects change in place. Or a function or class that builds
            the value, which is then never whole on one rank. It is called under `jax.jit`.
        *args: The function's arguments. Give it large arrays, such as loaded weights, in this way.
        mesh: By default the active mesh, else the last that `jt.mesh` made, else all devices.
        rules: Regular expressions, each with a `PartitionSpec`. An array follows the first that is found
            in its path, such as `layers/0/up/kernel`, unless it has fewer dimensions than the spec.

    Example:
        `model, optimizer = jt.shard_model(build, rules={"up/kernel": P("data", "model")})`
    """
    layouts = Layouts(mesh, rules, "jt.shard_model")
    if _is_builder(x):
        x = keras_layouts.build(lambda: _traced(x, args, layouts), lambda: x(*args), layouts)
    elif args:
        raise TypeError(
            f"jt.shard_model was given a {type(x).__name__} and {len(args)} more argument(s), which only a "
            "function takes. To split several values, pass a tuple: jt.shard_model((model, optimizer))."
        )
    placed = []
    layouts.has_inputs_last = trees.has_equinox(x)

    def place(keys: tuple[Any, ...], leaf: Any) -> Any:
        if keras_layouts.has_variables(leaf):
            keras_layouts.split(leaf, layouts)
            keras_fit.adapt(sys.modules["keras"])
        elif trees.is_array(leaf) or _is_step_count(keys, leaf):
            path = trees.path_text(keys)
            leaf = _place(path, leaf, layouts.of(path, np.shape(leaf)))
            steady.keep(leaf)
        else:
            return leaf
        placed.append(keys)
        return leaf

    result = trees.map_leaves(place, x)
    if not placed and jax.tree.leaves(x):
        raise TypeError(
            f"jt.shard_model found no arrays in this {type(x).__name__}. Give it a pytree, an NNX object, a "
            "Keras model, or a function that returns those."
        )
    layouts.warn_of_surprises()
    return result


def _is_builder(x: Any) -> bool:
    is_model = is_nnx(x) or keras_layouts.has_variables(x)
    is_leaf = jax.tree_util.all_leaves([x]) or isinstance(x, jax.tree_util.Partial)
    return callable(x) and is_leaf and not is_model


def _is_step_count(keys: tuple[Any, ...], leaf: Any) -> bool:
    """Flax's `TrainState` starts with a Python 0, which the first step would return as an array."""
    return type(leaf) is int and keys[-1:] == (jax.tree_util.GetAttrKey("step"),) and "flax" in sys.modules


def _place(path: str, array: Any, sharding: NamedSharding) -> Any:
    if isinstance(array, jax.Array) and array.sharding == sharding:
        return array
    if isinstance(array, np.ndarray):
        return jax.make_array_from_callback(
            array.shape, sharding, lambda index: for_device(path, np.asarray(array[index]), copy=True)
        )
    array = jax.numpy.asarray(array)
    if sharding.is_fully_addressable or not array.is_fully_addressable:
        return jax.device_put(array, sharding)
    # `device_put` would first send the whole array to every rank, to compare them.
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        data = _place(path, np.asarray(jax.random.key_data(array)), sharding)
        return jax.device_put(jax.random.wrap_key_data(data, impl=jax.random.key_impl(array)), sharding)
    placed = _place(path, np.asarray(array), sharding)
    return jax_private.weakly_typed(placed) if array.weak_type else placed


def _traced(build: Callable[..., Any], args: tuple[Any, ...], layouts: Layouts) -> Any:
    """`build(*args)`, as one program in which each device computes only its own parts."""
    given, with_arguments = _partition(args)
    with_results = []

    def lay_out(keys: tuple[Any, ...], leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return leaf
        return constrain(leaf, layouts.of(trees.path_text(keys), leaf.shape))

    def build_in_parts(traced: list[Any]) -> list[Any]:
        value = build(*with_arguments(traced))
        layouts.has_inputs_last = trees.has_equinox(value)
        results, with_these = _partition(trees.map_leaves(lay_out, value))
        with_results.append(with_these)
        return results

    # NNX's own `jit` keeps the references between its objects.
    jit = sys.modules["flax.nnx"].jit if "flax.nnx" in sys.modules else jax.jit
    try:
        with jax.set_mesh(layouts.mesh):
            results = jit(build_in_parts)(given)
    except KeyError as error:
        _suggest_names(error, args)
        raise
    return with_results[-1](results)


def _partition(tree: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """The leaves that `jit` can take, and the function that puts others in their places."""
    structure: Any
    leaves, structure = jax.tree.flatten(tree, is_leaf=is_nnx)
    taken = {at: leaf for at, leaf in enumerate(leaves) if trees.is_array(leaf) or is_nnx(leaf)}
    others = {at: leaf for at, leaf in enumerate(leaves) if at not in taken}

    def combine(new: list[Any]) -> Any:
        rest = iter(new)
        return structure.unflatten(
            [others[at] if at in others else next(rest) for at in range(structure.num_leaves)]
        )

    return list(taken.values()), combine


def _suggest_names(error: KeyError, args: tuple[Any, ...]) -> None:
    wanted = error.args[0] if error.args else None
    names = [name for arg in args if isinstance(arg, dict) for name in arg if isinstance(name, str)]
    if isinstance(wanted, str) and names and wanted not in names:
        nearest = ", ".join(difflib.get_close_matches(wanted, names, cutoff=0))
        error.add_note(f"The weights have no tensor of that name. The nearest are {nearest}.")
