"""Loads a session's edited modules again, so that no cell runs their old code unawares.

Names that hold a module's functions and classes get the new ones. What is held in any other way is updated
in place, as IPython's autoreload does in the notebook. Whatever stays out of date is named in a warning.
"""

import gc
import importlib
import pickle
import sys
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import jax

from . import patching
from .module_text import ModuleText

_OLD_CODE = (
    "The module {module} was edited, but the session still holds something made from its earlier `{name}`, "
    "which cannot be brought up to date. Make that again, or restart the session."
)
_OLD_IMPORT = (
    "The module {module} was edited, but {holder} still has the earlier value of its `{name}`, which was "
    "imported by name. Write `{module}.{name}` there, or restart the session."
)
_OLD_VARIABLE = (
    "The module {module} was edited, but the session's variable `{name}` still has the earlier value of "
    "`{module}.{name}`. If it was imported from there, import it again."
)
_ABSENT = object()


@dataclass
class Reloaded:
    """The names of the modules that were loaded again, and a warning for each thing that stays old."""

    modules: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def modules_in(home: Path) -> dict[Path, ModuleType]:
    """The imported modules whose Python files are in this folder, by file."""
    found = {}
    for module in list(sys.modules.values()):
        # Asking a lazy module for anything would import it.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        file = names.get("__file__") or ""
        if names.get("__spec__") and file.startswith(f"{home}/") and file.endswith(".py"):
            found[Path(file)] = module
    return found


def reload(earlier_texts: Mapping[Path, bytes], home: Path) -> Reloaded:
    """Load the modules of these edited files again. An error in a module's top level is raised."""
    modules, reloaded = modules_in(home), Reloaded()
    edits = [_Edit(modules[file], text) for file, text in earlier_texts.items()]
    try:
        for edit in _imported_first(edits):
            edit.load()
            reloaded.modules.append(edit.module.__name__)
            # One that is still to be loaded will import the new values itself.
            waiting = [each.module for each in edits if each.module.__name__ not in reloaded.modules]
            importers = [module for module in modules.values() if module not in (edit.module, *waiting)]
            reloaded.warnings += edit.update_names(importers, modules)
    finally:
        jax.clear_caches()  # Any compiled function may have traced the old code or its constants.
    if any(edit.stale for edit in edits):
        gc.collect()  # What nothing holds any more needs no warning.
    for edit in edits:
        held = sorted({name for name, reference in edit.stale if reference() is not None})
        reloaded.warnings += [_OLD_CODE.format(module=edit.module.__name__, name=name) for name in held]
    return reloaded


class _Edit:
    """One module's reload. `stale` has the functions and classes that could not be updated, by name."""

    def __init__(self, module: ModuleType, earlier_text: bytes) -> None:
        self.module = module
        self.earlier, self.text = ModuleText(earlier_text, module.__package__), _text_of(module)
        self.stale: list[tuple[str, weakref.ref[Any]]] = []
        self._before: dict[str, Any] = {}

    def load(self) -> None:
        module = self.module
        self._before = dict(vars(module))
        functions, classes = patching.functions_of(module), patching.classes_of(module)
        for name in self.earlier.decorators.keys() - self.text.decorators.keys():
            vars(module).pop(name, None)  # A reload would keep what the edit has deleted.
        if cached := vars(module).get("__cached__"):
            Path(cached).unlink(missing_ok=True)  # It would hide an edit within the same second.
        try:
            importlib.reload(module)
        except BaseException:
            vars(module).update(self._before)
            raise
        successors = list(set(patching.functions_of(module)) - set(functions))
        decorators = self.earlier.decorators
        redecorated = {name for name in decorators if decorators[name] != self.text.decorators.get(name)}
        for function in patching.update_functions(functions, successors, redecorated):
            self.stale.append((function.__code__.co_qualname, weakref.ref(function)))
        for cls in patching.update_classes(module, classes, functions):
            self.stale.append((cls.__qualname__, weakref.ref(cls)))

    def update_names(self, importers: list[ModuleType], own: Mapping[Path, ModuleType]) -> list[str]:
        """Point other modules' names and the session's at the new code. Returns warnings of old values."""
        now, variables = vars(self.module), vars(sys.modules["__main__"])
        before, self._before = self._before, {}
        replaced = {
            name: old
            for name, old in before.items()
            if now.get(name, old) is not old and not name.startswith("__")
        }
        defined = {
            name for name, old in replaced.items() if name in self.earlier.decorators and callable(old)
        }
        successors = {id(replaced[name]): now[name] for name in defined}
        for name in defined:
            if hasattr(type(replaced[name]), "cache_clear"):
                replaced[name].cache_clear()
        for namespace in (variables, *map(vars, importers)):
            for name, value in list(namespace.items()):
                if id(value) in successors:
                    namespace[name] = successors[id(value)]

        values = {name: old for name, old in replaced.items() if name not in defined}
        warnings = [
            _OLD_VARIABLE.format(module=self.module.__name__, name=name)
            for name in values
            if name in variables and self._is_old_variable(name, variables[name], values[name])
        ]
        own_names = {module.__name__ for module in own.values()}
        for importer in importers if values else ():
            for alias, name in _imports_of(values, importer, own_names):
                if callable(now[name]) or _are_equal(values[name], now[name]):
                    vars(importer)[alias] = now[name]
                else:
                    holder = importer.__name__
                    warnings.append(_OLD_IMPORT.format(module=self.module.__name__, name=name, holder=holder))
        return warnings

    def _is_old_variable(self, name: str, value: Any, old: Any) -> bool:
        """Whether the session's variable seems imported from the module, and the edit has changed that."""
        if callable(old):  # Such as `jax.jit(f)`, which runs the new `f`.
            return callable(value) and self.earlier.assignments.get(name) != self.text.assignments.get(name)
        return _are_equal(value, old) and not _are_equal(old, vars(self.module)[name])


def _imported_first(edits: list[_Edit]) -> list[_Edit]:
    """Each module after those that it imports, as far as circles allow."""
    waiting = {edit.module.__name__: edit for edit in edits}
    ordered = []

    def visit(name: str) -> None:
        if edit := waiting.pop(name, None):
            for imported in sorted(edit.text.modules):
                visit(imported)
            ordered.append(edit)

    # A package's modules come before it, since it usually re-exports from them.
    for name in sorted(waiting, key=lambda name: (-name.count("."), name)):
        visit(name)
    return ordered


def _imports_of(values: dict[str, Any], importer: ModuleType, own: set[str]) -> Iterator[tuple[str, str]]:
    """The importer's name and the original one, for each of these that it took from the user's modules."""
    held = {id(value) for value in vars(importer).values()}
    if not any(id(value) in held for value in values.values()):
        return
    text = _text_of(importer)
    imported = {name: name for name in values if text.starred & own and name not in text.assignments}
    imported |= {alias: name for alias, (module, name) in text.imported.items() if module in own}
    for alias, name in imported.items():
        if name in values and vars(importer).get(alias, _ABSENT) is values[name]:
            yield alias, name


def _text_of(module: ModuleType) -> ModuleText:
    file = Path(module.__file__ or "")
    return ModuleText(file.read_bytes() if file.is_file() else b"", module.__package__)


def _are_equal(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    try:
        return pickle.dumps(first) == pickle.dumps(second)
    except Exception:  # What cannot be compared may differ.
        return False
