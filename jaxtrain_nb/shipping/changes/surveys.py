"""A value's state in brief: a digest of its pickle, with the arrays set aside and not read."""

import hashlib
import pickle
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from .. import arrays, generators, keras_models, objects, placements
from . import parts


class TooLarge(Exception):
    """A value has passed the size that it may take."""


@dataclass
class Survey:
    """`size` is that of the pickle alone. `error` is why the survey is not complete, if it is not."""

    digest: bytes = b""
    size: int = 0
    arrays: list[Any] = field(default_factory=list)
    error: Exception | None = None


class _Sink:
    def __init__(self, most: float) -> None:
        self.digest, self.size, self._most = hashlib.sha256(), 0, most

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.size += view.nbytes
        if self.size > self._most:
            raise TooLarge
        self.digest.update(view)


class _Surveyor(pickle.Pickler):
    dispatch_table = cloudpickle.Pickler.dispatch_table

    def __init__(self, sink: _Sink) -> None:
        super().__init__(sink, protocol=5)
        self.arrays: list[Any] = []
        self._global_generators = generators.aliases()

    def reducer_override(self, obj: Any) -> Any:
        kind: Any = type(obj)
        if obj is list:
            return NotImplemented
        if arrays.is_numpy(obj) or arrays.is_jax(obj):
            self.arrays.append(obj)
            return _as_list(f"{arrays.is_jax(obj)} {obj.dtype} {obj.shape}")
        if kind is types.CodeType:
            return _as_list(
                obj.co_qualname, obj.co_code.hex(), *obj.co_names, *obj.co_freevars, *obj.co_consts
            )
        if kind is types.MethodType:
            return _as_list(obj.__func__, obj.__self__)
        if parts.is_shared_by_name(obj) or id(obj) in self._global_generators:
            return _as_list(id(obj))
        if keras_models.is_keras(obj):
            return _as_list(id(obj), *keras_models.state_of(obj))
        if placements.is_placement(obj):
            return _as_list(hash(obj))
        if kind is types.FunctionType:
            # Not a library's attributes, such as the caches of `functools.singledispatch`.
            held = [] if objects.reduce_dispatcher(obj) else [value for _, value in parts.parts_of(obj)]
            return _as_list(obj.__code__, obj.__defaults__, obj.__kwdefaults__, *held)
        reduction = objects.reduce_object(obj)
        if reduction is NotImplemented and parts.is_open(kind) and kind not in self.dispatch_table:
            reduction = obj.__reduce_ex__(5)
        return _in_order(reduction)


def _in_order(reduction: Any) -> Any:
    """With its attributes sorted. NNX sets them anew, in another order, at every jitted call."""
    if isinstance(reduction, tuple) and len(reduction) > 2 and type(state := reduction[2]) is dict:
        return (*reduction[:2], sorted(state.items(), key=lambda item: str(item[0])), *reduction[3:])
    return reduction


class _SkeletonSurveyor(_Surveyor):
    def __init__(self, sink: _Sink, stand_in: Callable[[Any], int | None]) -> None:
        self._stand_in = stand_in
        super().__init__(sink)

    def persistent_id(self, obj: Any) -> int | None:
        return self._stand_in(obj)


def _as_list(*items: Any) -> tuple[Any, ...]:
    """Pickle writes a list's items after it has noted the list, so they may lead back to it."""
    return list, (), None, iter(items)


def survey(value: Any, stand_in: Callable[[Any], int | None] | None, most: float = float("inf")) -> Survey:
    """Where `stand_in` gives a number for an object, that is all that is noted of it."""
    sink = _Sink(most)
    surveyor = _SkeletonSurveyor(sink, stand_in) if stand_in else _Surveyor(sink)
    try:
        surveyor.dump(value)
    except Exception as error:
        return Survey(b"", sink.size, surveyor.arrays, error)
    return Survey(sink.digest.digest(), sink.size, surveyor.arrays)
