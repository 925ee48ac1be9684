"""Moves the contents of a loaded copy into the notebook's own objects, so that every name sees them."""

import functools
import gc
import operator
import sys
import types
import weakref
from collections import OrderedDict
from typing import Any

from .. import arrays, keras_models
from . import marks, parts
from .surveys import survey


class Graft:
    """Where an object of the copy cannot be moved, it is used itself: values are right either way."""

    def __init__(self) -> None:
        # By `id`. Each entry holds the copy's object too, so that no other gets its `id`.
        self._twins: dict[int, tuple[Any, Any]] = {}
        self._done: dict[int, tuple[Any, Any]] = {}
        self._taken: set[int] = set()
        self._left: set[int] = set()

    def pair(self, new: Any, old: Any, writable: bool) -> None:
        """`new` began as a copy of what the notebook had where it now has `old`."""
        if (
            old is new
            or not _is_same_kind(old, new)
            or id(old) in self._taken
            or parts.is_shared_by_name(old)
        ):
            return
        if writable and _can_take(old, new):
            self._twins[id(new)] = new, old
        elif _is_alike(old, new, self._left):
            self._done[id(new)] = new, old
        else:
            return
        self._taken.add(id(old))

    def leave(self, old: Any) -> None:
        """The copy holds this object of the notebook's already."""
        self._done[id(old)] = old, old
        self._left.add(id(old))

    def convert(self, new: Any) -> Any:
        """What stands for `new` in the notebook, brought up to date."""
        kind: Any = type(new)
        if kind in parts.ATOMS:
            return new
        if id(new) in self._done:
            return self._done[id(new)][1]
        target = self._twins.get(id(new), (new, new))[1]
        self._done[id(new)] = new, target
        if parts.is_shared_by_name(new):
            return new
        if keras_models.is_keras(new):
            if target is not new:
                keras_models.update(target, new)
            return target
        if target is new and (rebuilt := self._rebuild(new)) is not new:
            self._done[id(new)] = new, rebuilt
            return rebuilt
        if parts.is_open(kind) or kind is types.FunctionType:
            self._fill_items(target, new)
            self._fill_attributes(target, new)
        elif target is not new:
            _copy_native(target, new)
        return target

    def _rebuild(self, new: Any) -> Any:
        """Something that cannot be changed, made again if it holds an object that has a twin."""
        kind: Any = type(new)
        if issubclass(kind, tuple) and parts.is_open(kind) and not parts.dict_of(new):
            held, make = list(tuple.__iter__(new)), lambda *items: tuple.__new__(kind, items)
        elif kind is types.MethodType:
            held, make = [new.__func__, new.__self__], kind
        elif kind is weakref.ref and new() is not None:
            held, make = [new()], kind
        elif kind is functools.partial:
            state = new.__reduce__()[2]
            new.__setstate__(self.convert(state))
            return new
        else:
            if kind.__name__ == "PjitFunction":
                self.convert(new.__wrapped__)
            return new
        converted = [self.convert(item) for item in held]
        return new if all(map(operator.is_, held, converted)) else make(*converted)

    def _fill_items(self, target: Any, new: Any) -> None:
        container = parts.container_type(new)
        if type(new) is types.FunctionType:
            for old_cell, cell in zip(target.__closure__ or (), new.__closure__ or (), strict=True):
                for value in gc.get_referents(cell):
                    old_cell.cell_contents = self.convert(value)
        if container in (None, tuple):
            return
        is_mapping = container in (dict, OrderedDict)
        held = (
            [x for pair in container.items(new) for x in pair] if is_mapping else [*container.__iter__(new)]
        )
        converted = [self.convert(item) for item in held]
        if target is new and all(map(operator.is_, held, converted)):
            return
        container.clear(target)
        if is_mapping:
            for key, value in zip(converted[::2], converted[1::2], strict=True):
                container.__setitem__(target, key, value)
        else:
            (container.update if container is set else container.extend)(target, converted)

    def _fill_attributes(self, target: Any, new: Any) -> None:
        kind: Any = type(target)
        held, slots = parts.attributes_of(new), parts.slots_of(kind)
        own = set() if target is new else _never_sent(target)
        for name, value in held.items():
            converted = self.convert(value)
            if (target is new and converted is value) or (name in own and value is None):
                continue
            if name in slots:
                slots[name].__set__(target, converted)
            else:
                parts.dict_of(target)[name] = converted
        for name in parts.attributes_of(target).keys() - held.keys() - own:
            if name in slots:
                slots[name].__delete__(target)
            else:
                del parts.dict_of(target)[name]


