"""Follows a cell's top level, statement by statement, for what it does to the environment."""

import ast
import logging
import os
import re
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..files import imports_in
from ..names import Def, bound_by, declared_global
from .evaluating import Evaluator, NotConstant, Os
from .writes import WriteFinder

# Stands in `Header.unknown` for a variable of which not even the name is known.
COMPUTED_NAME = "a variable whose name is computed"

_log = logging.getLogger(__name__)
# Read once, when a library is imported or starts its devices. The cell sets any other in good time.
_READ_EARLY = re.compile(r"(JAX|XLA|PJRT|TF|TPU|LIBTPU|NCCL|CUDA|OMP|MKL|OPENBLAS|FLAX)_\w+")
# A worker sets these itself, and scripts for other launchers only pass them on.
_OURS = {"JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID"}
_DEVICE_COUNT = re.compile(r"--xla_force_host_platform_device_count=(\d+)")
_PLAIN = (str, int, bool, float, type(None))
_OS_PARTS = ((os, Os.MODULE), (os.environ, Os.ENVIRON), (os.getenv, Os.GETENV), (os.putenv, Os.PUTENV))


@dataclass
class Header:
    """What a cell sets for JAX and XLA.

    Attributes:
        env: The variables whose values the cell's text settles.
        unknown: The line of each variable whose value only running the cell would tell.
    """

    env: dict[str, str] = field(default_factory=dict)
    unknown: dict[str, int] = field(default_factory=dict)

    @property
    def devices(self) -> int | None:
        counts = _DEVICE_COUNT.findall(self.env.get("XLA_FLAGS", ""))
        return int(counts[-1]) or None if counts else None


def read(tree: ast.Module, notebook: Mapping[str, Any]) -> Header:
    """The header of a cell, which may use the notebook's texts and numbers."""
    finder = WriteFinder(tree, notebook)
    if not any(finder.keys_in(tree)):
        return Header()
    reader = _Reader(tree, notebook, finder)
    reader.follow(tree.body)
    env = {name: value for name, value in reader.header.env.items() if name not in reader.header.unknown}
    return Header(env, reader.header.unknown)


