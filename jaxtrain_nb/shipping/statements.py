"""Rebuilds a class by running its `class` statement again.

Dataclasses, NamedTuples, enums and Flax modules hold generated code that has no source, so the other
side must generate its own. Running the statement as written would evaluate its defaults and bases
afresh, from variables that may since have changed. So each such expression is replaced with the
value that the class holds now. `ClassStatement.given` has those values, by place in the text.
"""

import ast
import builtins
import copy
import dataclasses
import enum
import functools
import inspect
import sys
import typing
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from ..compat import python_private
from . import references, sources
from .recipes import Call, is_plain
from .sources import Source

Span = tuple[int, int, int | None, int | None]
Def = ast.FunctionDef | ast.AsyncFunctionDef
ORIGIN = "__jaxtrain_origin__"
_GIVEN = "__jaxtrain_given__"


@dataclass(frozen=True)
class Statement:
    """Where a class was defined, and in which globals."""

    source: Source
    node: ast.ClassDef
    namespace: dict[str, Any]

    @property
    def text(self) -> str:
        lines = sources.split_lines(self.source.text)
        return "".join(lines[sources.first_line(self.node) - 1 : self.node.end_lineno]).rstrip()


def functions_in(member: Any, depth: int = 6) -> Iterator[FunctionType]:
    """The plain functions in a class attribute, outermost first, through properties and decorators."""
    if isinstance(member, FunctionType):
        yield member
    if depth == 0 or isinstance(member, type) or not hasattr(type(member), "__get__"):
        return
    for name in "__wrapped__", "fget", "fset", "fdel", "func", "wrapped":
        try:
            inner = object.__getattribute__(member, name)
        except AttributeError:  # It is another kind of wrapper.
            continue
        yield from functions_in(inner, depth - 1)
    if isinstance(member, FunctionType) and not hasattr(member, "__wrapped__"):
        for cell in member.__closure__ or ():  # a decorator that did not use functools.wraps
            if cell != CellType() and isinstance(cell.cell_contents, FunctionType):
                yield from functions_in(cell.cell_contents, min(depth - 1, 1))


def methods_of(cls: type) -> list[FunctionType]:
    """The functions that were written in the class's body."""
    found = (function for member in vars(cls).values() for function in functions_in(member))
    return [f for f in found if f.__code__.co_qualname.split(".")[-2:-1] == [cls.__name__]]


def find(cls: type, finder: sources.Finder, main: dict[str, Any]) -> Statement | None:
    """The statement that made `cls`. Python does not record it, so this goes by the class's contents."""
    if isinstance(origin := vars(cls).get(ORIGIN), Statement):
        return origin
    methods = methods_of(cls)
    if methods:
        namespace = methods[0].__globals__
        candidates = finder.candidates(methods[0].__code__.co_filename)
    else:
        module = sys.modules.get(cls.__module__)
        namespace = vars(module) if module and cls.__module__ != main.get("__name__") else main
        candidates = finder.mentioning(cls.__name__, namespace.get("__file__"))
    if references.home_of(namespace):
        return None
    for source in candidates:
        try:
            nodes = [node for name, node in _classes(sources.parse(source), "") if name == cls.__qualname__]
        except (SyntaxError, ValueError):  # No class can have come from this text.
            continue
        for node in reversed(nodes):
            if methods:
                fits = _defines(node, source, methods[0])
            else:
                fits = _has_bases_of(node, cls, namespace) and _has_members_of(node, cls)
            if fits and _has_options_of(node, cls, namespace):
                return Statement(source, node, namespace)
    return None


