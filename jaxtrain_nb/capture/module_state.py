"""What the notebook had changed in one of the user's own modules before that first crossed.

Only what has surely been changed travels. The rest is left to the import, since a module's top level may
compute something else on each rank, or load a data set.
"""

import ast
import contextlib
import functools
import itertools
import logging
import os
import re
import struct
import sys
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..shipping import parts, references, sources
from .names import Def, bound_by, declared_global

_CHANGING_METHODS = {
    *("append", "extend", "insert", "remove", "pop", "popitem", "clear", "sort", "reverse"),
    *("update", "setdefault", "add", "discard", "fill"),
}
_MOST_SEARCHED = 2000


def modules_from(files: Iterable[Path]) -> list[types.ModuleType]:
    """Those that the notebook has imported from these files."""
    wanted = {str(file) for file in files}
    return [
        module
        for module in (list(sys.modules.values()) if wanted else ())
        if type(module) is types.ModuleType and vars(module).get("__file__") in wanted
        if references.is_importable(module)
    ]


def changed_attributes(
    module: types.ModuleType, shell: Any, notebook: dict[str, Any]
) -> Iterator[tuple[Any, list[str]]]:
    """The module and each of its classes, with the attributes that are not as an import would give them."""
    assigned, touched = _changed_by_cells(shell, notebook)
    classes = [v for v in vars(module).values() if isinstance(v, type) and v.__module__ == module.__name__]
    for owner in [module, *dict.fromkeys(classes)]:
        yield (
            owner,
            [
                name
                for name, value in _own_attributes(owner)
                if (owner is module and _differs_from_source(module, name, value))
                or (id(owner), name) in assigned
                or (id(value) in touched and not parts.is_shared_by_name(value))
                or _holds_notebooks_code(value, notebook)
            ],
        )


def _own_attributes(owner: Any) -> Iterator[tuple[str, Any]]:
    for name, value in list(vars(owner).items()):
        automatic = name.startswith("__") and not (isinstance(owner, type) and callable(value))
        is_submodule = isinstance(value, types.ModuleType) and value.__name__ == f"{owner.__name__}.{name}"
        if not automatic and not is_submodule:
            yield name, value


def _changed_by_cells(shell: Any, notebook: dict[str, Any]) -> tuple[set[tuple[int, str]], set[int]]:
    """The attributes that cells assign, by their owner's `id`; and the objects that they change inside."""
    assigned, touched = set[tuple[int, str]](), set[int]()
    cells = (text for _, _, text in sources.Finder(shell).history())
    for holder, name in itertools.chain.from_iterable(map(_changes_in, cells)):
        chain = _objects_along(holder, notebook)
        touched.update(id(each) for each in chain if type(each) not in parts.ATOMS)
        if chain and isinstance(name, str):
            assigned.add((id(chain[-1]), name))
    return assigned, touched


@functools.lru_cache(maxsize=4096)
def _changes_in(cell: str) -> list[tuple[ast.expr, Any]]:
    """Each expression whose object a cell changes, with the name of the attribute if it sets one.

    A job's cell is a string here, so nothing in it counts.
    """
    try:
        tree = sources.compile_quietly(cell, "<cell>", ast.PyCF_ONLY_AST)
    except (SyntaxError, ValueError, RecursionError):  # A cell that does not parse has not run.
        return []
    changes: list[tuple[ast.expr, Any]] = []
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(holder, name, ast.Store() | ast.Del()):
                changes.append((holder, name))
            case ast.Subscript(holder, _, ast.Store() | ast.Del()):
                changes.append((holder, None))
            case ast.Call(ast.Attribute(holder, method)) if method in _CHANGING_METHODS:
                changes.append((holder, None))
            case ast.Call(ast.Name("setattr"), [holder, argument, *_]):
                changes.append((holder, getattr(argument, "value", None)))
    return changes


def _objects_along(node: ast.expr, notebook: dict[str, Any]) -> list[Any]:
    """What `a`, `a.b` and so on are now, as far as that can be told without running anything."""
    if isinstance(node, ast.Name):
        return [notebook.get(node.id)]
    if not isinstance(node, ast.Attribute | ast.Subscript) or not (
        chain := _objects_along(node.value, notebook)
    ):
        return []
    return [*chain, parts.dict_of(chain[-1]).get(node.attr) if isinstance(node, ast.Attribute) else None]


