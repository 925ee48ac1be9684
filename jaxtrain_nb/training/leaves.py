"""Training state as a flat list of named leaves, and back. NNX and Keras objects count as their variables."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jax.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey

from . import randomness

# Each part is a dict key or attribute name, or `[index]` for a place in a sequence.
Path = list[str | int | list[int]]


def flatten(state: Any) -> list[tuple[Path, Any]]:
    """Each leaf with its path, which is the same for a module, its `nnx.State` and its pure dict."""
    found = []
    for keys, node in jax.tree.leaves_with_path(_as_pytree(state), is_leaf=_is_variable):
        for inner, leaf in jax.tree.leaves_with_path(node):
            # A variable's first key is always its `value`.
            found.append(([_part(key) for key in (*keys, *inner[1:])], _value_of(leaf)))
    return found


def refill(state: Any, leaves: Sequence[Any]) -> Any:
    """`state` with `leaves`, in `flatten`'s order. What can change in place does."""

    def choose(old: Any, new: Any) -> Any:
        if is_nnx(old):
            sys.modules["flax.nnx"].update(old, new)
        return old if is_nnx(old) or is_keras(old) else new

    holders, structure = jax.tree.flatten(_as_pytree(state))
    filled = jax.tree.unflatten(structure, map(_put, holders, leaves))
    return jax.tree.map(choose, state, filled, is_leaf=is_nnx)


def _value_of(leaf: Any) -> Any:
    if is_ref(leaf):
        return leaf[...]
    return leaf.value if is_keras(leaf) else leaf


def _put(holder: Any, value: Any) -> Any:
    if is_ref(holder):
        holder[...] = value
    elif is_keras(holder):
        holder.assign(value)
    elif randomness.is_generator(holder):
        randomness.put_state(holder, value)
    else:
        return value
    return holder


def nest(leaves: Iterable[tuple[Path, Any]]) -> Any:
    """Plain dicts and lists, for when the classes that held the leaves are not at hand."""
    leaves = list(leaves)
    if len(leaves) == 1 and not leaves[0][0]:
        return leaves[0][1]
    children: dict[Any, list[tuple[Path, Any]]] = {}
    is_sequence = False
    for (head, *rest), leaf in leaves:
        is_sequence = isinstance(head, list)
        children.setdefault(head[0] if isinstance(head, list) else head, []).append((rest, leaf))
    nested = {key: nest(child) for key, child in children.items()}
    return [nested.get(index) for index in range(max(nested) + 1)] if is_sequence else nested


def label(path: Path) -> str:
    """The path as people read it, such as `state[0]['linear']['kernel']`."""
    return "state" + "".join(f"[{part[0] if isinstance(part, list) else part!r}]" for part in path)


def _part(key: Any) -> str | int | list[int]:
    if isinstance(key, SequenceKey):
        return [key.idx]
    if isinstance(key, GetAttrKey):
        return str(key.name)
    if isinstance(key, DictKey | FlattenedIndexKey):
        return key.key if type(key.key) in (str, int) else str(key.key)  # type: ignore[return-value]
    return str(key)


def _as_pytree(state: Any) -> Any:
    def opened(keys: Any, node: Any) -> Any:
        if is_nnx(node):
            return sys.modules["flax.nnx"].state(node)
        if not is_keras(node):
            return node
        if not getattr(node, "built", True) and (problem := _why_unbuilt(node)):
            raise ValueError(f"{label([_part(key) for key in keys])} is a Keras {problem}")
        return keras_variables(node)

    return jax.tree_util.tree_map_with_path(opened, state, is_leaf=is_nnx)


def keras_variables(node: Any) -> Any:
    """By their places, since Keras numbers its names anew for each model that a process builds."""
    keras = sys.modules["keras"]
    if isinstance(node, keras.Variable):
        return node
    if isinstance(node, keras.random.SeedGenerator):
        return node.state
    if hasattr(node, "jax_state_sync"):  # During `fit`, the variables are empty without this.
        node.jax_state_sync()
    found = {"variables": list(node.variables)}
    if isinstance(optimizer := getattr(node, "optimizer", None), keras.Optimizer):
        if not optimizer.built and node.built:  # As `fit` would, at its first step.
            optimizer.build(node.trainable_variables)
        found["optimizer"] = list(optimizer.variables)
    return found


def _why_unbuilt(node: Any) -> str | None:
    keras = sys.modules["keras"]
    if isinstance(node, keras.Optimizer):
        return "optimiser that is not built. Call `optimizer.build(model.trainable_variables)` first."
    if isinstance(node, keras.Layer) and not node.variables:
        return "model that is not built, so it has no weights yet. Call it on a batch first."
    return None


def is_nnx(node: Any) -> bool:
    """Whether this is a module, an optimiser or another NNX object that changes in place."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, getattr(nnx, "Pytree", None) or nnx.Object)


def is_keras(node: Any) -> bool:
    keras = sys.modules.get("keras")
    return keras is not None and isinstance(
        node, keras.Variable | keras.Layer | keras.Optimizer | keras.Metric | keras.random.SeedGenerator
    )


def is_ref(node: Any) -> bool:
    return isinstance(node, jax.Ref)


def is_deleted(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and leaf.is_deleted()


def _is_variable(node: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, nnx.Variable)
