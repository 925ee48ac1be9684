"""What the text of a module defines and imports, which tells what an edit to it has changed."""

import ast
import importlib.util
from collections.abc import Iterator
from contextlib import suppress

from ....shipping import sources

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class ModuleText:
    """A module's top level. A text that is not valid Python counts as empty.

    Attributes:
        decorators: Those of each definition of a function, class or method, as text, by its qualified name.
        assignments: The statements that assign each global, as text.
        modules: All that it may import.
        imported: For each name of a `from` import, the module and the name there. `*` is left out.
        starred: The modules from which it imports `*`.
    """

    def __init__(self, text: bytes, package: str | None) -> None:
        self.decorators: dict[str, list[str]] = {}
        self.assignments: dict[str, list[str]] = {}
        self.modules: set[str] = set()
        self.imported: dict[str, tuple[str, str]] = {}
        self.starred: set[str] = set()
        try:
            tree = sources.compile_quietly(text, "<module>", ast.PyCF_ONLY_AST)
        except (SyntaxError, ValueError):
            return
        for statement in _in_scope(tree):
            if isinstance(statement, _Definition):
                self._note_definition(statement, "")
            elif isinstance(statement, ast.Import):
                self.modules.update(alias.name for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                with suppress(ImportError):  # An import that leads nowhere binds nothing.
                    relative = "." * statement.level + (statement.module or "")
                    self._note_import(statement, importlib.util.resolve_name(relative, package))
            elif isinstance(statement, ast.Assign | ast.AnnAssign):
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        self.assignments.setdefault(node.id, []).append(ast.dump(statement))

    def _note_definition(self, definition: _Definition, prefix: str) -> None:
        name = prefix + definition.name
        self.decorators.setdefault(name, []).append(" ".join(map(ast.dump, definition.decorator_list)))
        if isinstance(definition, ast.ClassDef):
            for statement in _in_scope(definition):
                if isinstance(statement, _Definition):
                    self._note_definition(statement, f"{name}.")

    def _note_import(self, statement: ast.ImportFrom, module: str) -> None:
        self.modules.add(module)
        for alias in statement.names:
            if alias.name == "*":
                self.starred.add(module)
            else:
                self.modules.add(f"{module}.{alias.name}")
                self.imported[alias.asname or alias.name] = (module, alias.name)


def _in_scope(owner: ast.AST) -> Iterator[ast.AST]:
    """The statements of a module or a class, with those under its `if` and `try`."""
    for node in ast.iter_child_nodes(owner):
        if not isinstance(node, ast.expr):
            yield node
            if not isinstance(node, _Definition):
                yield from _in_scope(node)
