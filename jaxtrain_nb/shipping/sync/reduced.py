"""Objects that pickle in a way of their own. Their contents are the pieces of their reduction."""

import logging
import sys
from collections import deque
from collections.abc import Collection
from typing import Any

import cloudpickle

from .. import arrays, copies, objects, parts
from .kinds import Entries, Kind, Part, flat, set_attributes

_log = logging.getLogger(__name__)
# NNX makes these anew at every jitted call, also for a model that the call only reads.
_NNX_BOOKKEEPING = ("PytreeState", "TraceState", "HashableMapping")


class _Reduced(Kind[Any]):
    keyed = has_temporaries = may_copy = True

    def read(self, obj: Any) -> tuple[Any, ...]:
        try:
            reduction: Any = _reduction(obj)
            if not isinstance(reduction, tuple):  # The name of a global.
                return ()
            make, arguments, state, items, pairs, setter = (reduction + (None,) * 4)[:6]
            entries: Entries = {Part.CONSTRUCTOR: [make, setter, *arguments]}
            if type(state) is dict and state and all(type(key) is str for key in state):
                entries.update(state)
            elif state is not None:
                entries[Part.STATE] = state
            if items is not None:
                entries[Part.ITEMS] = list(items)
            if pairs is not None:
                entries[Part.PAIRS] = list(pairs)
        except Exception as error:  # It cannot travel, which is reported if it ever has to.
            _log.debug("A %s is not compared: %s", type(obj).__name__, error)
            return ()
        return flat(entries)

    def owns(self, obj: Any, part: Any) -> bool:
        library = _library_of(obj)
        if library == "pandas":  # Frames share their memory until one is written to, and must not travel so.
            inner = part[0] if type(part) in (tuple, list) and part else part
            return arrays.is_ndarray(part) or type(part) is slice or _library_of(inner) == "pandas"
        if type(part) is dict:
            return parts.is_open(type(obj)) and part is parts.attributes_of(obj).get("_var_metadata")
        return _library_of(part) == "flax" and type(part).__name__ in _NNX_BOOKKEEPING

    def write(self, obj: Any, contents: Any, changed: Collection[Any]) -> Any:
        container = next((each for each in (list, deque) if isinstance(obj, each)), None)
        needs_new = Part.CONSTRUCTOR in changed or Part.PAIRS in changed
        # An array's own `__setstate__` would free the memory under its views.
        if needs_new or (Part.ITEMS in changed and not container) or arrays.is_ndarray(obj):
            new = _build(contents)
            kept = _move_into(obj, new)
            copies.never_finalize([new if kept is obj else obj])
            return kept
        if container and Part.ITEMS in changed:
            container.clear(obj)
            container.extend(obj, contents[Part.ITEMS])
        _update_state(obj, contents, [key for key in changed if type(key) is not Part])
        return obj


REDUCED = _Reduced()


def _library_of(obj: Any) -> str:
    return str(type(obj).__module__).partition(".")[0]


def _reduction(obj: Any) -> Any:
    if objects.is_block_manager(obj):  # The packer's reduction would copy it.
        return obj.__reduce_ex__(5)
    reduction = objects.reduce_object(obj)
    if reduction is not NotImplemented:
        return reduction
    reducer = cloudpickle.Pickler.dispatch_table.get(type(obj))
    return reducer(obj) if reducer else obj.__reduce_ex__(5)


def _state_in(contents: Entries) -> Any:
    named = {key: value for key, value in contents.items() if type(key) is not Part}
    return named or contents.get(Part.STATE)


def _set_state(obj: Any, contents: Entries) -> None:
    state, setter = _state_in(contents), contents[Part.CONSTRUCTOR][1]
    if state is None:
        return
    if setter:
        setter(obj, state)
    elif hasattr(type(obj), "__setstate__"):
        obj.__setstate__(state)
    else:
        objects.set_plain_state(obj, state)


def _update_state(obj: Any, contents: Entries, names: list[Any]) -> None:
    """Give a living object its new state. What its `__getstate__` holds back, such as a lock, stays."""
    if not parts.is_open(type(obj)):
        _set_state(obj, contents)
    elif not hasattr(type(obj), "__setstate__") and Part.STATE not in contents:
        set_attributes(obj, contents, names)
    else:
        before = parts.attributes_of(obj)
        set_attributes(obj, {}, before)  # `__setstate__` expects an empty object, as pickle gives it.
        try:
            _set_state(obj, contents)
        except BaseException:
            set_attributes(obj, before, before)
            raise
        for name, value in before.items():
            if parts.attributes_of(obj).get(name) is None and value is not None and name not in names:
                _put_back_if_held_back(obj, name, value)


def _put_back_if_held_back(obj: Any, name: str, value: Any) -> None:
    """If an attribute shows in the state, the other side has removed it. Otherwise it never crossed."""
    now, without = parts.attributes_of(obj), REDUCED.read(obj)
    set_attributes(obj, {name: value}, [name])
    if without and _count_parts(REDUCED.read(obj)) != _count_parts(without):
        set_attributes(obj, now, [name])


def _count_parts(value: Any, depth: int = 4) -> int:
    if type(value) not in (tuple, list, dict) or depth == 0:
        return int(value is not None)
    return 1 + sum(_count_parts(part, depth - 1) for part in (flat(value) if type(value) is dict else value))


def _build(contents: Entries) -> Any:
    """A new object, made as pickle would make it."""
    make, _, *arguments = contents[Part.CONSTRUCTOR]
    obj = make(*arguments)
    for item in contents.get(Part.ITEMS, ()):
        obj.append(item)
    for key, value in contents.get(Part.PAIRS, ()):
        obj[key] = value
    _set_state(obj, contents)
    return obj


def _move_into(old: Any, new: Any) -> Any:
    """Give `old` all that `new` holds. Returns `new` if that cannot be done."""
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(old, torch.Tensor)
    if type(old) is not type(new):
        return new
    if is_tensor or arrays.is_ndarray(old) or arrays.is_ref(old):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            return new
        if arrays.is_ndarray(old) and not old.flags.writeable:
            return new
        (old.data if is_tensor else old)[...] = new[...]
        return old
    container = parts.container_type(old)
    if not parts.is_open(type(old)) or container not in (None, set):
        return new
    if container is set:
        set.clear(old)
        set.update(old, new)
    attributes = parts.attributes_of(new)
    set_attributes(old, attributes, {*attributes, *parts.attributes_of(old)})
    return old
