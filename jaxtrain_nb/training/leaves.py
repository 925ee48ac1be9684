"""Training state as a flat list of named leaves, and back. NNX objects count as their state."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jax.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey

# Each part is a dict key or attribute name, or `[index]` for a place in a sequence.
Path = list[str | int | list[int]]


def flatten(state: Any) -> list[tuple[Path, Any]]:
    """Each leaf with its path, which is the same for a module, its `nnx.State` and its pure dict."""
    found = []
    for keys, node in jax.tree.leaves_with_path(_as_pytree(state), is_leaf=_is_variable):
        for inner, leaf in jax.tree.leaves_with_path(node):
            # A variable's first key is always its `value`.
            found.append(([_part(key) for key in (*keys, *inner[1:])], leaf))
    return found


def refill(state: Any, leaves: Sequence[Any]) -> Any:
    """`state` with `leaves`, in `flatten`'s order. NNX modules and optimisers change in place."""

    def choose(old: Any, new: Any) -> Any:
        if not _is_live(old):
            return new
        sys.modules["flax.nnx"].update(old, new)
        return old

    filled = jax.tree.unflatten(jax.tree.structure(_as_pytree(state)), leaves)
    return jax.tree.map(choose, state, filled, is_leaf=_is_live)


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
    return jax.tree.map(
        lambda node: sys.modules["flax.nnx"].state(node) if _is_live(node) else node, state, is_leaf=_is_live
    )


def _is_live(node: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, getattr(nnx, "Pytree", None) or nnx.Object)


def _is_variable(node: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, nnx.Variable)
