"""Works out expressions of text and numbers from their syntax."""

import ast
import enum
import operator
from collections.abc import Callable, Collection
from typing import Any

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
_BUILTINS: dict[str, Callable[..., Any]] = {each.__name__: each for each in (str, int, float, len, dict)}
_TEXT_METHODS = {"format", "join", "strip", "lower", "upper", "replace", "split"}
_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class NotConstant(Exception):
    """An expression whose value only running the code would tell."""


class Os(enum.Enum):
    """Stands for the `os` module, or for a member of it that reaches the environment."""

    MODULE = "os"
    ENVIRON = "environ"
    GETENV = "getenv"
    PUTENV = "putenv"


class Evaluator:
    """Gives an expression's value. It raises `NotConstant`, or the error that the expression would raise.

    Attributes:
        variables: The Python variables whose values are known.
        environ: The environment variables whose values are known. Of any other, not even whether it is set
            is known, since a node's environment is not the notebook's.
    """

    def __init__(self, variables: dict[str, Any], taken_names: Collection[str]) -> None:
        self.variables = variables
        self.environ: dict[str, str] = {}
        self._builtins = {name: each for name, each in _BUILTINS.items() if name not in taken_names}

    def part_of_os(self, node: ast.expr) -> Os | None:
        """What an expression such as `os.environ`, or another name for it, stands for."""
        match node:
            case ast.Name(name) if isinstance(found := self.variables.get(name), Os):
                return found
            case ast.Attribute(owner, "environ" | "getenv" | "putenv" as name):
                return Os(name) if self.part_of_os(owner) is Os.MODULE else None
        return None

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name) if name in self.variables and not self.part_of_os(node):
                return self.variables[name]
            case ast.JoinedStr(parts):
                return "".join(map(self.value, parts))
            case ast.FormattedValue(inner, conversion, spec):
                shown = self.value(inner)
                if conversion in _CONVERSIONS:
                    shown = _CONVERSIONS[conversion](shown)
                return format(shown, self.value(spec) if spec else "")
            case ast.List(items):
                return list(map(self.value, items))
            case ast.Tuple(items):
                return tuple(map(self.value, items))
            case ast.Dict(keys, values) if None not in keys:
                return {self.value(k): self.value(v) for k, v in zip(keys, values, strict=True) if k}
            case ast.Subscript(owner, key) if self.part_of_os(owner) is Os.ENVIRON:
                return self._getenv(key)
            case ast.Subscript(owner, key):
                return self.value(owner)[self.value(key)]
            case ast.UnaryOp(operation, operand):
                return _operate(operation, self.value(operand))
            case ast.BinOp(left, operation, right):
                return _operate(operation, self.value(left), self.value(right))
            case ast.Compare(left, operations, others):
                operands = [self.value(each) for each in (left, *others)]
                return all(map(_operate, operations, operands, operands[1:]))
            case ast.BoolOp(operation, [*leading, last]):
                for operand in map(self.value, leading):
                    if bool(operand) == isinstance(operation, ast.Or):
                        return operand
                return self.value(last)
            case ast.IfExp(test, chosen, otherwise):
                return self.value(chosen if self.value(test) else otherwise)
            case ast.Call():
                return self._call(node)
        raise NotConstant

    def arguments(self, call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        keywords: dict[str, Any] = {}
        for keyword in call.keywords:
            value = self.value(keyword.value)
            keywords |= {keyword.arg: value} if keyword.arg else value
        return list(map(self.value, call.args)), keywords

    def _call(self, call: ast.Call) -> Any:
        match call.func:
            case getter if self.part_of_os(getter) is Os.GETENV:
                return self._getenv(call.args[0])
            case ast.Attribute(owner, "get") if self.part_of_os(owner) is Os.ENVIRON:
                return self._getenv(call.args[0])
            case ast.Attribute(owner, name) if name in _TEXT_METHODS:
                function = getattr(self.value(owner), name)
            case ast.Name(name) if name in self._builtins:
                function = self._builtins[name]
            case _:
                raise NotConstant
        positional, keywords = self.arguments(call)
        return function(*positional, **keywords)

    def _getenv(self, key: ast.expr) -> str:
        name = self.value(key)
        if name not in self.environ:
            raise NotConstant
        return self.environ[name]


def _operate(operation: ast.AST, *operands: Any) -> Any:
    # Repeating a text or a list could fill the kernel's memory.
    repeats = isinstance(operation, ast.Mult) and not all(isinstance(each, int | float) for each in operands)
    if repeats or type(operation) not in _OPERATORS:
        raise NotConstant
    return _OPERATORS[type(operation)](*operands)
