"""Finds the places where code may change the environment, whether or not they run."""

import ast
import os
from collections.abc import Iterator, Mapping
from typing import Any

_ENVIRONS = {"environ", "environb"}
_SETTERS = {"putenv", "unsetenv"}
_METHODS_WITH_A_KEY = {"setdefault", "pop", "__setitem__", "__delitem__"}


class WriteFinder:
    """Knows every name that one cell may use for `os.environ`, or for a function that changes it."""

    def __init__(self, tree: ast.Module, notebook: Mapping[str, Any]) -> None:
        self._environs = _ENVIRONS | {name for name, value in notebook.items() if value is os.environ}
        self._setters = _SETTERS | {name for name, value in notebook.items() if value is os.putenv}
        self._updaters: set[str] = set()
        aliases = list(_aliases(tree))
        for _ in aliases:  # One alias may be made from another, in any order.
            count = len(self._environs) + len(self._setters)
            self._environs |= {name for name, value in aliases if self._is_environ(value)}
            self._setters |= {name for name, value in aliases if self._is_setter(value)}
            self._updaters |= {name for name, value in aliases if self._is_updater(value)}
            if count == len(self._environs) + len(self._setters):
                break

    def keys_in(self, tree: ast.AST) -> Iterator[tuple[ast.expr | None, int]]:
        """The expression that names each variable which may change, or None if none does, and its line."""
        for node in ast.walk(tree):
            for key in self._keys_of(node):
                yield key, getattr(node, "lineno", 0)

    def _keys_of(self, node: ast.AST) -> list[ast.expr | None]:
        match node:
            case ast.Subscript(owner, key, ast.Store() | ast.Del()) if self._is_environ(owner):
                return [key]
            case ast.AugAssign(target, ast.BitOr(), mapping) if self._is_environ(target):
                return _keys_of_mapping(mapping)
            case ast.Call(function, [key, *_]) if self._is_setter(function):
                return [key]
            case ast.Call(function, mappings, keywords) if self._is_updater(function):
                return _keys_of_arguments(mappings, keywords)
            case ast.Call(ast.Attribute(_, "dict"), [target, *mappings], keywords):  # mock.patch.dict
                return _keys_of_arguments(mappings, keywords) if self._is_environ(target) else []
        return []

    def _is_environ(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(name):
                return name in self._environs
            case ast.Attribute(_, name):
                return name in _ENVIRONS
            case ast.NamedExpr(_, value):
                return self._is_environ(value)
        return False

    def _is_setter(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(name):
                return name in self._setters
            case ast.Attribute(owner, name):
                return name in _SETTERS or (name in _METHODS_WITH_A_KEY and self._is_environ(owner))
        return False

    def _is_updater(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(name):
                return name in self._updaters
            case ast.Attribute(owner, "update"):
                return self._is_environ(owner)
        return False


def _aliases(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    """Each name that the code binds to a variable or an attribute, with that expression."""
    for node in ast.walk(tree):
        pairs: list[tuple[ast.expr, ast.expr | None]] = []
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs += zip(targets, values, strict=False)
            case ast.Assign(targets, value):
                pairs += [(target, value) for target in targets]
            case ast.AnnAssign() | ast.NamedExpr():
                pairs.append((node.target, node.value))
            case ast.ImportFrom("os", names):
                pairs += [(ast.Name(each.asname or each.name), ast.Name(each.name)) for each in names]
        for target, source in pairs:
            if isinstance(target, ast.Name) and isinstance(source, ast.Name | ast.Attribute):
                yield target.id, source


def _keys_of_arguments(mappings: list[ast.expr], keywords: list[ast.keyword]) -> list[ast.expr | None]:
    keys = [key for mapping in mappings for key in _keys_of_mapping(mapping)]
    for keyword in keywords:
        keys += [ast.Constant(keyword.arg)] if keyword.arg else _keys_of_mapping(keyword.value)
    return keys


def _keys_of_mapping(mapping: ast.expr) -> list[ast.expr | None]:
    match mapping:
        case ast.Dict(keys):
            return list(keys)
        case ast.Call(ast.Name("dict"), mappings, keywords):
            return _keys_of_arguments(mappings, keywords)
    return [None]
