"""When the notebook last assigned or deleted each name, counted in turns.

A name that stands for another object than before has been assigned. But `n = 1` is an assignment even if
`n` was that very 1, while the ranks may have moved on. So plain cells get a call after each assignment.
"""

import ast
import builtins
import itertools
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...shipping import parts, sources
from ...shipping.sync import garbage
from ...shipping.sync.bindings import Bindings
from ..names import Def, bound_by
from . import turn_counter
from .global_stores import GlobalStores

_NOTE = "__jaxtrain_assigned__"
_Binding = ast.Assign | ast.AnnAssign | ast.Import | ast.ImportFrom | Def | ast.ClassDef
_Loop = ast.For | ast.AsyncFor | ast.While
_by_namespace: dict[int, "Assignments"] = {}


class Assignment(NamedTuple):
    """The latest assignment to a name.

    Attributes:
        turn: The last one before it.
        serial: Tells it from all other assignments.
        job: If a pull made it, the turn of the job that gave the value.
    """

    turn: int
    serial: int
    job: int | None = None


class Assignments:
    """Those of one namespace. What was there before this began to follow it counts as assigned just then."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.watched = Bindings(namespace)
        self._last: dict[str, Assignment] = {}
        self._serials = itertools.count()
        self._noted: set[str] = set()
        self._in_functions = GlobalStores(namespace, self._noted.add)
        self.look()

    @staticmethod
    def of(namespace: dict[str, Any]) -> "Assignments":
        if id(namespace) not in _by_namespace:
            _by_namespace[id(namespace)] = assignments = Assignments(namespace)
            if (shell := sources.running_shell()) and shell.user_global_ns is namespace:
                assignments._follow(shell)
        return _by_namespace[id(namespace)]

    def watch(self, names: Iterable[str]) -> None:
        """Notice from now on any way in which these come to stand for other objects. Call `look` first."""
        self.watched.watch([name for name in names if name not in self.watched])

    def expect_change(self, names: Iterable[str]) -> None:
        """The ranks may bind these, so that even the object which a name has here would be news to them."""
        self._in_functions.names.update(names)

    def look(self) -> None:
        """Note the assignments since the last look."""
        new = (name for name in list(self.namespace) if name not in self._last and parts.is_variable(name))
        names = {*self._noted, *self.watched.rebound(), *new}
        self._noted.clear()
        self.note(names)

    def note(self, names: Iterable[str], job: int | None = None) -> None:
        if names := list(names):
            turn = turn_counter.current()
            self._last.update({name: Assignment(turn, next(self._serials), job) for name in names})
            self.watched.watch(name for name in names if name in self.watched)
            self._in_functions.names.difference_update(names)

    def start_over(self) -> None:
        """Count every name as assigned now."""
        self.note([name for name in self._last if name in self.namespace])

    def last(self, name: str) -> Assignment | None:
        """None if the notebook has never had the name."""
        return self._last.get(name)

    def _follow(self, shell: Any) -> None:
        vars(builtins)[_NOTE] = _note
        shell.ast_transformers.append(_Noting(self.watched, self._in_functions))
        shell.events.register("post_execute", self._in_functions.stop)
        shell.events.register("post_run_cell", self._after_cell)

    def _after_cell(self, _: Any) -> None:
        self.look()
        garbage.collect()


def _note(*names: str) -> None:
    frame = sys._getframe(1)
    # `%timeit` moves the statements into a function, where they assign nothing of the notebook's.
    if frame.f_locals is frame.f_globals and (assignments := _by_namespace.get(id(frame.f_globals))):
        assignments._noted.update(names)


class _Noting:
    """Adds the calls of `_note` to a cell's own statements. Loops pay for them only with watched names."""

    def __init__(self, watched: Bindings, in_functions: GlobalStores) -> None:
        self._watched, self._in_functions = watched, in_functions

    def visit(self, tree: ast.AST) -> ast.AST:
        if isinstance(tree, ast.Module) and tree.body and _NOTE in vars(builtins):
            self._in_functions.start(tree)
            last = tree.body[-1]
            tree.body = self._block(tree.body, in_loop=False)
            if tree.body[-1] is not last and _shows_assignments():
                tree.body[-2:] = tree.body[:-3:-1]
        return tree

    def _block(self, body: list[ast.stmt], in_loop: bool) -> list[ast.stmt]:
        block = []
        for statement in body:
            if isinstance(statement, _Loop) and not in_loop:
                block += self._call(
                    (name for name in bound_by(statement) if name not in self._watched), statement
                )
            block.append(statement)
            if isinstance(statement, _Binding):
                block += self._noting(_targets(statement), statement, in_loop)
            else:
                self._descend(statement, in_loop or isinstance(statement, _Loop))
        return block

    def _descend(self, statement: Any, in_loop: bool) -> None:
        for part in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if body := getattr(part, field, None):
                    setattr(part, field, self._block(body, in_loop))
        if isinstance(statement, ast.For | ast.AsyncFor | ast.With | ast.AsyncWith):
            statement.body[:0] = self._noting(_targets(statement), statement, in_loop)

    def _noting(self, names: Iterable[str], at: ast.stmt, in_loop: bool) -> list[ast.stmt]:
        return self._call((name for name in names if name in self._watched or not in_loop), at)

    def _call(self, names: Iterable[str], at: ast.stmt) -> list[ast.stmt]:
        arguments: list[ast.expr] = [
            ast.Constant(name) for name in dict.fromkeys(names) if parts.is_variable(name)
        ]
        if not arguments:
            return []
        # In an `if`, since IPython would show, and keep in `_`, the value of a last expression.
        call = ast.If(ast.Call(ast.Name(_NOTE, ast.Load()), arguments, []), [ast.Pass()], [])
        for node in ast.walk(call):
            ast.copy_location(node, at)
        return [call]


def _shows_assignments() -> bool:
    """In this mode, IPython shows the value of an assignment if that is the cell's last statement."""
    return bool(sources.running_shell().ast_node_interactivity == "last_expr_or_assign")


def _targets(statement: Any) -> list[str]:
    """The names that a statement is sure to have bound once it, or its header, has run."""
    if isinstance(statement, ast.Assign):
        nodes = statement.targets
    elif isinstance(statement, ast.With | ast.AsyncWith):
        nodes = [item.optional_vars for item in statement.items if item.optional_vars]
    elif isinstance(statement, ast.For | ast.AsyncFor):
        nodes = [statement.target]
    else:
        nodes = [statement]
    return [name for node in nodes for name in bound_by(node)]