def _holds_notebooks_code(value: Any, notebook: dict[str, Any]) -> bool:
    """As a registry does that a decorator has filled, or a function that replaces one of the module's."""
    queue = [value]
    for obj in queue:
        if type(obj) in parts.ATOMS or isinstance(obj, types.ModuleType | logging.Logger):
            continue  # Through those, anything is reached.
        if isinstance(obj, types.FunctionType) and obj.__globals__ is notebook:
            return True
        if (obj if isinstance(obj, type) else type(obj)).__module__ == "__main__":
            return True
        if isinstance(obj, staticmethod | classmethod | property):
            queue.append(obj.fget if isinstance(obj, property) else obj.__func__)
        elif len(queue) < _MOST_SEARCHED and parts.has_parts(obj) and not parts.is_shared_by_name(obj):
            queue += [part for _, part in itertools.islice(parts.parts_of(obj), _MOST_SEARCHED)]
    return False


@dataclass(frozen=True)
class _Definitions:
    """What a module's text says: the names that it may bind, and those that it binds once, to what."""

    bound: frozenset[str]
    is_complete: bool
    literals: dict[str, Any]
    functions: frozenset[str]
    # Those that its own functions can change.
    changeable: frozenset[str] = frozenset()


def _differs_from_source(module: types.ModuleType, name: str, value: Any) -> bool:
    status = os.stat(module.__file__ or "")
    said = _definitions(module.__file__, status.st_mtime_ns, status.st_size)
    if name in said.functions:
        return isinstance(value, types.FunctionType) and value.__code__.co_name != name
    if name in said.literals:
        differs = not _is_literally(value, said.literals[name])
    else:
        differs = said.is_complete and name not in said.bound
    # After an edit with no reload, it is the file that has changed, and the file that should win.
    return differs and _is_as_imported(module, status, otherwise=name in said.changeable)


def _is_literally(value: Any, literal: Any) -> bool:
    if type(value) is not type(literal):
        return False
    if type(value) is dict:
        return _is_literally(list(value.items()), list(literal.items()))
    if type(value) in (list, tuple):
        return len(value) == len(literal) and all(map(_is_literally, value, literal))
    return bool(value == literal)


def _is_as_imported(module: types.ModuleType, status: os.stat_result, otherwise: bool) -> bool:
    """Whether the file is the one that was imported. Its cached bytecode notes the time and size of that."""
    try:
        with open(vars(module).get("__cached__") or "", "rb") as file:
            flags, *stamp = struct.unpack("<4xIII", file.read(16))
    except (OSError, struct.error):  # Python has cached no bytecode for it.
        return otherwise
    return not flags and stamp == [int(status.st_mtime) & 0xFFFFFFFF, status.st_size]


@functools.lru_cache(maxsize=512)
def _definitions(path: str, *stamp: int) -> _Definitions:
    try:
        tree = sources.parse_file(Path(path))
    except (SyntaxError, ValueError, OSError):  # The rank's import reports it.
        return _Definitions(frozenset(), False, {}, frozenset())
    bound = list(bound_by(tree))
    declared = declared_global(tree)
    words = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    is_complete = "*" not in bound and not words & {"globals", "vars", "locals", "exec", "setattr"}
    once = {name for name in bound if bound.count(name) == 1} if is_complete else set()
    # What the import itself goes on to change is not known from its first value.
    changed = _changed_on_import(tree)
    literals, functions = {}, set()
    for node in tree.body:
        if isinstance(node, Def) and not node.decorator_list and node.name in once - declared:
            functions.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for name in {each.id for each in targets if isinstance(each, ast.Name)} & once - changed:
                with contextlib.suppress(ValueError, TypeError):  # It is not a literal.
                    literals[name] = ast.literal_eval(node.value)
    changeable = frozenset(name for node in ast.walk(tree) for name in _changed_by(node))
    return _Definitions(
        frozenset({*bound, *changed}), is_complete, literals, frozenset(functions), changeable
    )


def _changed_on_import(tree: ast.Module) -> set[str]:
    """The globals that the top level may change in place, or through the module's own functions."""
    definitions = {node.name: node for node in tree.body if isinstance(node, Def | ast.ClassDef)}
    running: list[ast.AST] = [node for node in tree.body if not isinstance(node, Def | ast.ClassDef)]
    running = [
        node for node in running if "__name__ ==" not in ast.unparse(getattr(node, "test", ast.Pass()))
    ]
    running += [decorator for node in definitions.values() for decorator in node.decorator_list]
    changed: set[str] = set()
    for node in (each for statement in running for each in ast.walk(statement)):
        if isinstance(node, ast.Name) and node.id in definitions:
            running.append(definitions.pop(node.id))
        changed.update(_changed_by(node))
    return changed


def _changed_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Global):
        return node.names
    stores = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
    if stores or (isinstance(node, ast.Attribute) and node.attr in _CHANGING_METHODS):
        return re.split(r"[.\[]", ast.unparse(node))[:1]
    return []
