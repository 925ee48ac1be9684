"""Dataclasses to JSON and back. Reading checks the types, and ignores fields that it does not know."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from enum import EnumType
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform, get_args, get_origin, get_type_hints

from .errors import JaxtrainError
from .files import write_whole

T = TypeVar("T")
_log = logging.getLogger(__name__)


def to_json(value: object) -> bytes:
    """One line of ASCII, with no newline."""
    return json.dumps(value, default=vars, separators=(",", ":")).encode()


def from_json(kind: type[T], data: Any) -> T:
    """Raises TypeError or ValueError if the data has another shape."""
    value: T = _reader(kind)(data)  # type: ignore[arg-type]
    return value


@cache
def _reader(hint: Any) -> Callable[[Any], Any]:
    plain, inner = get_origin(hint) or hint, get_args(hint)
    if plain is UnionType:
        present = _reader(inner[0])
        return lambda data: None if data is None else present(data)
    if isinstance(hint, EnumType):
        return hint
    if is_dataclass(hint):
        hints, make = get_type_hints(hint), plain
        readers = {each.name: _reader(hints[each.name]) for each in fields(hint)}
        return lambda data: make(**{k: readers[k](v) for k, v in _be(dict, data).items() if k in readers})
    if inner and is_dataclass(inner[-1]):
        item = _reader(get_args(hint)[-1])
        if plain is dict:
            return lambda data: {key: item(each) for key, each in _be(dict, data).items()}
        return lambda data: [item(each) for each in data]
    allowed = (int, float) if plain is float else plain
    return lambda data: _be(allowed, data)


def _be(allowed: Any, data: Any) -> Any:
    if not isinstance(data, allowed):
        raise TypeError(f"a {type(data).__name__} is out of place")
    return data


def check_format(found: object, known: int, what: str) -> None:
    """Refuse a stored format that this release does not know, rather than misread it."""
    if not isinstance(found, int) or found > known:
        raise JaxtrainError(
            f"{what} has format {found!r}, and this jaxtrain-nb reads formats up to {known}. "
            "Upgrade jaxtrain-nb to open it."
        )


class Stored:
    """A dataclass that is kept in a file, with the number of its format."""

    FORMAT: ClassVar[int] = 1
    # The fields that have another name in the file.
    STORED_AS: ClassVar[dict[str, str]] = {}

    def encode(self) -> bytes:
        stored = {self.STORED_AS.get(name, name): value for name, value in vars(self).items()}
        return to_json({"format": self.FORMAT, **stored})

    @classmethod
    def decode(cls, text: bytes | str, what: object) -> Self:
        data = _be(dict, cls.upgraded(json.loads(text)))
        check_format(data.get("format"), cls.FORMAT, str(what))
        renamed = {name: data[key] for name, key in cls.STORED_AS.items() if key in data}
        return from_json(cls, data | renamed)

    @classmethod
    def upgraded(cls, data: Any) -> Any:
        """What an earlier release wrote, in today's shape."""
        return data

    def store(self, path: Path) -> None:
        write_whole(path, [self.encode()])

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """None if the file is missing or damaged. One of a later format is refused."""
        try:
            return cls.decode(path.read_bytes(), path)
        except FileNotFoundError:
            return None
        except (ValueError, TypeError) as error:
            _log.info("%s is damaged: %s", path, error)
            return None


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Tagged:
    """A message that travels as a line of JSON.

    Each subclass is a frozen dataclass that travels under its `kind`, its name in lower case.
    """

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type["Tagged"]]] = {}

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)
        cls.kind = cls.__name__.lower()
        assert Tagged.kinds.setdefault(cls.kind, cls) is cls, f"two classes are called {cls.__name__}"

    def encode(self) -> bytes:
        """One line, newline included."""
        return to_json({"op": self.kind, **vars(self)}) + b"\n"

    @classmethod
    def decode(cls, line: bytes | bytearray) -> Self:
        """Raises ValueError unless the line holds one of this class's kinds. Nothing in it is run."""
        try:
            data = json.loads(line)
            value: Self = _be(cls, from_json(cls.kinds[data["op"]], data))
        except (KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"not a {cls.kind}: {error}") from None
        return value