def _classes(node: ast.AST, prefix: str) -> Iterator[tuple[str, ast.ClassDef]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            yield prefix + child.name, child
            yield from _classes(child, f"{prefix}{child.name}.")
        elif isinstance(child, Def):
            yield from _classes(child, f"{prefix}{child.name}.<locals>.")
        elif not isinstance(child, ast.expr):
            yield from _classes(child, prefix)


def _is_missing(method: str, cls: type) -> bool:
    """A private method is stored under a longer name."""
    return not any(name.endswith(method) for name in vars(cls))


def _has_bases_of(node: ast.ClassDef, cls: type, namespace: dict[str, Any]) -> bool:
    """By their names, since a base may have been defined anew since."""
    if not node.bases:
        return cls.__bases__ == (object,) or bool(getattr(node, "type_params", None))
    names = [base.__name__ for base in cls.__mro__]
    for base in node.bases:
        first, _, rest = ast.unparse(base).partition(".")
        found = references.lookup(namespace.get(first), rest) if rest else namespace.get(first)
        if isinstance(found, type) and found.__name__ not in names:
            return False
    return True


def _defines(node: ast.ClassDef, source: Source, method: FunctionType) -> bool:
    inside = node.lineno <= method.__code__.co_firstlineno + source.offset <= (node.end_lineno or 0)
    return inside and sources.locate(method.__code__, source) is not None


def _has_members_of(node: ast.ClassDef, cls: type) -> bool:
    if any(isinstance(part, Def) and _is_missing(part.name, cls) for part in node.body):
        return False
    names = {name for part in node.body if (name := target(part)) and not name.startswith("_")}
    annotated = {target(part) for part in node.body if isinstance(part, ast.AnnAssign)}
    annotations = set(inspect.get_annotations(cls))
    if isinstance(cls, enum.EnumMeta):
        return names == set(cls.__members__)
    # Linen adds `parent` and `name`; a TypedDict lists its bases' keys as its own.
    complete = annotations - {"parent", "name"} <= annotated or issubclass(cls, dict)
    return complete and names <= annotations | set(vars(cls))


def _has_options_of(node: ast.ClassDef, cls: type, namespace: dict[str, Any]) -> bool:
    """False if a plain `@dataclass(...)` on the statement would not have made this class."""
    options = vars(cls).get("__dataclass_params__")
    for decorator in node.decorator_list:
        head, *rest = ast.unparse(getattr(decorator, "func", decorator)).split(".")
        value = namespace.get(head)
        if value is dataclasses.dataclass or (value is dataclasses and rest == ["dataclass"]):
            written = {k.arg: getattr(k.value, "value", None) for k in getattr(decorator, "keywords", ())}
            defaults = {"frozen": False, "order": False, "eq": True, "unsafe_hash": False}
            return options is not None and all(
                written.get(name, default) in (None, getattr(options, name)) or None in written
                for name, default in defaults.items()
            )
    return True


def target(node: ast.stmt) -> str | None:
    """The one name that a statement in a class body defines."""
    if isinstance(node, Def | ast.ClassDef):
        return node.name
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    simple = isinstance(node, ast.Assign | ast.AnnAssign) and len(targets) == 1
    return targets[0].id if simple and isinstance(targets[0], ast.Name) else None


def _span(node: ast.expr | ast.stmt) -> Span:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _parameters(node: Def) -> list[ast.arg]:
    return [part for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg)]


def field_recipe(spec: "dataclasses.Field[Any]") -> Call:
    """A `dataclasses.field(...)` like the one that gave `spec`."""
    names = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
    options = {name: getattr(spec, name) for name in names if getattr(spec, name) is not dataclasses.MISSING}
    return Call(functools.partial(dataclasses.field, **options, metadata=dict(spec.metadata)))


