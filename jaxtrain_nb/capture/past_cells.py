"""The code that the notebook has run."""

import ast
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from ..shipping import sources


def nodes_mentioning(shell: Any, word: str = "") -> Iterator[ast.AST]:
    """The assignments, deletions and calls of the cells that hold `word`, newest first.

    A job's cell is a string here, so nothing in it counts.
    """
    for _, _, text in sources.Finder(shell).history():
        if word in text:
            yield from _effects(text)


@functools.lru_cache(maxsize=4096)
def _effects(text: str) -> list[ast.AST]:
    # A cell that does not parse has not run.
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        nodes = ast.walk(sources.compile_quietly(text, "<cell>", ast.PyCF_ONLY_AST))
        found: list[Any] = [
            node
            for node in nodes
            if isinstance(node, ast.Call)
            or (isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load))
        ]
        return sorted(found, key=lambda node: (node.lineno, node.col_offset), reverse=True)
    return []
