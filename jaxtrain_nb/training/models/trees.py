"""The arrays in a pytree, in NNX objects and in Keras variables, each under a path."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ..leaves import is_nnx


def is_array(value: Any) -> bool:
    """Whether this is an array that a device can hold."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "OSUTMm"
    return isinstance(value, jax.Array)


def is_keras(value: Any, kind: str) -> bool:
    """Whether this is an instance of the class `keras.<kind>`."""
    return isinstance(value, getattr(sys.modules.get("keras"), kind, ()))


def has_equinox(tree: Any) -> bool:
    def is_module(node: Any) -> bool:
        return isinstance(node, getattr(sys.modules.get("equinox"), "Module", ()))

    return "equinox" in sys.modules and any(map(is_module, jax.tree.leaves(tree, is_leaf=is_module)))


def path_text(keys: tuple[Any, ...], separator: str = "/") -> str:
    """Such as `layers/0/kernel`. The last key of an NNX variable, which is always `value`, is left out."""
    if keys and keys[-1] == jax.tree_util.GetAttrKey("value"):
        keys = keys[:-1]
    return jax.tree_util.keystr(keys, simple=True, separator=separator)


def map_leaves(function: Callable[[tuple[Any, ...], Any], Any], tree: Any) -> Any:
    """`tree`, with `function(keys, leaf)` for each leaf. NNX objects change in place, so they keep ties."""

    def visit(keys: tuple[Any, ...], node: Any) -> Any:
        if not is_nnx(node):
            return function(keys, node)
        nnx = sys.modules["flax.nnx"]
        nnx.update(
            node, jax.tree.map_with_path(lambda inner, leaf: function(keys + inner, leaf), nnx.state(node))
        )
        return node

    return jax.tree.map_with_path(visit, tree, is_leaf=is_nnx)


def as_pytree(tree: Any) -> Any:
    """`tree`, with each Keras variable as its array, and each Keras layer as a dict of those by path."""

    def visit(node: Any) -> Any:
        if is_keras(node, "Layer"):
            return {variable.path: variable.value for variable in node.weights}
        return node.value if is_keras(node, "Variable") else node

    return jax.tree.map(visit, tree)
