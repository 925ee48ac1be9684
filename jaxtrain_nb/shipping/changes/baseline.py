"""The values that a rank was sent, as they were before the cell ran."""

import sys
import weakref
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .. import arrays, generators, references
from ..blob_maps import BlobMaps
from . import parts
from .marks import ArrayMark
from .parts import Address
from .surveys import Survey, TooLarge, survey

# A container with more items is one piece of data: it is followed, but the objects in it are not.
_MOST_ITEMS = 2000
_MOST_OBJECTS = 50_000
# From this size, data that is as it came is not sent back.
BULK_BYTES = 1 << 16


@dataclass(frozen=True)
class _Mark:
    digest: bytes
    size: int
    arrays: list[ArrayMark]


@dataclass
class Original:
    """An object from the notebook. One with a `mark` is a piece: it is compared on its own, as a whole."""

    number: int
    address: Address
    # The object, or a weak reference to it. Either keeps another from being mistaken for it by `id`.
    held: Any
    weak: bool
    is_piece: bool
    mark: _Mark | None = None

    def get(self) -> Any:
        return self.held() if self.weak else self.held


@dataclass
class Finding:
    """A variable now: the size of its pickle, its arrays, and whether it differs from what was sent."""

    changed: bool = True
    size: float = 0
    arrays: list[Any] = field(default_factory=list)


class Baseline:
    def __init__(self, namespace: dict[str, Any], names: Iterable[str], maps: BlobMaps) -> None:
        self._maps = maps
        self._originals: dict[int, Original] = {}
        self._intact: dict[int, bool] = {}
        values = {name: namespace[name] for name in names if name in namespace}
        self._classes = {name: value for name, value in values.items() if _is_notebooks_class(value)}
        for obj, original in self._walk(values):
            original.mark = self._mark(survey(obj, None)) if type(obj) not in (str, bytes) else None
        self._marks = {name: self._mark(self._survey(name, value)[0]) for name, value in values.items()}
        self._roots = {name: self.original(value) for name, value in values.items()}

    def original(self, obj: Any) -> Original | None:
        found = self._originals.get(id(obj))
        return found if found and found.get() is obj else None

    def is_same_class(self, name: str, value: Any) -> bool:
        """Whether a variable still holds the notebook's class, of which only the data can have changed."""
        return name in self._classes and self._classes[name] is value

    def release(self) -> None:
        """Let go of what the cell has dropped, such as the dict of the first weights."""
        for key in list(self._originals):
            original = self._originals[key]
            if not original.weak and sys.getrefcount(original.held) <= _ONLY_OURS:
                original.held = None
                del self._originals[key]

    def look_again(self) -> None:
        """More code has run since anything was examined."""
        self._intact.clear()
        self._maps.look_again()

    def examine(self, name: str, value: Any, most: float) -> Finding:
        """Stops early at a value whose pickle has grown by over `most` bytes."""
        mark = self._marks.get(name)
        now, pieces = self._survey(name, value, most + (mark.size if mark else 0))
        if isinstance(now.error, TooLarge):
            return Finding(size=float("inf"))
        touched = [piece for piece in pieces if not self.is_intact(piece)]
        finding = Finding(bool(touched) or not mark or not self._matches(mark, now), now.size, now.arrays)
        for piece in touched:
            inner = survey(piece, None, most)
            finding.size += float("inf") if isinstance(inner.error, TooLarge) else inner.size
            finding.arrays += inner.arrays
        return finding

    def is_intact(self, piece: Any) -> bool:
        original = self.original(piece)
        assert original
        if original.mark and original.number not in self._intact:
            self._intact[original.number] = self._matches(original.mark, survey(piece, None))
        return self._intact.get(original.number, True)

    def stays_behind(self, obj: Any) -> Original | None:
        """The original, if this is bulk data that the notebook has as it is."""
        original = self.original(obj)
        if not original or not original.is_piece:
            return None
        size = original.mark.size if original.mark else len(obj)
        return original if size >= BULK_BYTES and self.is_intact(obj) else None

    def was_only_read(self, name: str) -> bool:
        """Whether the object that came under this name is still here, and as it came."""
        root = self._roots.get(name)
        value = root and root.get()
        return value is not None and not self.examine(name, value, BULK_BYTES).changed

    def _walk(self, values: dict[str, Any]) -> list[tuple[Any, Original]]:
        """Note every object, nearest first, and return the pieces."""
        queue: deque[tuple[Address, Any]] = deque(((name, ()), value) for name, value in values.items())
        pieces, theirs = [], generators.aliases()
        while queue:
            address, obj = queue.popleft()
            shared = id(obj) in theirs or parts.is_shared_by_name(obj)
            if shared or id(obj) in self._originals or not _is_followed(obj):
                continue
            container = parts.container_type(obj)
            crowded = len(self._originals) + len(queue) > _MOST_OBJECTS
            large = container and container.__len__(obj) > _MOST_ITEMS
            is_piece = bool(large or crowded or not parts.has_parts(obj))
            weak = type(obj).__weakrefoffset__ != 0
            held = weakref.ref(obj) if weak else obj
            self._originals[id(obj)] = original = Original(
                len(self._originals), address, held, weak, is_piece
            )
            if is_piece:
                pieces.append((obj, original))
            else:
                inside = (part for part in parts.parts_of(obj) if _is_followed(part[1]))
                queue.extend(((address[0], (*address[1], step)), part) for step, part in inside)
        return pieces

    def _survey(self, name: str, value: Any, most: float = float("inf")) -> tuple[Survey, list[Any]]:
        """A survey without the pieces, and those. JAX arrays stay in, since equals may replace them."""
        pieces = []

        def stand_in(obj: Any) -> int | None:
            if type(obj) is str and len(obj) < BULK_BYTES:
                return hash(obj)  # Or the pickle would differ with which equal strings are one object.
            original = self.original(obj)
            if not original or not original.is_piece or arrays.is_jax(obj):
                return None
            pieces.append(obj)
            return original.number

        return survey(class_data(value) if self.is_same_class(name, value) else value, stand_in, most), pieces

    def _mark(self, taken: Survey) -> _Mark:
        size = taken.size + sum(array.nbytes for array in taken.arrays)
        return _Mark(taken.digest, size, [ArrayMark(array, self._maps) for array in taken.arrays])

    def _matches(self, mark: _Mark, now: Survey) -> bool:
        return (
            mark.digest == now.digest
            and len(mark.arrays) == len(now.arrays)
            and all(map(ArrayMark.matches, mark.arrays, now.arrays))
        )


def _is_followed(obj: Any) -> bool:
    kind = type(obj)
    return kind not in parts.ATOMS or (kind in (str, bytes) and len(obj) >= BULK_BYTES)


def _is_notebooks_class(value: Any) -> bool:
    return isinstance(value, type) and value.__module__ == "__main__" and not references.name_of(value)


def class_data(cls: type) -> dict[str, Any]:
    """What a cell may set on a class that it uses as a namespace: `Config.steps += 1`."""
    return {
        name: value
        for name, value in vars(cls).items()
        if not name.startswith("_") and not hasattr(type(value), "__get__")
    }


def _count_only_ours() -> int:
    original = Original(0, ("", ()), [], weak=False, is_piece=False)
    return sys.getrefcount(original.held)


_ONLY_OURS = _count_only_ours()