def _never_sent(old: Any) -> set[str]:
    """The attributes that an object's `__getstate__` holds back, such as a lock or an open file."""
    kind: Any = type(old)
    if kind.__getstate__ is object.__getstate__ or not isinstance(state := old.__getstate__(), dict):
        return set()
    held = parts.attributes_of(old)
    if not state.keys() <= held.keys():  # It has names of its own for them, so it does not say.
        return set()
    return {name for name, value in held.items() if value is not None and state.get(name) is None}


def _is_same_kind(old: Any, new: Any) -> bool:
    return type(old) is type(new) or (arrays.is_numpy(old) and arrays.is_numpy(new))


def _can_take(old: Any, new: Any) -> bool:
    kind: Any = type(new)
    if arrays.is_numpy(new):
        # One that is the same is left alone: it may be a stale view of another that is written.
        fits = (old.shape, old.dtype) == (new.shape, new.dtype)
        return fits and old.flags.writeable and not arrays.same_bytes(old, new)
    if keras_models.is_keras(new):
        return keras_models.can_update(old, new)
    if kind is types.FunctionType:
        return _has_same_code(old, new)
    if not parts.is_open(kind):
        return _is_generator(new) or _is_tensor(old, new)
    if parts.container_type(new):
        return not issubclass(kind, tuple)
    if getattr(vars(kind).get("__dataclass_params__"), "frozen", False):
        return False
    # One that pickles in its own way may stand for something that others share, as a logger does.
    return kind is types.SimpleNamespace or (
        kind.__reduce__ is object.__reduce__ and kind.__reduce_ex__ is object.__reduce_ex__
    )


def _is_generator(obj: Any) -> bool:
    module = type(obj).__module__
    return module == "random" or (module.startswith("numpy.random") and "Seed" not in type(obj).__name__)


def _is_tensor(old: Any, new: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(new, torch.Tensor) and (old.shape, old.dtype) == (new.shape, new.dtype))


def _copy_native(old: Any, new: Any) -> None:
    if arrays.is_numpy(new):
        old[...] = new
    elif not _is_generator(new):
        old.data.copy_(new.data)
    elif hasattr(new, "bit_generator"):
        old.bit_generator.state = new.bit_generator.state
    else:
        old.__setstate__(new.__getstate__())


def _has_same_code(old: types.FunctionType, new: types.FunctionType) -> bool:
    ours, theirs = ((each.__code__, each.__defaults__, each.__kwdefaults__) for each in (old, new))
    return _is_alike(ours, theirs, set())


def _is_alike(old: Any, new: Any, shared: set[int]) -> bool:
    """Whether two values pickle alike. `shared` are the `id`s of objects that need no look."""

    def stand_in(obj: Any) -> int | None:
        return hash(obj) if type(obj) is str else id(obj) if id(obj) in shared else None

    ours, theirs = survey(old, stand_in), survey(new, stand_in)
    if ours.error or ours.digest != theirs.digest:
        return False
    if any(arrays.is_jax(each) and each.is_deleted() for each in ours.arrays):
        return False
    return all(map(arrays.same_bytes, map(marks.on_host, ours.arrays), map(marks.on_host, theirs.arrays)))
