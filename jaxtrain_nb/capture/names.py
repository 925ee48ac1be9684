"""Which names a cell takes from the notebook, worked out by following its statements in order."""

import ast
import builtins
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..shipping import functions, sources
from ..shipping.statements import Def

_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
# A worker has these although Python's `builtins` may not.
_PROVIDED = {
    "display",
    "__shell__",
    "__timing__",
    "exit",
    "quit",
    "__file__",
    "__builtins__",
    "__annotations__",
    "__conditional_annotations__",
}


def is_builtin(name: str) -> bool:
    return name in _PROVIDED or (hasattr(builtins, name) and name not in ("get_ipython", "__IPYTHON__"))


def bound_by(node: ast.AST) -> Iterator[str]:
    """The names that code may bind in its own scope."""
    if isinstance(node, Def | ast.ClassDef):
        yield node.name
        return
    if isinstance(node, ast.Lambda) or (isinstance(node, ast.AnnAssign) and node.value is None):
        return
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
        yield node.name
    elif isinstance(node, ast.MatchMapping) and node.rest:
        yield node.rest
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.comprehension) and child is node.target):
            yield from bound_by(child)


def deleted_by(node: ast.AST) -> Iterator[str]:
    """The names that code may unbind in its own scope."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Del):
        yield node.id
    elif isinstance(node, ast.ExceptHandler) and node.name:
        yield node.name
    if not isinstance(node, Def | ast.ClassDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from deleted_by(child)


def declared_global(tree: ast.AST) -> set[str]:
    """The names in `global` statements, which any call may assign."""
    return {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}


def called_name(call: ast.Call) -> str | None:
    """The last part of the function's name, such as `glob` in `path.glob("*")`."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def guarded_names(tree: ast.AST) -> set[str]:
    """Names that the code is prepared to find undefined."""
    guarded: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Try):
            caught = [ast.unparse(h.type) if h.type else "NameError" for h in node.handlers]
            probe = (
                len(node.body) == 1 and "Exception" in caught and "get_ipython" in ast.unparse(node.body[0])
            )
            if probe or any("NameError" in text for text in caught):
                guarded.update(n.id for part in node.body for n in ast.walk(part) if isinstance(n, ast.Name))
        elif isinstance(node, ast.Compare) and isinstance(node.left, ast.Constant):  # "x" in globals()
            scope = ast.unparse(node.comparators[0]) in ("globals()", "locals()", "dir()", "vars()")
            if scope:
                guarded.add(str(node.left.value))
    return guarded


