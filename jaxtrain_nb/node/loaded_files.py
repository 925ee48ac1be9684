"""Tells whether the modules that this process imported ahead of a job are still those on disk."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_stamps: dict[str, int] = {}


def remember() -> None:
    """Installing a package changes its folder on the path; editing one changes a loaded file."""
    loaded = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    for file in [*(folder for folder in sys.path if folder.endswith("-packages")), *loaded]:
        if isinstance(file, str) and file not in _stamps:
            _stamps[file] = _stamp(file)


def have_changed() -> bool:
    return any(_stamp(file) != stamp for file, stamp in _stamps.items())


def are_shadowed_by(bundle: Path) -> bool:
    """Whether one of the user's modules has the name of one that is already imported here."""
    return any(entry.name.removesuffix(".py") in sys.modules for entry in bundle.glob("files/*"))


def _stamp(path: str) -> int:
    with suppress(OSError):  # A missing file has a stamp of its own.
        return os.stat(path).st_mtime_ns
    return 0
