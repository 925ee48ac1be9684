"""Pickles values, with the code and the globals that they use, for another Python to load."""

import copyreg
import io
import pickle
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from ..protocol.manifest import PackedSources
from . import (
    arrays,
    classes,
    functions,
    generators,
    mapped,
    objects,
    paths,
    placements,
    references,
    sources,
    unpacking,
)
from .recipes import Call, Later, Refusal, is_plain

# A namespace's own names, which the other side sets for itself.
_MODULE_NAMES = {"__name__", "__builtins__", "__doc__", "__spec__", "__loader__", "__package__"}


class CannotPack(Exception):
    """A value cannot travel. `where` is the path to the part of it, `culprit`, that is at fault."""

    def __init__(self, label: str, where: str, culprit: Any, reason: str) -> None:
        kind = type(culprit)
        name = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
        super().__init__(f"`{where}` ({name}) cannot travel: {reason.rstrip('.')}.")
        self.label = label
        self.culprit = culprit


class Packer(pickle.Pickler):
    """Packs values one after another into one stream, so that what they share stays shared.

    Functions from `main` find their globals in the receiver's counterpart of it. After `pack`,
    `pending()` yields the globals that are still to be packed.
    """

    # cloudpickle knows how to pickle properties, methods, loggers and many more.
    dispatch_table = cloudpickle.Pickler.dispatch_table
    # Whether the values go from a worker to the kernel.
    to_notebook = False

    def __init__(self, main: dict[str, Any], finder: sources.Finder) -> None:
        self.stream = io.BytesIO()
        super().__init__(self.stream, protocol=5)
        self.main = main
        self.finder = finder
        self.blobs: list[Any] = []
        # The files that the values are mapped from, by the names that copies of them would have.
        self.mapped_files: dict[str, str] = {}
        # Functions that could be imported, but go as their own text, by `id`.
        self.unimported: set[int] = set()
        # For each module, the plain functions of it that were packed by name; or None once more was.
        self.named_functions: dict[str, list[types.FunctionType] | None] = {}
        self._blob_places: dict[Any, int] = {}
        # Modules that the receiver will import, and attribute names that the packed code mentions.
        self.modules: set[str] = set()
        self.attributes: set[str] = set()
        # Names in `main` to leave behind, and those that a session's ranks have.
        self.skip: frozenset[str] = frozenset()
        self.is_held: Callable[[str], bool] = lambda name: False
        # The names that packed code reads, and assigns.
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        self.functions: list[types.FunctionType] = []
        self.aliases: dict[int, tuple[str, str]] = generators.aliases()
        self._module_values: set[str] = set()
        self._sources: dict[str, sources.Source] = {}
        self._lines: dict[str, set[int]] = {}
        self._stand_ins: dict[int, tuple[Any, Call]] = {id(main): (main, Call(unpacking.main_namespace))}
        self._wanted: set[tuple[int, str]] = set()
        self._pending: deque[tuple[dict[str, Any], str]] = deque()
        # Unfinished classes, and whether loading an instance of each may run its methods.
        self._open_classes: dict[int, bool] = {}
        self._waiting: list[Call] = []
        self._early: list[tuple[str, Any]] = []
        self._latest: Any = None

    def pack(self, label: str, value: Any, wrap: Callable[[Any], Any] = lambda value: value) -> int:
        """Add a value, and return how many bytes it added. `label` names it in errors."""
        position, blobs = self.stream.tell(), len(self.blobs)
        self._latest, self._early = value, []
        try:
            self.dump(wrap(value))
        except Exception as error:
            culprit, where = self._latest, label
            for name, root in [(label, value), *self._early]:
                if (path := paths.path_to(culprit, root)) or root is culprit:
                    label, where = name, name + path
                    break
            reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            raise CannotPack(label, where, culprit, reason or type(error).__name__) from error
        return self.stream.tell() - position + sum(blob.nbytes for blob in self.blobs[blobs:])

    def pack_global(self, namespace: dict[str, Any], name: str) -> int:
        """Add a global. Loading it assigns it."""
        return self.pack(name, namespace[name], lambda value: self._binding(namespace, name))

    def pending(self) -> Iterator[tuple[dict[str, Any], str]]:
        while self._pending:
            yield self._pending.popleft()

    def manifest(self) -> PackedSources:
        """What an `Unpacker` needs besides the stream and the blobs, as JSON."""
        texts = {
            name: sources.trim(source, self._lines[name]) if name in self._lines else source.text
            for name, source in self._sources.items()
        }
        origins = {name: sources.origin_of(source) for name, source in self._sources.items()}
        return {"sources": texts, "origins": origins, "submodules": self.submodules()}

    def submodules(self) -> list[str]:
        """Modules that the code may reach as attributes, as `a.b` after an earlier `import a.b`."""
        found, parents = set(), list(self._module_values)
        while parents:
            parent = parents.pop()
            for name in (f"{parent}.{attribute}" for attribute in self.attributes):
                if name in sys.modules and name not in found:
                    found.add(name)
                    parents.append(name)
        return sorted(found)

    # What reducers call.

    def want(self, namespace: dict[str, Any], name: str) -> bool:
        """Queue a global for packing, unless it is queued already. False if it stays behind."""
        if namespace is self.main:
            self.reads.add(name)
        own = name in _MODULE_NAMES or (name == "__file__" and namespace is self.main)
        if name not in namespace or own or self.stays(namespace, name):
            return False
        if (id(namespace), name) not in self._wanted:
            self._wanted.add((id(namespace), name))
            self._pending.append((namespace, name))
        return True

    def stays(self, namespace: dict[str, Any], name: str) -> bool:
        # IPython puts its own versions of these in every notebook.
        if name in ("open", "exit", "quit", "get_ipython", "display"):
            value = namespace[name]
            origin = getattr(value, "__globals__", {}).get("__name__") or getattr(value, "__module__", "")
            if str(origin).startswith(("IPython.", "ipykernel.")):
                return True
        return namespace is self.main and (name in self.skip or self.is_held(name))

    def want_globals(self, function: types.FunctionType) -> list[Any]:
        self.functions.append(function)
        return self.want_code(function.__code__, function.__globals__)

    def want_code(self, code: types.CodeType, namespace: dict[str, Any]) -> list[Any]:
        """Queue the globals that code reads, and return assignments for those that should go at once.

        Loading can run the user's code (`__setstate__`, `__hash__`, a method's decorator), so what
        that reads must be there by then. Other values go later, each under its own name and size.
        """
        reads, writes = functions.global_names(code)
        self.writes.update(writes)
        self.attributes.update(name for part in sources.nested_code(code) for name in part.co_names)
        bindings: list[Any] = []
        for name in reads:
            if not self.want(namespace, name):
                continue
            value = namespace[name]
            is_helper = isinstance(value, types.FunctionType) and self._open_classes
            if isinstance(value, types.ModuleType) or is_plain(value) or is_helper:
                bindings.append(self._binding(namespace, name))
            elif (isinstance(value, type) and self._open_classes) or any(self._open_classes.values()):
                self._waiting.append(self._binding(namespace, name))
            else:
                continue
            self._early.append((name, value))
        return bindings

    def open_class(self, cls: type) -> None:
        self._open_classes[id(cls)] = classes.runs_code_on_load(cls)

    def close_class(self, cls: type) -> list[Call]:
        """Assignments that were held back, since their values may need the finished `cls`."""
        self._open_classes.pop(id(cls), None)
        if self._open_classes:
            return []
        waiting, self._waiting = self._waiting, []
        return waiting

    def namespace(self, namespace: dict[str, Any]) -> Call:
        return self._stand_ins.setdefault(id(namespace), (namespace, Call(unpacking.new_namespace)))[1]

    def cell(self, cell: types.CellType) -> Any:
        return self._stand_ins.setdefault(id(cell), (cell, Call(functions.new_cell)))[1]

    def use_source(self, source: sources.Source, line: int | None) -> str:
        """Send the statement around a line, or else the whole text. Returns its name on arrival."""
        name = sources.unused_name(source.name, source.text, self._sources)
        if line is not None and (name in self._lines or name not in self._sources):
            self._lines.setdefault(name, set()).add(line)
        self._sources[name] = source
        return name

    def is_on_ranks(self) -> bool:
        return self.to_notebook

    def note_module(self, name: str) -> str:
        self.modules.add(name)
        self.named_functions[name] = None
        return name

    def add_blob(self, array: Any) -> int:
        """One that is here already is stored once: a changed array may go both whole and as a change."""
        place = arrays.place_of(array)
        if not (self.to_notebook and place in self._blob_places):
            self._blob_places[place] = len(self.blobs)
            self.blobs.append(array)
        return self._blob_places[place]

    def on_host(self, data: Any, owner: Any) -> Any:
        """What stands for the JAX array `data`, which is `owner` or that key's contents."""
        if not data.is_fully_addressable:
            raise Refusal("parts of it are on other processes")
        return arrays.to_host(data)

    def _binding(self, namespace: dict[str, Any], name: str) -> Call:
        return Call(unpacking.bind, self.namespace(namespace), name, namespace[name])

    # What pickle calls, for everything but the simplest built-in types.

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in (Call, Later):
            return NotImplemented
        if kind is types.FunctionType or issubclass(kind, type):
            if id(obj) not in self.unimported and (name := references.name_of(obj)):
                others = self.named_functions.get(name[0], [])
                self.note_module(name[0])
                if kind is types.FunctionType and others is not None:
                    self.named_functions[name[0]] = [*others, obj]
                if name == (obj.__module__, obj.__qualname__):
                    return NotImplemented
                return references.resolve, name
            if kind is not types.FunctionType:
                return self._class(obj)
            return objects.reduce_dispatcher(obj) or functions.reduce_function(self, obj)
        self._latest = obj
        if id(obj) in self.aliases:
            return references.resolve, self.aliases[id(obj)]
        if arrays.is_numpy(obj):
            return (not self.to_notebook and mapped.reduce_mapped(obj)) or arrays.reduce_numpy(self, obj)
        if arrays.is_jax(obj):
            return arrays.reduce_jax(self, obj)
        if mapped.is_table(obj):
            return mapped.reduce_table(obj, self.mapped_files)
        if kind is types.CodeType:
            return functions.reduce_code(self, obj)
        if issubclass(kind, types.ModuleType):
            return self._module(obj)
        if callable(obj) and kind is not types.MethodType and (name := references.exported_name(obj)):
            return references.resolve, (self.note_module(name[0]), name[1])
        if placements.is_placement(obj):
            return placements.reduce_placement(obj, self.to_notebook)
        return objects.reduce_object(obj)

    def _class(self, cls: type) -> Any:
        if type(cls) in copyreg.dispatch_table:  # type: ignore[attr-defined]
            return NotImplemented
        module = sys.modules.get(cls.__module__)
        if not cls.__flags__ & references.HEAP_TYPE:
            name = references.alias_of(cls, types)
            return (references.resolve, name) if name else NotImplemented
        if module and references.is_importable(module):
            newer = references.lookup(module, cls.__qualname__)  # there is one if the module was reloaded
            reloaded = (
                isinstance(newer, type) and newer.__module__ == cls.__module__ and newer not in cls.__mro__
            )
            name = (cls.__module__, cls.__qualname__) if reloaded else references.alias_of(cls, module)
            if name:
                return references.resolve, (self.note_module(name[0]), name[1])
        return classes.reduce_class(self, cls)

    def _module(self, module: types.ModuleType) -> Any:
        if vars(module) is self.main:
            return unpacking.main_module, ()
        if type(module) is types.ModuleType and module.__name__ not in sys.modules:
            # Loaded from a path or made at run time, so no import would find it.
            contents = {name: value for name, value in vars(module).items() if not name.startswith("__")}
            return types.ModuleType, (module.__name__,), contents
        self._module_values.add(self.note_module(module.__name__))
        return unpacking.import_module, (module.__name__,)
