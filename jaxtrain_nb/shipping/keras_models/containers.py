"""Writes the containers that are part of a Keras object's own state as tuples, and makes them again.

The first item of each tuple says what it stands for. Everything else stands for itself.
"""

import gc
import weakref
from collections import OrderedDict
from typing import Any

from ...compat import keras_private

_PLAIN: dict[str, type] = {"list": list, "set": set, "dict": dict, "OrderedDict": OrderedDict}
_SIMPLE = {type(None), bool, int, float, str}
_excluded: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class Freezer:
    """Turns containers into tuples. `variables` are those whose `id` may be a key in one."""

    def __init__(self, owner: Any = None, variables: dict[int, Any] | None = None) -> None:
        self._owner = owner
        self._variables = variables or {}
        self._tracked = keras_private.tracked_containers()

    def freeze(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SIMPLE:
            return value
        if kind is tuple:
            return ("tuple", *map(self.freeze, value))
        if isinstance(value, tuple):
            # `CompileLoss.Loss` cannot be imported by its name.
            is_nested = getattr(type(self._owner), kind.__name__, None) is kind
            if hasattr(kind, "_make"):
                return ("namedtuple", kind.__name__ if is_nested else kind, *map(self.freeze, value))
            return ("itself", value)
        if self._tracked.get(kind.__name__) is kind:
            return (kind.__name__, *self._contents(value, self._freeze_tracked_item))
        if _PLAIN.get(kind.__name__) is kind:
            return (kind.__name__, *self._contents(value, self.freeze))
        return self.leaf(value)

    def leaf(self, value: Any) -> Any:
        return value

    def _freeze_tracked_item(self, value: Any) -> Any:
        """Keras copies the containers that it is assigned. A plain one was appended, and may be shared."""
        return value if type(value) in _PLAIN.values() else self.freeze(value)

    def _contents(self, container: Any, freeze: Any) -> list[Any]:
        if isinstance(container, dict):
            return [(self._key(key), freeze(value)) for key, value in container.items()]
        if isinstance(container, set):
            return [self._key(member) for member in sorted(container, key=self._order)]
        return [freeze(item) for item in container]

    def _key(self, key: Any) -> Any:
        if type(key) is int and key in self._variables:
            return ("id", self._variables[key])
        return self.freeze(key)

    def _order(self, member: Any) -> str:
        if type(member) is int and member in self._variables:
            return str(self._variables[member].path)
        return repr(member)


class Thawer:
    """The reverse of a `Freezer`. Tracked containers report to `tracker`."""

    def __init__(self, owner: Any = None, tracker: Any = None) -> None:
        self._owner = owner
        self._tracker = tracker

    def thaw(self, frozen: Any) -> Any:
        if type(frozen) is not tuple:
            return frozen
        tag, *contents = frozen
        kind: Any
        if tag == "tuple":
            return tuple(map(self.thaw, contents))
        if tag == "namedtuple":
            kind = getattr(type(self._owner), contents[0]) if isinstance(contents[0], str) else contents[0]
            return kind._make(map(self.thaw, contents[1:]))
        if tag == "id":
            return id(contents[0])
        if tag == "itself":
            return contents[0]
        kind = _PLAIN.get(tag) or keras_private.tracked_containers()[tag]
        container: Any
        if tag.lower().endswith("dict"):
            container = kind({self.thaw(key): self.thaw(value) for key, value in contents})
        else:
            container = kind([self.thaw(item) for item in contents])
        if tag not in _PLAIN:
            container.tracker = self._tracker
        return container


def variables_by_id(optimizer: Any) -> dict[int, Any]:
    """The variables that an optimiser knows by their `id`."""
    import keras

    known = {id(variable): variable for variable in vars(optimizer).get("_trainable_variables", ())}
    # Until it is built, it has nothing but the ids of those that `exclude_from_weight_decay` was given.
    wanted = vars(optimizer).get("_exclude_from_weight_decay", set()) - known.keys()
    if any(key not in _excluded for key in wanted):
        found = (each for each in gc.get_objects() if id(each) in wanted)
        _excluded.update({id(each): each for each in found if isinstance(each, keras.Variable)})
    return known | {key: _excluded[key] for key in wanted if key in _excluded}


def is_same(first: Any, second: Any) -> bool:
    """Whether two frozen values are alike. `==` would compare the contents of variables and arrays."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if type(first) is tuple:
        return len(first) == len(second) and all(map(is_same, first, second))
    return type(first) in _SIMPLE and repr(first) == repr(second)
