"""Functions that cannot be imported by name.

A notebook's function goes as a place in its source, with the globals that it reads. A library's
closure (an Optax optimiser is a pair of them) goes as a place in that library, and is rebuilt from
the other side's copy. Bytecode goes only where there is no source, and only the same Python loads it.
"""

import contextlib
import dis
import functools
import importlib
import importlib.util
import marshal
import re
from collections.abc import Iterable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from . import references, sources, unpacking
from .recipes import Call, Reduction

if TYPE_CHECKING:
    from .packing import Packer

_ATTRIBUTES = ("__name__", "__qualname__", "__doc__", "__defaults__", "__kwdefaults__", "__annotations__")


@functools.lru_cache(maxsize=1024)
def global_names(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals that code reads, and those that it assigns, its inner functions included."""
    reads: dict[str, None] = {}
    writes: dict[str, None] = {}
    for part in sources.nested_code(code):
        local = set()  # a class body's own names
        for instruction in dis.get_instructions(part):
            name, operation = instruction.argval, instruction.opname
            if operation == "STORE_NAME":
                local.add(name)
            elif operation == "STORE_GLOBAL":
                writes[name] = None
            elif operation in ("LOAD_GLOBAL", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS") or (
                operation == "LOAD_NAME" and name not in local
            ):
                reads[name] = None
    # pytest's rewritten assertions use names such as `@pytest_ar`. The source does not.
    return tuple(name for name in reads if name.isidentifier()), tuple(writes)


def reduce_function(packer: "Packer", function: FunctionType) -> Reduction:
    code = function.__code__
    home = None if id(function) in packer.unimported else references.home_of(function.__globals__)
    place = _place_in_library(code, home) if home else None
    if home and place and _is_superseded(function, home):
        return references.resolve, (packer.note_module(home.__name__), code.co_qualname)
    recipe: Any = Call(_library_code, *place) if place else code
    attributes = {name: getattr(function, name) for name in _ATTRIBUTES}
    attributes["__module__"] = function.__module__ if home else "__main__"
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    contents = cell_contents(packer, cells.values())
    if home:
        namespace, bindings = Call(unpacking.module_namespace, packer.note_module(home.__name__)), []
        _keep_sentinels(packer, home, function, contents)
    else:
        namespace, bindings = packer.namespace(function.__globals__), packer.want_globals(function)
    arguments = (recipe, namespace, {name: packer.cell(cell) for name, cell in cells.items()})
    state = (attributes, vars(function), contents, bindings)
    return _make_function, arguments, state, None, None, _fill_function


def cell_contents(packer: "Packer", cells: Iterable[CellType]) -> list[tuple[Any, Any]]:
    """What `fill_cells` needs. Cells start empty because their contents may lead back to their owner."""
    contents = []
    for cell in cells:
        stand_in = packer.cell(cell)
        if stand_in is not cell:  # The other side has it, with its contents.
            with contextlib.suppress(ValueError):  # an empty cell
                contents.append((stand_in, cell.cell_contents))
    return contents


def fill_cells(contents: list[tuple[CellType, Any]]) -> None:
    for cell, value in contents:
        cell.cell_contents = value


def new_cell() -> CellType:
    return CellType()


def _is_superseded(function: FunctionType, home: ModuleType) -> bool:
    """Whether this is a module's function from before the module was reloaded."""
    newer = references.lookup(home, function.__code__.co_qualname)
    return (
        isinstance(newer, FunctionType)
        and newer.__code__ is not function.__code__
        and newer.__code__.co_qualname == function.__code__.co_qualname
        and not hasattr(newer, "__wrapped__")
    )


def _keep_sentinels(packer: "Packer", home: ModuleType, function: FunctionType, contents: list[Any]) -> None:
    """A library compares its `object()` markers by identity, so a copy would not do."""
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for value in (*defaults, *(value for _, value in contents)):
        if type(value) is object and (name := references.alias_of(value, home)):
            packer.aliases[id(value)] = name


def _make_function(code: CodeType, namespace: dict[str, Any], cells: dict[str, CellType]) -> FunctionType:
    if missing := set(code.co_freevars) - set(cells):
        raise unpacking.Mismatch(
            f"{code.co_qualname} in {code.co_filename} is not the same here: it also needs {sorted(missing)}"
        )
    return FunctionType(code, namespace, closure=tuple(cells[name] for name in code.co_freevars))


def _fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    attributes, extra, contents, _ = state
    for name, value in attributes.items():
        setattr(function, name, value)
    vars(function).update(extra)
    fill_cells(contents)


def reduce_code(packer: "Packer", code: CodeType) -> Reduction:
    for source in packer.finder.candidates(code.co_filename):
        index = sources.locate(code, source)
        if index is not None:
            line = code.co_firstlineno + source.offset
            lazy = bool(code.co_flags & sources.LAZY_ANNOTATIONS)
            return _source_code, (packer.use_source(source, line), lazy, code.co_name, line, index)
    made_by = (unpacking.PYTHON, importlib.util.MAGIC_NUMBER)
    return _bytecode, (code.co_qualname, *made_by, marshal.dumps(code))


def _source_code(filename: str, lazy: bool, name: str, line: int, index: int) -> CodeType:
    source = unpacking.current.get().sources[filename]
    return sources.code_at(source, sources.LAZY_ANNOTATIONS if lazy else 0, name, line)[index]


def _bytecode(name: str, python: str, magic: bytes, data: bytes) -> CodeType:
    if magic != importlib.util.MAGIC_NUMBER:
        raise unpacking.Mismatch(
            f"`{name}` has no source text (code from `exec` or a plain REPL has none), and its Python "
            f"{python} bytecode cannot run on Python {unpacking.PYTHON}. Define it in a cell or a file, "
            f"or use the same Python on both sides"
        )
    code: CodeType = marshal.loads(data)
    return code


def _portable_name(code: CodeType) -> str:
    # From Python 3.12, comprehensions are not scopes of their own.
    return re.sub(r"<(list|set|dict)comp>\.", "", code.co_qualname)


@functools.lru_cache(maxsize=64)
def _library_index(spec_id: int, name: str) -> dict[str, list[CodeType]]:
    """A module's code by qualified name. `spec_id` changes, and so drops this, when it is reloaded."""
    spec = importlib.import_module(name).__spec__
    try:
        top = spec.loader.get_code(spec.name)  # type: ignore[union-attr]
    except (AttributeError, ImportError, OSError, SyntaxError):
        return {}
    index: dict[str, list[CodeType]] = {}
    for code in sources.nested_code(top) if top else ():
        index.setdefault(_portable_name(code), []).append(code)
    return index


def _namesakes(module: ModuleType, name: str) -> list[CodeType]:
    found = _library_index(id(module.__spec__), module.__name__).get(name, [])
    return sorted(found, key=lambda code: (code.co_firstlineno, sources.position(code)))


def _place_in_library(code: CodeType, home: ModuleType) -> tuple[Any, ...] | None:
    name = _portable_name(code)
    found = _namesakes(home, name)
    here = (code.co_firstlineno, sources.position(code))
    for index, candidate in enumerate(found):
        if len(found) == 1 or (candidate.co_firstlineno, sources.position(candidate)) == here:
            return home.__name__, name, index, len(found)
    return None


def _library_code(module: str, name: str, index: int, count: int) -> CodeType:
    found = _namesakes(importlib.import_module(module), name)
    if len(found) != count:
        raise unpacking.Mismatch(f"it holds {module}.{name}, which is missing or different here")
    return found[index]
