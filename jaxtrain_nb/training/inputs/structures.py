"""A pytree's structure as JSON, for a rank that has no row of its own to learn it from.

Classes go by name, and are looked for only among those that the process has loaded. So nothing
that arrives is imported or run.
"""

import ast
import collections
from collections.abc import Iterator
from typing import Any

import jax

from ...compat import jax_private


def encode(structure: Any) -> Any:
    node = structure.node_data()
    if node is None:
        return None
    kind, details = node
    fields = kind._fields if issubclass(kind, tuple) and hasattr(kind, "_fields") else None
    return [_name(kind), fields, repr(details), [encode(child) for child in structure.children()]]


def decode(encoded: Any) -> Any:
    if encoded is None:
        return jax.tree.structure(0)
    name, fields, details, children = encoded
    try:
        node = _find_class(name, fields), ast.literal_eval(details)
    except (LookupError, ValueError, SyntaxError):
        raise ValueError(
            f"Rank {jax.process_index()} has no rows, and cannot make filler rows of the class {name} "
            "without one. Give every rank a row, or yield dicts or tuples."
        ) from None
    return jax.tree_util.PyTreeDef.from_node_data_and_children(
        jax.tree_util.default_registry, node, [decode(child) for child in children]
    )


def _find_class(name: str, fields: list[str] | None) -> type:
    known: list[type] = [dict, list, tuple, type(None), *jax_private.pytree_registry(), *_subclasses(tuple)]
    for kind in reversed(known):  # A cell that is run again defines a newer class of the same name.
        if _name(kind) == name and (fields is None or list(getattr(kind, "_fields", ())) == fields):
            return kind
    if fields is None:
        raise LookupError(name)
    # Some libraries make a named tuple's class when they yield the first row.
    return collections.namedtuple(name.rpartition(".")[2], fields, rename=True)  # type: ignore[return-value]


def _subclasses(kind: type) -> Iterator[type]:
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield child
        yield from _subclasses(child)


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
