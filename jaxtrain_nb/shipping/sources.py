"""The text behind code objects: finding it, trimming it for the journey and compiling it again."""

import __future__

import ast
import functools
import linecache
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from types import CodeType
from typing import Any

from ..compat import ipython_private
from ..compat.python_private import PYTEST_MARK

LAZY_ANNOTATIONS = __future__.annotations.compiler_flag


@dataclass(frozen=True)
class Source:
    """A cell or a file, under the name that tracebacks give it."""

    name: str
    text: str
    # IPython drops a cell's leading blank lines. `text` has them back, so code is this far off.
    offset: int = 0
    # For a received text, see `origin_of`.
    origin: str = ""


# What this process has received, by code file name.
received: dict[str, Source] = {}


def split_lines(text: str) -> list[str]:
    """Split where Python's parser does. `str.splitlines` also splits at form feeds and more."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def unused_name(name: str, text: str, taken: dict[str, Source]) -> str:
    """`name`, numbered if it already stands for another text."""
    candidate, count = name, 1
    while candidate in taken and taken[candidate].text != text:
        count += 1
        candidate = f"{name} ({count})"
    return candidate


def origin_of(source: Source) -> str:
    """What all trimmed parts of one text have in common, and no other text has, in any kernel."""
    return source.origin or _new_origin(source)


@functools.lru_cache(maxsize=4096)
def _new_origin(source: Source) -> str:
    return os.urandom(6).hex()


def register(name: str, text: str, origin: str = "") -> Source:
    """Make a received text known to tracebacks, to `inspect` and to later packing.

    It joins the other trimmed parts of its `origin`, which a session may have got earlier.
    """
    earlier = next((each for each in received.values() if origin and each.origin == origin), None)
    if earlier:
        name, text = earlier.name, _merged(earlier.text, text)
    else:
        name = unused_name(name, text, received)
    received[name] = Source(name, text, origin=origin)
    lines = [line.rstrip("\r\n") + "\n" for line in split_lines(text)]
    # An entry with no modification time survives `linecache.checkcache`.
    linecache.cache[name] = (len(text), None, lines, name)
    return received[name]


def _merged(first: str, second: str) -> str:
    pairs = zip_longest(split_lines(first), split_lines(second), fillvalue="\n")
    return "".join(b if a == "\n" else a for a, b in pairs)


def compile_quietly(code: Any, name: str, flags: int = 0) -> Any:
    """Compile code that the user has already been warned about."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(code, name, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


@functools.lru_cache(maxsize=256)
def parse(source: Source) -> ast.Module:
    """The syntax tree, shared between callers: copy it before changing it."""
    tree: ast.Module = compile_quietly(source.text, source.name, ast.PyCF_ONLY_AST)
    return tree


