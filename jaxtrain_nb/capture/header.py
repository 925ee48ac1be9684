"""The variables that a script sets before it imports JAX. A worker has imported it already."""

import ast
import logging
import os
import re
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .files import imports_in
from .names import bound_by

_log = logging.getLogger(__name__)
# Read once, when a library is imported or starts its devices. The cell sets any other in good time.
_READ_EARLY = re.compile(r"(JAX|XLA|PJRT|TF|TPU|LIBTPU|NCCL|CUDA|OMP|MKL|OPENBLAS|FLAX)_\w+")
# A worker sets these itself, and scripts for other launchers only pass them on.
_OURS = {"JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID"}
_HARMLESS_CALLS = {"str", "int", "format", "join", "strip", "get", "getenv", "setdefault", "update", "putenv"}
_DEVICE_COUNT = re.compile(r"--xla_force_host_platform_device_count=(\d+)")


@dataclass
class Header:
    """`unknown` has the line of each variable whose value only running the cell would tell."""

    env: dict[str, str] = field(default_factory=dict)
    unknown: dict[str, int] = field(default_factory=dict)

    @property
    def devices(self) -> int | None:
        counts = _DEVICE_COUNT.findall(self.env.get("XLA_FLAGS", ""))
        return int(counts[-1]) or None if counts else None


def read(tree: ast.Module, notebook: Mapping[str, Any]) -> Header:
    """Follow the cell's plain assignments, with an environment of its own."""
    header = Header()
    if not any(_settings_in(tree)):
        return header
    environ = {name: value for name, value in os.environ.items() if _is_early(name)}
    stand_in = types.SimpleNamespace(environ=environ, getenv=environ.get, putenv=environ.__setitem__)
    scope = {name: value for name, value in notebook.items() if type(value) in (str, int, bool, float)}
    scope |= {"os": stand_in, "environ": environ, "__builtins__": {"str": str, "int": int}}
    has_jax = False
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            scope |= {each.asname: stand_in for each in statement.names if each.name == "os" and each.asname}
            has_jax |= any(name.partition(".")[0] == "jax" for name in imports_in(statement))
            continue
        # JAX reads its own options as it is imported, and XLA reads its flags when it first computes.
        settings = {n: line for n, line in _settings_in(statement) if not (has_jax and n.startswith("JAX_"))}
        try:
            _follow(statement, scope)
        except Exception as error:
            _log.debug("Line %d is not followed: %s", statement.lineno, error)
            header.unknown |= settings
            for name in bound_by(statement):
                scope.pop(name, None)
        else:
            header.env |= {name: environ[name] for name in settings if type(environ.get(name)) is str}
    header.env = {name: value for name, value in header.env.items() if name not in header.unknown}
    return header


def _follow(statement: ast.stmt, scope: dict[str, Any]) -> None:
    """Run a statement that can only compute text and assign it. `scope` holds nothing else to act on."""
    for node in ast.walk(statement):
        called = isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2]
        plain = not isinstance(node, ast.stmt) or isinstance(
            node, ast.Assign | ast.AugAssign | ast.Expr | ast.If
        )
        costly = isinstance(node, ast.comprehension | ast.Pow | ast.Mult | ast.LShift)
        if not plain or costly or (called and called not in _HARMLESS_CALLS):
            raise ValueError(f"it has a {type(node).__name__}")
    exec(compile(ast.Module([statement], []), "<header>", "exec"), scope)


def _is_early(name: Any) -> bool:
    return isinstance(name, str) and bool(_READ_EARLY.fullmatch(name)) and name not in _OURS


def _settings_in(tree: ast.AST) -> Iterator[tuple[str, int]]:
    """The early variables that code sets, with their lines."""
    for node in ast.walk(tree):
        keys: list[Any] = []
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            keys = [node.slice] if ast.unparse(node.value).endswith("environ") else []
        elif isinstance(node, ast.Call):
            if not ast.unparse(node.func).endswith(("environ.setdefault", "environ.update", "putenv")):
                continue
            keys = [key for each in node.args[:1] for key in getattr(each, "keys", [each])]
            keys += [ast.Constant(each.arg) for each in node.keywords]
        names = (key.value for key in keys if isinstance(key, ast.Constant))
        yield from ((str(name), getattr(node, "lineno", 0)) for name in names if _is_early(name))
