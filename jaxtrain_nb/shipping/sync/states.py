"""An object's state: its own contents, with each child written as its node."""

import operator
import pickle
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .. import arrays
from ..parts import ATOMS
from . import kinds
from .choosing import is_value
from .kinds import Kind, Part

State = tuple[Any, ...]


class Node:
    """One object in a table.

    Attributes:
        held: The object; for a JAX array, a weak reference to it.
        key: Its place in the table.
        state: Its state when it was last scanned, or None if it never was.
        number: What both sides call it. An object without one is private: it is compared like any
            other, but the other side has at most a copy of it, inside the objects that hold it.
        delivery: The id of the delivery that gave it its number.
        home: The variable through which it was first found.
        holders: The nodes whose states have held it. Some may no longer.
        is_heavy: Whether it must be freed soon after the user's code drops it, since it leads to much
            memory or to an object with `__del__`.
    """

    __slots__ = ("delivery", "held", "holders", "home", "is_heavy", "key", "kind", "number", "scan", "state")

    def __init__(self, obj: Any, kind: Kind[Any], home: str) -> None:
        self.held: Any = weakref.ref(obj) if kind is kinds.DEVICE_ARRAY else obj
        self.key = id(obj)
        self.kind = kind
        self.home = home
        self.state: State | None = None
        self.number: int | None = None
        self.delivery: str | None = None
        self.holders: list[Node] = []
        self.is_heavy = False
        self.scan: object = None

    @property
    def obj(self) -> Any:
        """None once it is gone."""
        return self.held() if self.kind is kinds.DEVICE_ARRAY and self.held else self.held

    @property
    def is_shared(self) -> bool:
        return self.number is not None or self.kind is kinds.VARIABLE


@dataclass(frozen=True, eq=False)
class Inline:
    """The state of a temporary object, as a part of its owner's."""

    cls: type
    state: State
    kind: Kind[Any] = kinds.CONSTANT


def is_plain_tuple(part: Any) -> bool:
    """A tuple of atoms is a value like them."""
    return type(part) is tuple and ATOMS.issuperset(map(type, part))


def children(state: State | None) -> Iterator[Node]:
    for token in state or ():
        if type(token) is Node:
            yield token
        elif type(token) is Inline:
            yield from children(token.state)


def with_node_replaced(state: State, old: Node, new: Node) -> State:
    def replaced(token: Any) -> Any:
        if type(token) is Inline:
            return Inline(token.cls, with_node_replaced(token.state, old, new), token.kind)
        return new if token is old else token

    return tuple(map(replaced, state))


def keys_holding(holder: Node, wanted: set[Node]) -> list[Any]:
    """The keys of the entries that hold any of these nodes."""
    state = holder.state or ()
    if not holder.kind.keyed:
        return [] if wanted.isdisjoint(children(state)) else [Part.WHOLE]
    return [entry[0] for entry in kinds.as_entries(state).items() if not wanted.isdisjoint(children(entry))]


def differences(kind: Kind[Any], old: State, new: State) -> list[Any]:
    """The keys of the entries that differ. `Part.KEYS` is among them if the keys themselves do."""
    if _is_same_state(old, new):
        return []
    if not kind.keyed:
        return [Part.WHOLE]
    before, after = kinds.as_entries(old), kinds.as_entries(new)
    keys = [key for key, value in after.items() if key not in before or not is_same(before[key], value)]
    keys += [key for key in before if key not in after]
    same_keys = _is_same_state((*before,), (*after,)) if kind.ordered else before.keys() == after.keys()
    return keys if same_keys else [*keys, Part.KEYS]


def is_same(old: Any, new: Any) -> bool:
    """Whether two tokens of a state stand for the same thing. 1 is not True, and -0.0 is not 0.0."""
    cls: Any = type(old)
    if old is new:
        return True
    if cls is not type(new):
        return False
    if cls in (int, str, bytes):
        return bool(old == new)
    if cls is tuple:
        return _is_same_state(old, new)
    if cls is Inline:
        return old.cls is new.cls and not differences(old.kind, old.state, new.state)
    if cls is Node:
        return _is_same_array(old, new)
    return is_value(cls) and pickle.dumps(old) == pickle.dumps(new)


def _is_same_state(old: State, new: State) -> bool:
    return len(old) == len(new) and (all(map(operator.is_, old, new)) or all(map(is_same, old, new)))


def _is_same_array(old: Node, new: Node) -> bool:
    """A jitted function gives new arrays even for what it only read. On a CPU that can be seen for free.

    The state of a JAX array is the NumPy array that it arrived as, if it did.
    """
    if old.kind is not kinds.DEVICE_ARRAY or new.kind is not kinds.DEVICE_ARRAY or not old.state:
        return False
    array, (form, host) = new.obj, old.state
    if array is None or form != arrays.form_of(array) or not arrays.is_on_host(array):
        return False
    return arrays.same_bytes(arrays.on_host(array), host)


def object_for(token: Any) -> Any:
    """What a key of a state stands for."""
    return token.obj if type(token) is Node else token
