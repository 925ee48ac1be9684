"""Warns when two ranks write one path, as soon as the second opens it."""

import builtins
import functools
import io
import logging
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ....protocol import records
from ....protocol.typed import Tagged
from ....training import key_value_store

_log = logging.getLogger(__name__)
# Each path costs a request to the coordinator.
_MOST_PATHS = 500
_MOST_WARNINGS = 3


class Clashes:
    """Tells the other ranks which paths this one writes, and warns if they write them too.

    `ours` are folders in which we, or libraries, write on every rank on purpose.
    """

    def __init__(
        self, rank: int, folder: Path, ours: list[Path], emit: Callable[[Tagged], None], shared: bool = False
    ) -> None:
        self._rank = rank
        self._folder = folder
        self._emit = emit
        self._ours = [*ours, *map(Path, {"/dev", "/proc", "/sys", sys.prefix, sys.base_prefix})]
        self._ours = [each for each in self._ours if not folder.is_relative_to(each)]
        self._pid = os.getpid()
        self._warnings, self._cell = 0, ""
        self._claimed: set[str] = set()
        # The paths under the working folder that this rank's Python code opened to write.
        self.opened: set[str] = set()
        # The same for ranks that share the folder.
        self.place = "shared" if shared else f"{socket.gethostname()}:{folder.stat().st_ino}"

    def watch(self, cell: str = "") -> None:
        """Note each `open`. Where ranks share a folder, the files themselves do not say who wrote them.

        An audit hook would see more, but it slows every call of `id`, and so each step of NNX.
        """
        self._cell = cell
        theirs = io.open.theirs if isinstance(io.open, _Open) else io.open
        builtins.open = io.open = _Open(theirs, self._on_open)  # type: ignore[assignment]

    def claim(self, name: str, seen_opening: bool) -> None:
        """Say that this rank wrote a path. A file that was only found may be the work of another."""
        if name in self._claimed or len(self._claimed) >= _MOST_PATHS:
            return
        self._claimed.add(name)
        key = f"files{self._cell}/{name.encode(errors='replace').hex()}"
        try:
            key_value_store.put(f"{key}/{self._rank}", f"{seen_opening:d}{self.place}")
            claims = key_value_store.get_all(key)
        except RuntimeError as error:
            _log.debug("The other ranks were not asked about %s: %s", name, error)
            return
        others = [claim for rank, claim in claims.items() if rank != str(self._rank)]
        if any(claim[1:] != self.place or (seen_opening and claim[0] == "1") for claim in others):
            self._warn(name.rpartition("\0")[2])

    def _warn(self, path: str) -> None:
        self._warnings += 1
        if self._warnings <= _MOST_WARNINGS:
            # The same words from every rank, so that views show them once.
            self._emit(
                records.Warning(
                    f"Two or more ranks wrote {path}, so one may overwrite another's work. Write it under "
                    "`if jax.process_index() == 0:`, or put jax.process_index() in its name."
                )
            )

    def _on_open(self, file: str) -> None:
        path = Path(os.path.realpath(file))
        if os.getpid() != self._pid or any(map(path.is_relative_to, self._ours)):
            return
        inside = path.is_relative_to(self._folder)
        shown = path.relative_to(self._folder) if inside else path
        if inside:
            self.opened.add(shown.as_posix())
        if not is_scratch(shown) and path.is_file():
            # Outside the working folder, two machines' paths may well be two files.
            self.claim(shown.as_posix() if inside else f"{socket.gethostname()}\0{path}", seen_opening=True)


def is_scratch(path: Path) -> bool:
    """Libraries keep their caches and locks under such names."""
    return path.suffix == ".lock" or any(part.startswith(".") for part in path.parts)


class _Open:
    """An object and not a function, since classes hold `open` and expect it not to become a method."""

    def __init__(self, theirs: Callable[..., Any], on_open: Callable[[str], None]) -> None:
        functools.update_wrapper(self, theirs)
        self.__module__ = "builtins"
        self.theirs, self._on_open = theirs, on_open

    def __call__(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        opened = self.theirs(file, mode, *args, **kwargs)
        # With "r+", ranks fill in their own parts of one file.
        if "r" not in mode and not isinstance(file, int):
            self._on_open(os.fsdecode(file))
        return opened

    def __reduce__(self) -> str:
        return "open"
