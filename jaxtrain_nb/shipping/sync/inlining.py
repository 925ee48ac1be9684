"""The state of an object whose contents come with temporary objects, as a pickle's reduction does."""

import hashlib
import pickle
import types
from collections.abc import Callable, Sequence
from typing import Any

from ..parts import ATOMS
from . import kinds, memory
from .choosing import kind_of
from .kinds import Kind
from .states import Inline, State, is_plain_tuple, is_same

# A longer text that was made for the reading is kept as its digest.
_LONGEST_TEXT = 4096
_UNMATCHED = object()


class Inliner:
    """Reads its object twice. A part that both readings give is a child, and any other is a temporary.

    Args:
        token: Gives the token of a child.
        mark: Gives the state of an array.
    """

    def __init__(
        self, owner: Any, kind: Kind[Any], token: Callable[[Any], Any], mark: Callable[[Any], State]
    ) -> None:
        self._owner = owner
        self._kind = kind
        self._token = token
        self._mark = mark
        # The temporaries that are being read, with their depths, since they may lead back to each other.
        self._open: dict[int, int] = {}

    def state(self, contents: Sequence[Any]) -> State:
        return self._paired(contents, self._kind.read(self._owner))

    def _paired(self, first: Sequence[Any], second: Sequence[Any]) -> State:
        if len(second) != len(first):
            second = [_UNMATCHED] * len(first)
        return tuple(map(self._part, first, second))

    def _part(self, part: Any, again: Any) -> Any:
        cls = type(part)
        if cls in (int, float) and type(again) is cls and not is_same(part, again):
            return Inline(cls, ())  # Reading has changed it, as it does a counter, so it says nothing.
        if cls in (str, bytes) and part is not again and len(part) > _LONGEST_TEXT:
            return _digested(cls, part.encode(errors="surrogatepass") if cls is str else part)
        if cls in ATOMS or is_plain_tuple(part):
            return part
        if cls is pickle.PickleBuffer:
            return _digested(cls, part.raw())
        if part is again and not self._kind.owns(self._owner, part):
            return self._token(part)
        kind = kind_of(part)
        if kind is None:
            return part
        if id(part) in self._open or isinstance(part, type | types.FunctionType):
            return Inline(cls, (self._open.get(id(part)),))
        if kind is memory.ARRAY or kind is kinds.DEVICE_ARRAY:
            return Inline(cls, self._mark(part))
        self._open[id(part)] = len(self._open)
        state = self._paired(kind.read(part), kind.read(again) if type(again) is cls else ())
        del self._open[id(part)]
        return Inline(cls, state, kind)


def _digested(cls: type, data: Any) -> Inline:
    return Inline(cls, (hashlib.sha256(data).digest(),))