def parse_file(path: Path) -> ast.Module:
    tree: ast.Module = compile_quietly(path.read_bytes(), str(path), ast.PyCF_ONLY_AST)
    return tree


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code` and all the code inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def position(code: CodeType) -> tuple[int, int]:
    """Where the body starts, relative to the first line: it tells apart lambdas on one line."""
    spans = (
        (line - code.co_firstlineno, column)
        for line, _, column, end in code.co_positions()
        if line is not None and column is not None and (column or end)
    )
    return min(spans, default=(0, 0))


@functools.lru_cache(maxsize=256)
def _compiled(source: Source, flags: int) -> list[CodeType]:
    return list(nested_code(compile_quietly(source.text, source.name, flags)))[1:]


def code_at(source: Source, flags: int, name: str, line: int) -> list[CodeType]:
    """The code of that name that starts on that line, left to right."""
    found = [c for c in _compiled(source, flags) if (c.co_name, c.co_firstlineno) == (name, line)]
    return sorted(found, key=position)


def locate(code: CodeType, source: Source) -> int | None:
    """The index of `code` in `code_at`, or None if `source` is not what it was compiled from."""
    try:
        flags = code.co_flags & LAZY_ANNOTATIONS
        found = code_at(source, flags, code.co_name, code.co_firstlineno + source.offset)
    except (SyntaxError, ValueError):  # No code can have come from this text.
        return None
    # pytest rewrites assertions and we rewrite class statements, so that code is never equal.
    rewritten = code.co_filename in received or any(PYTEST_MARK in c.co_names for c in nested_code(code))
    for index, candidate in enumerate(found):
        if len(found) > 1 and position(candidate) != position(code):
            continue
        if rewritten or _fingerprint(candidate) == _fingerprint(code):
            return index
    return None


def _fingerprint(code: CodeType) -> list[Any]:
    # Not the instructions: they differ with whether a cell is compiled whole or statement by statement.
    return [
        (c.co_names, c.co_varnames, [k for k in c.co_consts if not isinstance(k, CodeType) and k == k])
        for c in nested_code(code)
    ]


def first_line(node: ast.stmt) -> int:
    """Where a statement starts, counting its decorators."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def trim(source: Source, lines: Iterable[int]) -> str:
    """Blank every top-level statement that holds none of `lines`.

    The rest of a cell may hold a secret, or syntax that the other side's Python lacks.
    """
    spans: list[tuple[int, int]] = []
    for node in parse(source).body:
        start, end = first_line(node), node.end_lineno or node.lineno
        if spans and start <= spans[-1][1]:  # statements joined by a semicolon
            start = spans.pop()[0]
        spans.append((start, end))
    wanted = set(lines)
    keep = {n for start, end in spans if wanted & set(range(start, end + 1)) for n in range(start, end + 1)}
    text = split_lines(source.text)[: max(keep, default=0)]
    return "".join(line if number in keep else "\n" for number, line in enumerate(text, 1))


def running_shell() -> Any:
    """The IPython shell of this process, if there is one."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


class Finder:
    """Looks up sources: what was received, a shell's cells, and files."""

    def __init__(self, shell: Any = None) -> None:
        self._shell = shell
        self._counts = ipython_private.cell_numbers(shell)
        self._found: dict[str, Source | None] = {}

    def candidates(self, filename: str) -> Iterator[Source]:
        """The sources that code with this file name may have come from, likeliest first."""
        if filename == "<timed exec>":
            yield from self._timed_cells()
            return
        if filename not in self._found:
            self._found[filename] = self._read(filename)
        if source := self._found[filename]:
            yield source

    def mentioning(self, word: str, filename: str | None) -> Iterator[Source]:
        """The file, and then the cells from newest to oldest, that contain `word`."""
        cells = sorted(self._counts, key=lambda name: self._counts[name] or 0)[::-1]
        for name in [*filter(None, [filename]), *cells, *reversed(received)]:
            if any(word in line for line in linecache.getlines(name)):
                yield from self.candidates(name)
        yield from (source for source in self._timed_cells() if word in source.text)

    def _read(self, filename: str) -> Source | None:
        if filename in received:
            return received[filename]
        lines = linecache.getlines(filename)
        if not lines:
            return None
        text = "".join(lines)
        if filename not in self._counts:
            return Source(filename, text)
        count, offset = self._counts[filename], 0
        # IPython's cached lines turn form feeds and the like into newlines; its history does not.
        for _, raw, parsed in self.history():
            if parsed.splitlines() == text.rstrip("\n").splitlines():
                text = parsed + "\n"
                offset = raw[: len(raw) - len(raw.lstrip())].count("\n")
                break
        return Source(f"Cell {count}", "\n" * offset + text, offset)

    def _timed_cells(self) -> Iterator[Source]:
        for count, raw, _ in self.history():
            magic, _, body = raw.partition("\n")
            if magic.split()[:1] == ["%%time"]:
                offset = 1 + body[: len(body) - len(body.lstrip())].count("\n")
                yield Source(f"Cell {count}", "\n" * offset + self._shell.transform_cell(body), offset)

    def history(self) -> list[tuple[int, str, str]]:
        """Each cell's count, its text and its text as Python, newest first."""
        history = getattr(self._shell, "history_manager", None)
        if history is None:
            return []
        pairs = zip(history.input_hist_raw, history.input_hist_parsed, strict=False)
        return [(count, raw, parsed) for count, (raw, parsed) in enumerate(pairs)][::-1]