@dataclass
class ClassStatement:
    """The values with which to run a class's statement."""

    cls: type
    statement: Statement
    given: dict[Span, Any] = field(default_factory=dict)
    # Attributes that the statement itself sets as they are now.
    settled: set[str] = field(default_factory=set)
    # Names that the statement needs and that no longer exist.
    lost: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        node = self.statement.node
        self.methods = methods_of(self.cls)
        self.lazy = any(m.__code__.co_flags & sources.LAZY_ANNOTATIONS for m in self.methods)
        self.cells: dict[str, CellType] = {}
        for method in self.methods:
            self.cells.update(zip(method.__code__.co_freevars, method.__closure__ or (), strict=True))
        for own in "__class__", "__classdict__", node.name:
            self.cells.pop(own, None)
        self._plan_header(node)
        for part in node.body:
            if isinstance(part, Def):
                self._plan_method(part)
            elif name := target(part):
                self._plan_attribute(name, part)
        self._plan_names(node, {p.name for p in getattr(node, "type_params", ())})

    def _plan_header(self, node: ast.ClassDef) -> None:
        bases = vars(self.cls).get("__orig_bases__", self.cls.__bases__)
        if len(bases) == len(node.bases):
            # Python 3.11 forgets that `tuple` was written as NamedTuple, and `dict` as TypedDict.
            pairs = zip(node.bases, bases, strict=True)
            self.given.update({_span(expr): base for expr, base in pairs if base not in (tuple, dict)})
        for decorator in node.decorator_list:
            root = decorator.func if isinstance(decorator, ast.Call) else decorator
            value = self.statement.namespace.get(root.id) if isinstance(root, ast.Name) else None
            # What the notebook's own decorators did, such as filling a registry, travels as values.
            if isinstance(value, FunctionType) and not references.home_of(value.__globals__):
                self.given[_span(decorator)] = unchanged

    def _plan_method(self, node: Def) -> None:
        line = sources.first_line(node) - self.statement.source.offset
        method = next((m for m in self.methods if m.__code__.co_firstlineno == line), None)
        annotations = method.__annotations__ if method else {}
        notes = [(p.arg, p.annotation) for p in _parameters(node)] + [("return", node.returns)]
        for name, note in notes:
            if note:
                self.given[_span(note)] = annotations.get(name, ast.unparse(note))
        if method is None:
            return
        self.given.update(zip(map(_span, node.args.defaults), method.__defaults__ or (), strict=False))
        for parameter, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
            if default and parameter.arg in (method.__kwdefaults__ or {}):
                self.given[_span(default)] = (method.__kwdefaults__ or {})[parameter.arg]
        if method in functions_in(vars(self.cls).get(node.name)):
            self.settled.add(node.name)

    def _plan_attribute(self, name: str, node: ast.stmt) -> None:
        members = vars(self.cls)
        spec = members.get("__dataclass_fields__", {}).get(name) if isinstance(node, ast.AnnAssign) else None
        if isinstance(node, ast.AnnAssign):
            self.given[_span(node.annotation)] = self._annotation(name, node, spec)
        expr = node if isinstance(node, ast.ClassDef) else getattr(node, "value", None)
        if expr is None:
            return
        if spec and not python_private.is_class_variable(spec):
            written_as_field = isinstance(expr, ast.Call) or spec.default is dataclasses.MISSING
            value = field_recipe(spec) if written_as_field else spec.default
        elif name in members.get("_field_defaults", ()):
            value = members["_field_defaults"][name]
        elif isinstance(self.cls, enum.EnumMeta) and name in self.cls.__members__:
            if "__new_member__" in members and "__new__" in map(target, self.statement.node.body):
                self.settled.add(name)  # a custom __new__ hides what the member was made from
                return
            value = self.cls.__members__[name].value  # type: ignore[var-annotated]
        elif name not in members or (hasattr(type(members[name]), "__get__") and expr is not node):
            return
        elif is_plain(members[name]) or expr is node:
            value = members[name]
        else:
            self.given[_span(expr)] = None  # it may hold instances of the class, so it is set afterwards
            return
        self.given[_span(expr)] = value
        self.settled.add(name)

    def _annotation(self, name: str, node: ast.AnnAssign, spec: Any) -> Any:
        value = inspect.get_annotations(self.cls).get(name, ast.unparse(node.annotation))
        if isinstance(value, str):
            # dataclasses would look these three up in a module that is not there.
            if value.endswith("KW_ONLY"):
                return Call(references.resolve, "dataclasses", "KW_ONLY")
            if spec and python_private.is_class_variable(spec):
                return typing.ClassVar
            if spec and python_private.is_init_variable(spec):
                return dataclasses.InitVar
        return value

    def _plan_names(self, node: ast.AST, bound: set[str]) -> None:
        """Give a value to each outside name that is still read while the statement runs."""
        if isinstance(node, ast.expr | ast.stmt) and _span(node) in self.given:
            bound.update([node.name] if isinstance(node, ast.ClassDef) else [])
            return
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, Def):
            children = [*node.decorator_list, node.args]
        elif isinstance(node, ast.Lambda):
            children = [node.args]
        elif isinstance(node, ast.Assign | ast.AnnAssign) or hasattr(node, "generators"):
            children.reverse()  # values before targets, loops before elements
        elif isinstance(node, ast.ClassDef):
            children = [*node.decorator_list, *node.bases, *node.keywords, *node.body]
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bound.add(node.id)
        elif isinstance(node, ast.Name) and node.id not in bound:
            try:
                self.given[_span(node)] = self._outside(node.id)
            except LookupError:  # The class then travels by its attributes.
                if not hasattr(builtins, node.id):
                    self.lost.add(node.id)
        for child in children:
            self._plan_names(child, bound)
        if isinstance(node, Def | ast.ClassDef):
            bound.add(node.name)

    def _outside(self, name: str) -> Any:
        if name in self.cells and self.cells[name] != CellType():
            return self.cells[name].cell_contents
        if name in self.statement.namespace:
            return self.statement.namespace[name]
        # A function that has returned took its variables with it, but its imports can be read off.
        for node in ast.walk(sources.parse(self.statement.source)):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if (alias.asname or alias.name.partition(".")[0]) != name:
                    continue
                if isinstance(node, ast.Import):
                    return sys.modules[alias.name if alias.asname else name]
                module: ModuleType = sys.modules[getattr(node, "module", None) or ""]
                return getattr(module, alias.name)
        raise KeyError(name)


