"""Finds the functions of the user's packages that can travel alone.

Importing `mine.losses` runs `mine/__init__.py`, which may import PyTorch for some other module's sake. The
job need not, if it uses only functions of the package, and if importing that would only define things.
"""

import ast
import dis
import sys
from collections.abc import Iterable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ..protocol.packages import OF_JAX
from ..shipping import functions, parts, references, sources
from ..shipping.packing import Packer
from . import libraries
from .files import Files

_HARMLESS = ("jit", "partial", "dataclass", "cache", "no_grad")
# With these, a function can reach its module in ways that its code does not show.
_REFLECTION = {"globals", "eval", "exec", "__import__", "__file__", "__name__", "__package__", "__spec__"}


def find(packer: Packer, files: Files, imported_by_name: set[str]) -> set[int]:
    """Their `id`s. `imported_by_name` are the modules that the program's own text imports."""
    by_package: dict[str, list[str]] = {}
    for module in {*packer.modules, *imported_by_name}:
        if files.is_users(top := module.partition(".")[0]):
            by_package.setdefault(top, []).append(module)
    # One package may use another, and would then have its own copy of the functions.
    if len(by_package) != 1 or imported_by_name.intersection(*by_package.values()):
        return set()
    ((package, modules),) = by_package.items()
    used = [packer.named_functions.get(module) for module in modules]
    found = None if None in used else _with_helpers([f for each in used for f in each or ()], package, files)
    if not found:
        return set()
    alone, needed = found
    spared = _distributions(files.libraries_of(modules, surely=True)) - _distributions(needed)
    if not spared or not all(map(_only_defines, files.reached_by(modules))):
        return set()
    # Its file may have been edited since it was imported, and the job gets a module as it is on disk.
    codes = [function.__code__ for function in alone]
    is_as_on_disk = all(
        any(sources.locate(code, text) is not None for text in packer.finder.candidates(code.co_filename))
        for code in codes
    )
    return set(map(id, alone)) if is_as_on_disk else set()


def _with_helpers(
    wanted: list[FunctionType], package: str, files: Files
) -> tuple[set[FunctionType], set[str]] | None:
    """These and the package's functions that they call, with the libraries that they use."""
    found, libraries_used = set[FunctionType](), set[str]()
    while wanted:
        if (function := wanted.pop()) in found:
            continue
        found.add(function)
        reads, writes = functions.global_names(function.__code__)
        codes = sources.nested_code(function.__code__)
        imports = any(_imports_inside(code) for code in codes)
        if writes or imports or function.__closure__ or vars(function) or _REFLECTION & set(reads):
            return None
        values = [function.__globals__[name] for name in reads if name in function.__globals__]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for value in [*values, *defaults, *function.__annotations__.values()]:
            home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
            if isinstance(value, FunctionType) and str(home).partition(".")[0] == package:
                wanted.append(value)
            elif _is_constant(value):
                continue
            elif isinstance(home, str) and not files.is_users(home) and _is_a_librarys(value):
                libraries_used.add(home)
            else:
                return None
    return found, libraries_used


def _is_a_librarys(value: Any) -> bool:
    return references.is_imported(value) or type(value).__module__ in ("typing", "types")


def _imports_inside(code: Any) -> bool:
    return any(instruction.opname == "IMPORT_NAME" for instruction in dis.get_instructions(code))


def _is_constant(value: Any) -> bool:
    return type(value) in parts.ATOMS or (type(value) is tuple and all(map(_is_constant, value)))


def _distributions(modules: Iterable[str]) -> set[str]:
    wanted = [module for module in modules if module.partition(".")[0] not in sys.stdlib_module_names]
    return set(libraries.identify(wanted)[1].values()) - set(OF_JAX)


def _only_defines(file: Path) -> bool:
    """Whether importing it does the same on any rank, and changes nothing else."""
    return all(map(_is_definition, sources.parse_file(file).body))


def _is_definition(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant()) | ast.Import() | ast.ImportFrom():
            return True
        case ast.FunctionDef() | ast.ClassDef():
            # A decorator may register something, as a pytree.
            return all(
                ast.unparse(each).split("(")[0].endswith(_HARMLESS) for each in statement.decorator_list
            )
        case ast.Assign([ast.Name()], value) | ast.AnnAssign(ast.Name(), _, ast.expr() as value):
            return not any(
                isinstance(node, ast.Call | ast.Attribute | ast.Subscript) for node in ast.walk(value)
            )
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), _, []):
            return True
    return False
