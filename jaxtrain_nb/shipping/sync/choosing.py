"""Which kind an object is."""

import datetime
import decimal
import enum
import fractions
import logging
import pathlib
import sys
import types
from typing import Any

import cloudpickle

from .. import arrays, generators, keras_models, parts, placements, references
from . import kinds, memory
from .kinds import Kind
from .reduced import REDUCED

_EXACT: dict[type, Kind[Any]] = {
    list: kinds.LIST,
    dict: kinds.DICT,
    set: kinds.SET,
    bytearray: kinds.BYTES,
    types.CellType: kinds.CELL,
    types.MethodType: kinds.METHOD,
    types.SimpleNamespace: kinds.INSTANCE,
}
_VALUES = (
    *(range, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, fractions.Fraction),
    *(pathlib.PurePath, kinds.Attribute),
)
_BY_IDENTITY = (types.ModuleType, types.CodeType, enum.Enum, logging.Logger, type(...), type(NotImplemented))
_MACHINERY = (f"{__package__}.table", f"{__package__}.states", "IPython.core.interactiveshell")
_PICKLE_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs__")


@parts.cached_by_class
def is_value(cls: Any) -> bool:
    """Whether instances are immutable data, of which an equal one is as good."""
    np = sys.modules.get("numpy")
    if np and issubclass(cls, np.dtype | np.generic):
        return not issubclass(cls, np.void)
    return cls in parts.ATOMS or issubclass(cls, _VALUES)


def kind_of(obj: Any) -> Kind[Any] | None:
    """None for what needs no number: a value, or something that each side has under the same name."""
    cls = type(obj)
    if cls in _EXACT:
        return _EXACT[cls]
    if arrays.is_numpy(obj):
        return memory.ARRAY
    if arrays.is_object_array(obj):
        return memory.OBJECT_ARRAY
    kind = _kind_of_instances(cls)
    if kind is None or (callable(obj) and references.exported_name(obj)):
        return None
    if kind is kinds.CLASS and not _is_made_here(obj):
        return None
    if kind is REDUCED:
        if arrays.is_jax(obj):
            return kinds.DEVICE_ARRAY
        if placements.is_placement(obj) or id(obj) in generators.aliases():
            return None
    return kinds.KERAS if keras_models.is_keras(obj) else kind


def may_change(value: Any) -> bool:
    """Whether code can change a variable that has this value without assigning it."""
    return kind_of(value) not in (None, kinds.DEVICE_ARRAY) and not (
        type(value) is tuple and parts.ATOMS.issuperset(map(type, value))
    )


@parts.cached_by_class
def _kind_of_instances(cls: Any) -> Kind[Any] | None:
    if is_value(cls) or issubclass(cls, _BY_IDENTITY) or _is_machinery(cls):
        return None
    if cls is types.FunctionType:
        return kinds.FUNCTION
    if issubclass(cls, type):
        return kinds.CLASS
    if not parts.is_open(cls) or cls in cloudpickle.Pickler.dispatch_table:
        return REDUCED
    if issubclass(cls, dict):
        return kinds.DICT_SUBCLASS
    if issubclass(cls, tuple):
        return kinds.TUPLE
    has_hooks = any(name in vars(base) for base in cls.__mro__[:-1] for name in _PICKLE_HOOKS)
    is_jax = str(cls.__module__).startswith("jax")
    return REDUCED if has_hooks or is_jax or issubclass(cls, list | set) else kinds.INSTANCE


def _is_machinery(cls: type) -> bool:
    """Variables lead to the shell and to our own records, in which nothing may ever be replaced."""
    return any(base.__module__ in _MACHINERY for base in cls.__mro__)


def _is_made_here(cls: type) -> bool:
    """Whether a class that has no importable name travels as code."""
    module = sys.modules.get(cls.__module__)
    is_native = not cls.__flags__ & references.HEAP_TYPE
    return not is_native and not (
        module and references.is_importable(module) and references.alias_of(cls, module)
    )
