"""What the end of a script does for its objects. A worker is killed, so Python never gets to it."""

import enum
import gc
import io
import sys
import traceback
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

from ...compat import jax_private, python_private
from ...shipping import copies
from .tracebacks import is_users_file

# Their files lack an index or a header until they are closed.
_WRITERS = ("bz2", "dbm", "gzip", "lzma", "shelve", "wave", "zipfile", "compression")
# Held for good, or Python would call `__del__` again when it frees one.
_finalized: list[Any] = []


class _Turn(enum.IntEnum):
    """Whose `__del__` a class has. They are called in this order."""

    USER = 1
    LIBRARY = 2
    FILE_FORMAT = 3


def run(variables: Mapping[str, Any], exit_handlers: bool) -> None:
    """Call `__del__` where it is the user's, belongs to a variable or completes a file; then flush.

    Copies of the notebook's objects count as finalized already. The rest are left, since a library's
    threads may still be using them. Dropping the variables would not do: Python's collector may close
    a file before the archive that writes to it.
    """
    if exit_handlers:
        jax_private.skip_exit_barrier()
        python_private.run_exit_handlers()
    objects = gc.get_objects()
    turns = _turns(objects)
    named = set(map(id, variables.values()))
    own = (each for each in objects if type(each) in turns and not gc.is_finalized(each))
    due = [each for each in own if turns[type(each)] is not _Turn.LIBRARY or id(each) in named]
    _finalized.extend(due)
    for each in _outermost_first(due, turns):
        try:
            type(each).__del__(each)
        except Exception as error:  # Python also goes on to the next, and only prints this.
            if turns[type(each)] is _Turn.USER:
                print(f"Exception ignored in {type(each).__qualname__}.__del__:", file=sys.stderr)
                traceback.print_exception(type(error), error, error.__traceback__.tb_next)  # type: ignore[union-attr]
    flush_open_files(None if due else objects)


def _turns(objects: list[Any]) -> dict[type, _Turn]:
    """Those of their classes that have a finalizer to call."""
    return {kind: turn for kind in set(map(type, objects)) if (turn := _turn(kind))}


def _turn(kind: type) -> _Turn | None:
    owner = copies.owner_of_finalizer(kind)
    method = vars(owner)["__del__"] if owner else None
    if method is None:
        return None
    package = str(kind.__module__).partition(".")[0]
    if package in _WRITERS:
        return _Turn.FILE_FORMAT
    if not isinstance(method, FunctionType) or package == "jaxtrain_nb":
        return None
    return _Turn.USER if is_users_file(method.__code__.co_filename) else _Turn.LIBRARY


def _outermost_first(objects: list[Any], turns: Mapping[type, _Turn]) -> list[Any]:
    """An object may write its last lines through one that it holds."""
    due, holders = set(map(id, objects)), Counter[int]()
    for outer in objects:
        reached, queue = {id(outer)}, [outer]
        while queue:
            held = gc.get_referents(queue.pop())
            held += gc.get_referents(*(part for part in held if type(part) in (dict, list)))
            inner = {id(each): each for each in held if id(each) in due and id(each) not in reached}
            reached.update(inner)
            queue += inner.values()
        holders.update(reached)
    return sorted(objects, key=lambda each: (turns[type(each)], holders[id(each)]))


def flush_open_files(objects: list[Any] | None = None) -> None:
    files = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for file in [each for each in objects or gc.get_objects() if type(each) in files]:
        with suppress(OSError, ValueError):  # As at Python's own exit, a file may be closed or broken.
            file.flush()
