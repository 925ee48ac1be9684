"""A digest of a value's whole contents and of how its objects are joined, to compare across processes."""

import hashlib
import pickle
import types
from collections.abc import Callable
from typing import Any

from . import kinds, states
from .choosing import is_value
from .kinds import Kind
from .states import Inline, Node, State


class _Digester(pickle.Pickler):
    """Pickles states with no memo, so that it does not matter which equal texts are one object."""

    def __init__(self, sink: Any, device_array: Callable[[Any], Any]) -> None:
        super().__init__(sink, protocol=5)
        self.fast = True
        self.nodes: list[Node] = []
        self._places: dict[Node, int] = {}
        self._device_array = device_array

    def add_all(self) -> None:
        """Those that have been met, and then those that they lead to."""
        done = 0
        while batch := self.nodes[done:]:
            done += len(batch)
            self.dump(list(map(self._contents, batch)))

    def _contents(self, node: Node) -> Any:
        if node.kind is kinds.DEVICE_ARRAY:
            return None if node.obj is None else self._device_array(node.obj)
        return type(node.held).__name__, _in_fixed_order(node.kind, node.state or ())

    def reducer_override(self, obj: Any) -> Any:
        cls: Any = type(obj)
        if cls is Node:
            if obj not in self._places:
                self._places[obj] = len(self.nodes)
                self.nodes.append(obj)
            return slice, (self._places[obj],)
        if obj is slice:
            return NotImplemented
        if cls is Inline:
            return slice, (obj.cls.__name__, _in_fixed_order(obj.kind, obj.state))
        if cls is types.CodeType:
            return slice, (obj.co_qualname, obj.co_code, (obj.co_names, obj.co_consts))
        if cls is not type and is_value(cls):
            return slice, (cls.__name__, repr(obj))
        return slice, (cls.__name__, getattr(obj, "__name__", None) or getattr(obj, "name", None))


class _Sink:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.write = self.digest.update


def fingerprint(token: Any, device_array: Callable[[Any], Any]) -> tuple[str, list[Node]]:
    """The digest of a scanned value, and its nodes in an order that any equal value has too.

    `device_array` gives plain data that stands for a JAX array.
    """
    sink = _Sink()
    digester = _Digester(sink, device_array)
    digester.dump(token)
    digester.add_all()
    return sink.digest.hexdigest()[:32], digester.nodes


def structure(nodes: list[Node]) -> str:
    """A digest of how these nodes are joined, which leaves out the numbers and texts in them."""
    places, digest = {node: place for place, node in enumerate(nodes)}, hashlib.sha256()
    for node in nodes:
        state = node.state or ()
        children = [places.get(child, child.number) for child in states.children(state)]
        keys = (
            [key for key in state[: len(state) // 2] if type(key) is str]
            if node.kind.keyed and children
            else []
        )
        digest.update(repr((type(node.obj).__name__, keys, children)).encode(errors="replace"))
    return digest.hexdigest()[:32]


def _in_fixed_order(kind: Kind[Any], state: State) -> Any:
    """The order of a set's texts differs between processes, and NNX changes that of its attributes."""
    if not kind.keyed or not (kind is kinds.SET or kind.has_temporaries):
        return state
    entries = kinds.as_entries(state).items()
    return sorted(entries, key=lambda entry: "" if type(entry[0]) is Node else repr(entry[0]))
