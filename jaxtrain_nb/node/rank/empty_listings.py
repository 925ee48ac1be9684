"""Warns when a job lists something that has stayed in the notebook's folder, and so finds nothing."""

import fnmatch
import functools
import glob
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...protocol.records import Record, Warning

_WARNING = (
    "The job found nothing in {pattern}, since {name} is in the notebook's folder and has not travelled. "
    "Add `--include {name}`."
)


class _Watch:
    """Wraps the calls that list a missing folder without an error."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.folder = ""
        self.emit: Callable[[Record], None] = lambda _: None
        glob.iglob = self._wrapped(glob.iglob, _of_glob)
        os.walk = self._wrapped(os.walk, lambda top, *_, **__: glob.escape(os.fsdecode(top)))
        for name in ("glob", "rglob"):
            setattr(Path, name, self._wrapped(getattr(Path, name), _of_path))

    def _wrapped(self, theirs: Callable[..., Any], pattern_of: Callable[..., str]) -> Any:
        def watched(found: Iterator[Any], pattern: Callable[[], str]) -> Iterator[Any]:
            is_empty = True
            for each in found:
                is_empty = False
                yield each
            if is_empty:
                self._explain(pattern())

        @functools.wraps(theirs)
        def lister(*args: Any, **kwargs: Any) -> Iterator[Any]:
            return watched(theirs(*args, **kwargs), functools.partial(pattern_of, *args, **kwargs))

        return lister

    def _explain(self, pattern: str) -> None:
        first = os.path.relpath(pattern or ".", self.folder).partition(os.sep)[0]
        for name in fnmatch.filter(self.names, first):
            if first != "**" and not os.path.lexists(os.path.join(self.folder, name)):
                self.names.remove(name)
                self.emit(Warning(_WARNING.format(pattern=pattern, name=name)))
                return


def _of_glob(pathname: Any, *, root_dir: Any = None, **_: Any) -> str:
    return os.path.join(os.fsdecode(root_dir or ""), os.fsdecode(pathname))


def _of_path(self: Path, pattern: Any, **_: Any) -> str:
    return os.path.join(glob.escape(str(self)), os.fspath(pattern))


_watch = functools.cache(_Watch)


def watch(stayed_behind: list[str], folder: str, emit: Callable[[Record], None]) -> None:
    """For a job whose working `folder` is its own."""
    if stayed_behind:
        watching = _watch()
        watching.names, watching.folder, watching.emit = list(stayed_behind), folder, emit
