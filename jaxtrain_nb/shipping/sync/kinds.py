"""How to read each kind of object's own contents, and how to write them back in place."""

import contextlib
import enum
import functools
import gc
import operator
import types
from collections import OrderedDict, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from .. import classes, keras_models, objects, parts

T = TypeVar("T")
Entries = dict[Any, Any]


class Part(enum.Enum):
    """The keys of entries that are neither items nor attributes. Stored snapshots name these."""

    # All the contents of an object that has no keys, such as a list or an array.
    WHOLE = 1
    # The keys of an object that has some, in order.
    KEYS = 2
    # The array whose memory a view shares.
    BASE = 3
    CLASS = 4
    # The pieces of a pickle's reduction.
    CONSTRUCTOR = 5
    STATE = 6
    ITEMS = 7
    PAIRS = 8


@dataclass(frozen=True)
class Attribute:
    """The key of an attribute, in an object whose items are keyed by text too."""

    name: str


class Variable(NamedTuple):
    """A name in a namespace, as an object whose only content is the name's value."""

    namespace: dict[str, Any]
    name: str


class Kind(Generic[T]):
    """One way to look into objects. This base class is for those that have no contents to compare."""

    # Whether `read` gives keys followed by as many values. Changes to different keys can be merged.
    keyed = False
    # Whether a new order of the same keys is a change.
    ordered = False
    # Whether `write` has to make another object.
    immutable = False
    # Whether `read` gives temporary objects, which are a part of their owner and get no number.
    has_temporaries = False
    # Whether the other side's object may hold copies of its children, or values computed from them.
    may_copy = False
    # Whether states hold the object itself and not its node, since each side has it under one name.
    is_constant = False

    def read(self, obj: T) -> tuple[Any, ...]:
        return ()

    def write(self, obj: T, contents: Any, changed: Collection[Any]) -> Any:
        """Give `obj` these contents: `Entries` if it is keyed, or else what `read` gives.

        Returns:
            `obj`, or the object that must replace it.
        """
        return obj

    def owns(self, obj: T, part: Any) -> bool:
        """Whether a part counts as a temporary, although the object holds on to it."""
        return False

    def entries(self, obj: T) -> Entries:
        """The contents by key, for any kind."""
        contents = self.read(obj)
        return as_entries(contents) if self.keyed else {Part.WHOLE: contents}


def as_entries(contents: tuple[Any, ...]) -> Entries:
    half = len(contents) // 2
    return dict(zip(contents[:half], contents[half:], strict=True))


def flat(entries: Entries) -> tuple[Any, ...]:
    return (*entries, *entries.values())


def label_of(owner: Any, name: Any) -> str:
    """An attribute of a module, or of a class in one, as users know it."""
    prefix = f"{owner.__module__}.{owner.__qualname__}" if isinstance(owner, type) else owner.__name__
    return f"{prefix}.{name}"


def set_attributes(obj: Any, attributes: Entries, changed: Collection[Any]) -> None:
    """Set or remove the `changed` attributes, past any hook of the object's class."""
    slots = parts.slots_of(type(obj))
    for name in [name for name in attributes if name in changed]:
        if name in slots:
            slots[name].__set__(obj, attributes[name])
        else:
            parts.dict_of(obj)[name] = attributes[name]
    for name in [name for name in changed if name not in attributes]:
        if name in slots:
            with contextlib.suppress(AttributeError):  # It has no value here either.
                slots[name].__delete__(obj)
        else:
            parts.dict_of(obj).pop(name, None)


class _Variable(Kind[Variable]):
    def read(self, obj: Variable) -> tuple[Any, ...]:
        return (obj.namespace[obj.name],) if obj.name in obj.namespace else ()

    def write(self, obj: Variable, contents: Any, changed: Collection[Any]) -> Any:
        if contents:
            obj.namespace[obj.name] = contents[0]
        else:
            obj.namespace.pop(obj.name, None)
        return obj


class _List(Kind[list[Any]]):
    read = staticmethod(tuple)  # type: ignore[assignment]

    def write(self, obj: list[Any], contents: Any, changed: Collection[Any]) -> Any:
        obj[:] = contents
        return obj


class _Bytes(Kind[bytearray]):
    has_temporaries = True

    def read(self, obj: bytearray) -> tuple[Any, ...]:
        return (bytes(obj),)

    def write(self, obj: bytearray, contents: Any, changed: Collection[Any]) -> Any:
        obj[:] = contents[0]
        return obj


class _Tuple(Kind[tuple[Any, ...]]):
    immutable = True

    def read(self, obj: tuple[Any, ...]) -> tuple[Any, ...]:
        return (type(obj), *tuple.__iter__(obj))

    def write(self, obj: tuple[Any, ...], contents: Any, changed: Collection[Any]) -> Any:
        return tuple.__new__(contents[0], contents[1:])


class _Method(Kind[types.MethodType]):
    immutable = True

    def read(self, obj: types.MethodType) -> tuple[Any, ...]:
        return obj.__func__, obj.__self__

    def write(self, obj: types.MethodType, contents: Any, changed: Collection[Any]) -> Any:
        return types.MethodType(*contents)


class _Cell(Kind[types.CellType]):
    def read(self, obj: types.CellType) -> tuple[Any, ...]:
        return tuple(gc.get_referents(obj))

    def write(self, obj: types.CellType, contents: Any, changed: Collection[Any]) -> Any:
        if contents:
            obj.cell_contents = contents[0]
        else:
            del obj.cell_contents
        return obj


