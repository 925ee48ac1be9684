"""Finds the files that code lists, as by `glob.glob("digits/*.npy")`.

Opening a file that has stayed behind fails. Listing a folder that has does not, and finds nothing.
"""

import ast
import glob
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..options import config
from ..protocol.wording import size_text
from ..shipping import mapped
from . import describing
from .names import called_name

MOST_BYTES, MOST_FILES = 256 << 20, 20_000
_MOST_NAMES = 2000
_LISTERS = ("glob", "iglob", "rglob", "walk", "listdir", "scandir", "iterdir")
_TOO_LARGE = (
    "The code lists {pattern}, which holds more than {size} or {count:,} files, and so does not travel by "
    "itself. On a cluster, add `--include {top}`, or read it by a path that the nodes have."
)


def files_listed_by(trees: Iterable[ast.AST], values: Mapping[str, Any]) -> tuple[dict[str, Path], list[str]]:
    """Those under the working folder, by their relative paths; and a warning for what is too large."""
    found: dict[str, Path] = {}
    warnings, room = [], MOST_BYTES
    for pattern in dict.fromkeys(each for tree in trees for each in _patterns(tree, values)):
        files = dict(itertools.islice(_matches(pattern), MOST_FILES + 1))
        size = sum(file.stat().st_size for name, file in files.items() if name not in found)
        if size > room or len(files) > MOST_FILES:
            top = Path(pattern).parts[0]
            warnings.append(
                _TOO_LARGE.format(pattern=pattern, size=size_text(MOST_BYTES), count=MOST_FILES, top=top)
            )
        else:
            found, room = found | files, room - size
    return found, warnings


def mapped_files(files: Mapping[str, str]) -> tuple[dict[str, Path], list[str]]:
    """The same for the files that data sets are mapped from, given by the names of their copies."""
    size = sum(map(os.path.getsize, files.values()))
    if size <= mapped.BY_PATH_BYTES:
        return {name: Path(path) for name, path in files.items()}, []
    first = ", ".join(list(files.values())[:3]) + (f" and {len(files) - 3} more" if len(files) > 3 else "")
    return {}, [
        f"A data set is mapped from {size_text(size)} of files, and only {size_text(mapped.BY_PATH_BYTES)} "
        f"travel: {first}. On a cluster, the nodes must have them at those paths. Or load it inside the cell."
    ]


def entries_here() -> list[str]:
    try:
        with os.scandir() as entries:
            return [each.name for each in itertools.islice(entries, _MOST_NAMES) if each.name[0] != "."]
    except OSError:  # The names serve only a warning.
        return []


def _matches(pattern: str) -> Iterator[tuple[str, Path]]:
    records = config.home().resolve()
    for match in glob.iglob(pattern, recursive=True):
        for name in (
            glob.iglob(f"{glob.escape(match)}/**", recursive=True) if os.path.isdir(match) else [match]
        ):
            file = Path(name).absolute()
            is_private = describing.is_private_file(file)
            if file.is_file() and not is_private and not file.resolve().is_relative_to(records):
                yield Path(os.path.normpath(name)).as_posix(), file


def _patterns(tree: ast.AST, values: Mapping[str, Any]) -> Iterator[str]:
    """For each call that lists a folder below the working one, where the code tells which."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and called_name(node) in _LISTERS]
    known = _with_assignments(tree, values) if calls else {}
    for call in calls:
        name, argument = called_name(call), _text_of(call.args[0], known) if call.args else None
        owner = _text_of(call.func.value, known) if isinstance(call.func, ast.Attribute) else None
        if owner is not None and name in ("glob", "rglob"):
            pattern = argument and os.path.join(glob.escape(owner), "**" if name == "rglob" else "", argument)
        elif name in ("glob", "iglob"):
            pattern = argument
        else:
            pattern = (folder := argument if owner is None else owner) and glob.escape(folder)
        first = Path(os.path.normpath(pattern or ".")).parts[:1]
        # All of the notebook's folder is never taken along unasked.
        if pattern and first and first[0] not in ("/", "..", "*", "**") and not pattern.startswith("~"):
            yield os.path.normpath(pattern)


def _with_assignments(tree: ast.AST, values: Mapping[str, Any]) -> dict[str, str]:
    known = {name: os.fspath(value) for name, value in values.items()}
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Name(name)], value=value) if path := _text_of(value, known):
                known[name] = path
    return known


def _text_of(node: ast.AST, known: Mapping[str, str]) -> str | None:
    """The path that an expression gives, if that takes no running of code."""
    parts: list[ast.expr]
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(name):
            return known.get(name)
        case ast.FormattedValue(value=value, conversion=-1, format_spec=None):
            return _text_of(value, known)
        case ast.JoinedStr(parts):
            is_path = False
        case ast.BinOp(left, ast.Add() | ast.Div() as operator, right):
            parts, is_path = [left, right], isinstance(operator, ast.Div)
        case ast.Call(args=[_, *_] as parts) if called_name(node) in ("Path", "str", "join", "fspath"):
            is_path = True
        case _:
            return None
    texts = [each for part in parts if (each := _text_of(part, known)) is not None]
    if len(texts) < len(parts) or any("\0" in each for each in texts):
        return None
    return os.path.join(*texts) if is_path else "".join(texts)