class _Reader:
    """Carries out the statements whose effect is certain, and forgets whatever the others may change."""

    def __init__(self, tree: ast.Module, notebook: Mapping[str, Any], finder: WriteFinder) -> None:
        self.header = Header()
        self._tree = tree
        self._notebook = notebook
        self._finder = finder
        self._evaluator = Evaluator(_first_variables(notebook), {*notebook, *bound_by(tree)})
        self._variables = self._evaluator.variables
        self._globals = declared_global(tree)
        self._has_jax = False
        self._may_have_jax = False

    def follow(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._carry_out(statement)
            except Exception as error:
                _log.debug("Line %d is not followed: %r", statement.lineno, error)
                self._pass_over(statement)

    def _carry_out(self, statement: ast.stmt) -> None:
        evaluator, line = self._evaluator, statement.lineno
        match statement:
            case ast.Import() | ast.ImportFrom():
                self._import(statement)
            case ast.If(test, chosen, otherwise):
                self.follow(chosen if evaluator.value(test) else otherwise)
            case ast.Assign(targets, source):
                value = evaluator.part_of_os(source) or evaluator.value(source)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, _, source) if source:
                self._assign(target, evaluator.part_of_os(source) or evaluator.value(source))
            case ast.AugAssign(target, ast.BitOr(), source) if evaluator.part_of_os(target) is Os.ENVIRON:
                self._update(dict(evaluator.value(source)), line)
            case ast.AugAssign(target, ast.Add(), source):
                value = evaluator.value(target)
                value += evaluator.value(source)  # In place, as a list may have two names.
                self._assign(target, value)
            case ast.AugAssign(target, operation, source) if type(evaluator.value(target)) in _PLAIN:
                self._assign(target, evaluator.value(ast.BinOp(target, operation, source)))
            case ast.Expr(ast.Call() as call):
                self._call(call)
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case _:
                raise NotConstant

    def _import(self, statement: ast.Import | ast.ImportFrom) -> None:
        self._has_jax |= _imports_jax(statement)
        is_from_os = isinstance(statement, ast.ImportFrom) and statement.module == "os"
        for alias, name in zip(statement.names, bound_by(statement), strict=True):
            self._variables.pop(name, None)
            imported = alias.name if alias.asname else name
            if name == "*":
                self._forget_values()
            elif isinstance(statement, ast.Import) and imported == "os":
                self._variables[name] = Os.MODULE
            elif is_from_os and imported in ("environ", "getenv", "putenv"):
                self._variables[name] = Os(imported)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._variables[name] = value
            case ast.Tuple(targets) if type(value) in (tuple, list):
                for each, item in zip(targets, value, strict=True):
                    self._assign(each, item)
            case ast.Subscript(owner, key) if self._evaluator.part_of_os(owner) is Os.ENVIRON:
                self._update({self._evaluator.value(key): value}, target.lineno)
            case _:
                raise NotConstant

    def _call(self, call: ast.Call) -> None:
        evaluator = self._evaluator
        positional, keywords = evaluator.arguments(call)
        match call.func:
            case function if evaluator.part_of_os(function) is Os.PUTENV:
                name, value = positional
                self._take(name, value, call.lineno)
            case ast.Attribute(owner, "update") if evaluator.part_of_os(owner) is Os.ENVIRON:
                self._update(dict(*positional, **keywords), call.lineno)
            case ast.Attribute(owner, "setdefault") if evaluator.part_of_os(owner) is Os.ENVIRON:
                name, value = positional
                if name in evaluator.environ:
                    return
                # The default stands, unless the notebook's environment gives a reason to doubt it.
                if not _is_early(name) or os.environ.get(name, value) != value:
                    raise NotConstant
                self._update({name: value}, call.lineno)
            case _:
                raise NotConstant

    def _update(self, values: dict[Any, Any], line: int) -> None:
        for name, value in values.items():
            self._take(name, value, line)
            self._evaluator.environ[name] = value

    def _take(self, name: Any, value: Any, line: int) -> None:
        if type(value) is not str:
            raise NotConstant
        if self._may_have_jax and name.startswith("JAX_"):
            self._doubt(name, line)
        elif self._counts(name):
            self.header.env[name] = value

    def _doubt(self, name: Any, line: int) -> None:
        self._evaluator.environ.pop(name, None)
        if self._counts(name):
            self.header.unknown.setdefault(name, line)

    def _counts(self, name: Any) -> bool:
        # JAX reads its own options as it is imported, and XLA reads its flags when it first computes.
        return _is_early(name) and not (self._has_jax and name.startswith("JAX_"))

    def _pass_over(self, statement: ast.stmt) -> None:
        """Name the settings that a statement may make, and forget the values that it may change."""
        used = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        if any(_may_run_code(self._notebook.get(name)) for name in used):
            self._forget_values()
        containers = [name for name, value in self._variables.items() if type(value) not in (*_PLAIN, Os)]
        for name in (*bound_by(statement), *self._globals, *containers):
            self._variables.pop(name, None)
        for key, line in self._finder.keys_in(statement):
            setting = self._name_in(key, statement)
            if setting is None:
                self._doubt_any(statement, line)
            else:
                self._doubt(setting, line)
        if not isinstance(statement, Def):
            self._may_have_jax |= _imports_jax(statement)

    def _name_in(self, key: ast.expr | None, statement: ast.stmt) -> str | None:
        """The variable that a key names, if that is certain. In a function, names mean something else."""
        has_scopes = any(isinstance(n, Def | ast.Lambda | ast.comprehension) for n in ast.walk(statement))
        if key is None or (has_scopes and not isinstance(key, ast.Constant)):
            return None
        try:
            return os.fsdecode(self._evaluator.value(key))
        except Exception:  # Only running the code would tell, so the caller doubts every name.
            return None

    def _doubt_any(self, statement: ast.stmt, line: int) -> None:
        """For a setting whose name is computed: it may be any that the cell holds as data."""
        self._evaluator.environ.clear()
        names = [name for name in _texts_held(self._tree, self._notebook) if _is_early(name)]
        for name in names:
            self._doubt(name, line)
        later = (each for each in self._tree.body if (each.end_lineno or 0) >= statement.lineno)
        if not names and not self._has_jax and any(map(_imports_jax, later)):
            self.header.unknown.setdefault(COMPUTED_NAME, line)

    def _forget_values(self) -> None:
        for name, value in list(self._variables.items()):
            if name != "__name__" and not isinstance(value, Os):
                del self._variables[name]


def _first_variables(notebook: Mapping[str, Any]) -> dict[str, Any]:
    variables: dict[str, Any] = {part.value: part for _, part in _OS_PARTS if part.value not in notebook}
    for name, value in notebook.items():
        if type(value) in _PLAIN:
            variables[name] = value
        variables.update((name, part) for real, part in _OS_PARTS if value is real)
    return variables | {"__name__": "__main__"}


def _may_run_code(value: Any) -> bool:
    """Whether using this value of the notebook's may run the notebook's code, which may assign globals."""
    return not (type(value) in (*_PLAIN, types.ModuleType) or any(value is real for real, _ in _OS_PARTS))


def _texts_held(tree: ast.Module, notebook: Mapping[str, Any]) -> Iterator[Any]:
    """What code may use as a variable's name, apart from the names that it gives `os.environ` directly."""
    direct: set[ast.AST] = set()
    for node in ast.walk(tree):  # Parents come before their children.
        match node:
            case ast.Subscript(owner, key) if ast.unparse(owner).endswith("environ"):
                direct.add(key)
            case ast.Call(ast.Attribute(_, "get" | "getenv" | "setdefault"), [key, *_]):
                direct.add(key)
            case ast.Constant(text) if node not in direct:
                yield text
            case ast.keyword(name):
                yield name
            case ast.Name(name) if type(notebook.get(name)) is dict:
                yield from notebook[name]
            case ast.Name(name):
                yield notebook.get(name)


def _imports_jax(tree: ast.AST) -> bool:
    return any(name.partition(".")[0] == "jax" for name in imports_in(tree))


def _is_early(name: Any) -> bool:
    return type(name) is str and bool(_READ_EARLY.fullmatch(name)) and name not in _OURS