class _Set(Kind[set[Any]]):
    keyed = True

    def read(self, obj: set[Any]) -> tuple[Any, ...]:
        return (*obj, *[None] * len(obj))

    def write(self, obj: set[Any], contents: Any, changed: Collection[Any]) -> Any:
        obj.difference_update([member for member in obj if member not in contents])
        obj.update(list(contents))
        return obj


class _Dict(Kind[Entries]):
    keyed = ordered = True
    read = staticmethod(flat)  # type: ignore[assignment]

    def write(self, obj: Entries, contents: Any, changed: Collection[Any]) -> Any:
        obj.clear()
        obj.update(contents)
        return obj


class _DictSubclass(Kind[Entries]):
    """Read and written through the built-in class, so that none of the subclass's code runs."""

    keyed = ordered = may_copy = True

    def read(self, obj: Entries) -> tuple[Any, ...]:
        entries: Entries = {Part.CLASS: type(obj), Part.CONSTRUCTOR: None}
        if isinstance(obj, defaultdict):
            entries[Part.CONSTRUCTOR] = obj.default_factory
        entries.update(self._built_in(obj).items(obj))
        entries.update({Attribute(name): value for name, value in parts.attributes_of(obj).items()})
        return flat(entries)

    def write(self, obj: Entries, contents: Any, changed: Collection[Any]) -> Any:
        built_in = self._built_in(obj)
        built_in.clear(obj)
        for key, value in contents.items():
            if type(key) not in (Part, Attribute):
                built_in.__setitem__(obj, key, value)
        attributes = {key.name: value for key, value in contents.items() if type(key) is Attribute}
        set_attributes(obj, attributes, [key.name for key in changed if type(key) is Attribute])
        if isinstance(obj, defaultdict):
            obj.default_factory = contents[Part.CONSTRUCTOR]
        return obj

    @staticmethod
    def _built_in(obj: Entries) -> Any:
        return OrderedDict if isinstance(obj, OrderedDict) else dict


class _Instance(Kind[Any]):
    """An object that is nothing but its attributes."""

    keyed = True

    def read(self, obj: Any) -> tuple[Any, ...]:
        attributes = parts.attributes_of(obj) if parts.slots_of(type(obj)) else parts.dict_of(obj)
        return ("__class__", *attributes, type(obj), *attributes.values())

    def write(self, obj: Any, contents: Any, changed: Collection[Any]) -> Any:
        if contents["__class__"] is not type(obj):
            object.__setattr__(obj, "__class__", contents["__class__"])
        set_attributes(obj, contents, set(changed) - {"__class__"})
        return obj


class _Function(Kind[types.FunctionType]):
    keyed = True
    _FIELDS = ("__code__", "__defaults__", "__kwdefaults__", "__name__", "__doc__")

    def read(self, obj: types.FunctionType) -> tuple[Any, ...]:
        if objects.reduce_dispatcher(obj):  # Its closure holds only caches.
            return ()
        entries: Entries = {name: getattr(obj, name) for name in self._FIELDS}
        entries.update(enumerate(obj.__closure__ or ()))
        entries.update({Attribute(name): value for name, value in vars(obj).items()})
        return flat(entries)

    def write(self, obj: types.FunctionType, contents: Any, changed: Collection[Any]) -> Any:
        cells = tuple(value for key, value in contents.items() if type(key) is int)
        if any(map(operator.is_not, cells, obj.__closure__ or ())):  # A function's cells are there for good.
            new = types.FunctionType(contents["__code__"], obj.__globals__, closure=cells)
            obj, changed = functools.update_wrapper(new, obj, updated=()), contents  # type: ignore[assignment]
            del new.__dict__["__wrapped__"]
        for name in self._FIELDS:
            if name in changed:
                setattr(obj, name, contents[name])
        attributes = {key.name: value for key, value in contents.items() if type(key) is Attribute}
        set_attributes(obj, attributes, [key.name for key in changed if type(key) is Attribute])
        return obj


class _Namespace(Kind[Any]):
    """A module or a class."""

    keyed = True

    def read(self, obj: Any) -> tuple[Any, ...]:
        if isinstance(obj, type):
            return flat({Part.CLASS: obj.__bases__, **classes.own_attributes(obj)})
        return flat({name: value for name, value in vars(obj).items() if not name.startswith("__")})

    def write(self, obj: Any, contents: Any, changed: Collection[Any]) -> Any:
        for name in [key for key in changed if type(key) is str]:
            if name in contents:
                setattr(obj, name, contents[name])
            elif name in vars(obj):
                delattr(obj, name)
        return obj


class _Imported(_Namespace):
    is_constant = True


class _Constant(Kind[Any]):
    is_constant = True


class _Keras(Kind[Any]):
    keyed = has_temporaries = may_copy = True

    def read(self, obj: Any) -> tuple[Any, ...]:
        return flat({Part.CLASS: type(obj), **keras_models.entries(obj)})

    def write(self, obj: Any, contents: Any, changed: Collection[Any]) -> Any:
        keras_models.update(obj, {key: value for key, value in contents.items() if key is not Part.CLASS})
        return obj


VARIABLE, LIST, BYTES, TUPLE, METHOD, CELL = _Variable(), _List(), _Bytes(), _Tuple(), _Method(), _Cell()
SET, DICT, DICT_SUBCLASS, INSTANCE = _Set(), _Dict(), _DictSubclass(), _Instance()
FUNCTION, CLASS, KERAS = _Function(), _Namespace(), _Keras()
# A module of the user's own, or a class in one.
IMPORTED = _Imported()
# A JAX array cannot change, and the table holds it weakly.
DEVICE_ARRAY: Kind[Any] = Kind()
# Something that has a number and no contents: a long text, or what this side imports by name.
CONSTANT = _Constant()