@dataclass
class Flow:
    """The names that a cell reads and binds."""

    tree: ast.Module
    flags: int
    # Each name that may be read before the cell binds it, with the names surely bound by then.
    needs: dict[str, frozenset[str]] = field(default_factory=dict)
    # Those of them that the cell cannot have bound by then.
    required: set[str] = field(default_factory=set)
    # Names that the top-level code mentions, directly or through the functions that it mentions.
    reached: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        declared = declared_global(self.tree)
        self.binds = set(bound_by(self.tree)) | declared
        self._maybe = declared
        self._bodies: dict[str, list[str]] = {}
        self.bound_at_end = frozenset(self._block(self.tree.body, set()))
        reached = set(self.reached)
        for name in list(self._bodies):
            self._read(name, set(self.bound_at_end), direct=False)
        self.reached = reached

    def _block(self, body: Iterable[ast.stmt], bound: set[str]) -> set[str]:
        for node in body:
            bound = self._statement(node, bound)
        return bound

    def _statement(self, node: ast.stmt, bound: set[str]) -> set[str]:
        """Note what a statement reads, and return the names that are surely bound after it."""
        if isinstance(node, ast.If):
            self._expression(node.test, bound)
            taken, other = self._block(node.body, set(bound)), self._block(node.orelse, set(bound))
            return taken if ast.unparse(node.test) == "__name__ == '__main__'" else taken & other
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            self._expression(node.test if isinstance(node, ast.While) else node.iter, bound)
            self._maybe.update(bound_by(node))
            inside = set(bound)
            if not isinstance(node, ast.While):
                self._expression(node.target, inside)
            self._block(node.body, inside)
            self._block(node.orelse, set(bound))
            return bound
        if isinstance(node, ast.With | ast.AsyncWith):
            for item in node.items:
                self._expression(item, bound)
            return self._block(node.body, bound)
        if isinstance(node, ast.Try | ast.TryStar):
            after = self._block([*node.body, *node.orelse], set(bound))
            for handler in node.handlers:
                if handler.type:
                    self._expression(handler.type, bound)
                handled = self._block(handler.body, bound | {handler.name or ""})
                after &= after if isinstance(handler.body[-1], ast.Raise) else handled
            return after | self._block(node.finalbody, set(bound))
        if isinstance(node, ast.Match):
            self._expression(node.subject, bound)
            for case in node.cases:
                inside = bound | set(bound_by(case.pattern))
                for part in filter(None, [case.pattern, case.guard]):
                    self._expression(part, inside)
                self._block(case.body, inside)
        elif isinstance(node, Def | ast.ClassDef):
            self._definition(node, bound)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            self._assignment(node, bound)
        else:
            self._expression(node, bound)
            bound.update(bound_by(node))
        self._maybe.update(bound_by(node))
        return bound

    def _assignment(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign, bound: set[str]) -> None:
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            self._read(node.target.id, bound)
        if isinstance(node, ast.AnnAssign) and not self.flags & sources.LAZY_ANNOTATIONS:
            self._expression(node.annotation, bound)
        if node.value:
            self._expression(node.value, bound)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._expression(target, bound)

    def _definition(self, node: Def | ast.ClassDef, bound: set[str]) -> None:
        """Decorators, defaults and a class's body run now. Function bodies run once the name is used."""
        code = sources.compile_quietly(ast.Module([node], []), "<cell>", self.flags)
        later: list[str] = []
        for part in sources.nested_code(code):
            is_comprehension = part.co_name in ("<listcomp>", "<setcomp>", "<dictcomp>")
            if part.co_flags & inspect.CO_OPTIMIZED and not is_comprehension:
                later.extend(functions.global_names(part)[0])
        for name in functions.global_names(code)[0]:
            if name not in later or self._in_header(name, node):
                self._read(name, bound)
        self._bodies.setdefault(node.name, []).extend(later)
        bound.add(node.name)

    def _in_header(self, name: str, node: ast.AST) -> bool:
        """Whether a name is mentioned in a definition outside all function bodies."""
        if isinstance(node, ast.Name):
            return node.id == name and isinstance(node.ctx, ast.Load)
        skipped = ["body"] if isinstance(node, Def | ast.Lambda) else []
        if self.flags & sources.LAZY_ANNOTATIONS:
            skipped += ["annotation", "returns"]
        values = (value for key, value in ast.iter_fields(node) if key not in skipped)
        children = (child for value in values for child in (value if isinstance(value, list) else [value]))
        return any(self._in_header(name, child) for child in children if isinstance(child, ast.AST))

    def _expression(self, node: ast.AST, bound: set[str], local: frozenset[str] = frozenset()) -> None:
        if isinstance(node, ast.Name):
            if node.id in local:
                return
            if isinstance(node.ctx, ast.Store):
                bound.add(node.id)
                self._maybe.add(node.id)
            else:
                self._read(node.id, bound)
        elif isinstance(node, ast.Lambda):
            self._expression(node.args, bound, local)
            code = compile(ast.Expression(node), "<cell>", "eval", dont_inherit=True)
            for name in set(functions.global_names(code)[0]) - local:
                self._read(name, bound, direct=False)
        elif isinstance(node, _Comprehension):
            for loop in node.generators:
                self._expression(loop.iter, bound, local)
                local |= set(bound_by(loop.target))
                for condition in loop.ifs:
                    self._expression(condition, bound, local)
            for part in [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]:
                self._expression(part, bound, local)
        elif isinstance(node, ast.NamedExpr | ast.IfExp):
            order = (
                [node.test, node.body, node.orelse]
                if isinstance(node, ast.IfExp)
                else [node.value, node.target]
            )
            for part in order:
                self._expression(part, bound, local)
        elif type(node).__name__ != "TypeAlias":  # its value is evaluated only on demand
            for child in ast.iter_child_nodes(node):
                self._expression(child, bound, local)

    def _read(self, name: str, bound: set[str], *, direct: bool = True) -> None:
        if direct and name not in bound and name not in self._maybe:
            self.required.add(name)
        queue, seen = [name], {name}
        while queue:
            name = queue.pop()
            self.reached.add(name)
            if name not in bound:
                self.needs[name] = self.needs.get(name, frozenset(bound)) & bound
            queue.extend(fresh := [used for used in self._bodies.get(name, ()) if used not in seen])
            seen.update(fresh)