def unchanged(cls: type) -> type:
    return cls


class _Substitute(ast.NodeTransformer):
    def __init__(self, spans: list[Span], lazy: bool) -> None:
        self._indexes = {span: index for index, span in enumerate(spans)}
        self._lazy = lazy

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr | ast.ClassDef) and _span(node) in self._indexes:
            index = ast.Constant(self._indexes[_span(node)])
            new: Any = ast.Subscript(ast.Name(_GIVEN, ast.Load()), index, ast.Load())
            if isinstance(node, ast.ClassDef):
                new = ast.Assign([ast.Name(node.name, ast.Store())], new)
            return ast.copy_location(new, node)
        # The `annotations` future would turn our substitutes into text too, so it is applied by hand.
        for name in ("annotation", "returns") if self._lazy else ():
            note = getattr(node, name, None)
            if note and _span(note) not in self._indexes:
                setattr(node, name, ast.copy_location(ast.Constant(ast.unparse(note)), note))
        return self.generic_visit(node)


@functools.lru_cache(maxsize=256)
def compiled(
    source: Source, node: ast.ClassDef, spans: tuple[Span, ...], lazy: bool, free: tuple[str, ...] | None
) -> CodeType:
    """The statement with its substitutes. With `free`, as a function that closes over those names."""
    statement = _Substitute(list(spans), lazy).visit(copy.deepcopy(node))
    module = ast.Module([statement], [])
    if free is not None:
        module = ast.parse(f"def outer({', '.join(free)}):\n def build():\n  return {node.name}")
        module.body[0].body[0].body.insert(0, statement)  # type: ignore[attr-defined]
    code: CodeType = sources.compile_quietly(ast.fix_missing_locations(module), source.name)
    return code if free is None else list(sources.nested_code(code))[2]


def run(statement: Statement, given: dict[Span, Any], lazy: bool, cells: dict[str, CellType] | None) -> type:
    """Run a statement as planned. `cells` is for a class that was defined inside a function."""
    free = None if cells is None else tuple(cells)
    code = compiled(statement.source, statement.node, tuple(given), lazy, free)
    namespace = statement.namespace
    namespace[_GIVEN] = list(given.values())
    try:
        made: dict[str, type] = {}
        if cells is None:
            exec(code, namespace, made)
            return made[statement.node.name]
        cls: type = FunctionType(code, namespace, closure=tuple(cells[n] for n in code.co_freevars))()
        return cls
    finally:
        del namespace[_GIVEN]


def at(source: Source, line: int, namespace: dict[str, Any]) -> Statement:
    """The class statement on a line."""
    nodes = (node for _, node in _classes(sources.parse(source), "") if node.lineno == line)
    return Statement(source, next(nodes), namespace)
