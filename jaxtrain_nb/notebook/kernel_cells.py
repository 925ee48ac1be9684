"""Which cells stay in the kernel under `%jaxtrain on`."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..capture.ipython_syntax import CELL_MAGICS
from ..client.job import Job
from ..client.session import Session
from ..client.sweeps import Sweep

PACKAGE = __name__.partition(".")[0]
# These work in the notebook only.
_FUNCTIONS = ("attach", "compare", "jobs", "launcher", "session", "submit", "sweep")


def stays(cell: str, variables: Mapping[str, Any]) -> bool:
    code = re.sub(r"(?m)^\s*#.*", "", cell).strip()
    if cell_magic := re.match(r"%%(\w+)", code):
        return cell_magic[1] not in CELL_MAGICS
    if not code or code.startswith("get_ipython().") or re.search(r"(?m)^%jaxtrain\b", code):
        return True
    return _manages_jobs(cell, variables)


def names_of_package(cell: str) -> list[str]:
    """What the cell imports this package as."""
    imports = (node for node in _nodes(cell) if isinstance(node, ast.Import))
    return [alias.asname or PACKAGE for node in imports for alias in node.names if alias.name == PACKAGE]


def _manages_jobs(cell: str, variables: Mapping[str, Any]) -> bool:
    nodes = _nodes(cell)
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for node in nodes:
        if (
            isinstance(node, ast.Attribute)
            and isinstance(node.value, ast.Name)
            and node.value.id not in assigned
        ):
            owner = variables.get(node.value.id)
            is_package = type(owner) is type(ast) and owner.__name__ == PACKAGE
            if (is_package and node.attr in _FUNCTIONS) or type(owner) in (Job, Session, Sweep):
                return True
    return False


def _nodes(cell: str) -> list[ast.AST]:
    """Lines with IPython's syntax are left out."""
    with suppress(SyntaxError, ValueError, RecursionError):  # The error is reported when the cell is run.
        return list(ast.walk(ast.parse(re.sub(r"(?m)^(\s*)[%!](?!=|\s).*", r"\1pass", cell))))
    return []
