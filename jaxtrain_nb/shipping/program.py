"""The worker's side of a bundle: rebuild what was captured, then run it."""

import ast
import builtins
import importlib
import inspect
import json
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from ..protocol.manifest import Manifest
from . import blob_maps, generators, library_settings, log_settings, parts, sources, unpacking
from .sync.delivery import Change
from .sync.merging import Arrivals, Merge, usable
from .sync.table import Table

# A sweep of format 1 may still be waiting. Its bundle has no `delivery`, and has `generators`.
FORMAT = 2
MANIFEST = "bundle.json"
VALUES = "values.pickle"
# Among a manifest's `values`, the key of changes to objects that the rank has, or imports.
CHANGES = "changes"
Rewrite = Callable[[ast.stmt], ast.stmt]


class LoadError(Exception):
    """Something in the bundle cannot be rebuilt on this worker. The message says what, and why."""


class _BundleUnpacker(unpacking.Unpacker):
    def __init__(
        self, stream: IO[bytes], manifest: Manifest, table: Table, blob: Callable[[int], Any]
    ) -> None:
        super().__init__(stream, manifest, table.namespace, blob)
        self._table = table

    def follow(self, reference: Any) -> Any:
        if type(reference) is not int:
            return reference
        if (obj := usable(self._table, reference)) is None:
            raise unpacking.Missing(
                "it holds an object that the ranks have dropped since the cell was sent. Run the cell again."
            )
        return obj


class Program:
    """A loaded cell or call.

    Attributes:
        merge: Has adopted the bundle's objects, and is yet to apply its `changes`.
    """

    def __init__(
        self, manifest: Manifest, values: dict[str, Any], merge: Merge, changes: list[Change]
    ) -> None:
        self.table = merge.table
        self.merge = merge
        self.changes = changes
        self.namespace = main = merge.table.namespace
        self.is_cell = bool(manifest["cell"])
        # The notebook's variables that the cell was sent, or may assign.
        self.notebook_names: set[str] = set(manifest["known"])
        self.manifest = manifest
        self._main = main
        self._values = values
        self._steps: list[tuple[ast.stmt, types.CodeType]] = []
        # Called before each of the cell's statements, and with None after the last.
        self.before: Callable[[ast.stmt | None], None] = lambda statement: None
        self._last: Any = None

    def run(self) -> Any:
        """Run the cell or call the function, and return the result."""
        self._run_cell()
        self.before(None)
        if self.manifest["entry"]:
            function = self._named(self.manifest["entry"])
        elif "function" in self._values:
            function = self._values["function"]
        else:
            return self._last
        # An argument that was given by position has its parameter's name too.
        replaced = {name: ast.literal_eval(text) for name, text in self.manifest.get("overrides", {}).items()}
        positional = [(key, name) for key, name in self.manifest["values"] if key and key.startswith("arg:")]
        args = [replaced.pop(name, self._values[key]) for key, name in positional]
        kwargs = {
            key[6:]: value for key, value in self._values.items() if key.startswith("kwarg:")
        } | replaced
        result = function(*args, **kwargs)
        return _await(result) if inspect.iscoroutine(result) else result

    def extra(self, key: str) -> Callable[..., Any]:
        """A function that was captured under `key`. If the cell defines it, the cell's body runs first."""
        if f"extra:{key}" in self._values:
            function: Callable[..., Any] = self._values[f"extra:{key}"]
            return function
        name = self.manifest["extras"][key]
        if name in self.manifest["defined"]:
            self._run_cell(until=name)
        return self._named(name)

    def _named(self, name: str) -> Callable[..., Any]:
        if name not in self._main:
            raise NameError(f"the cell finished without defining {name!r}")
        function: Callable[..., Any] = self._main[name]
        return function

    def _compile(self, source: sources.Source, rewrite: Rewrite) -> None:
        """Compile statement by statement, as IPython does, so that the last can give a value."""
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | (sources.LAZY_ANNOTATIONS if self.manifest["lazy"] else 0)
        body = sources.parse(source).body
        for node in body:
            unit: Any = ast.Module([rewrite(node)], [])
            if isinstance(node, ast.Expr) and (node is body[-1] or node is not body[0]):
                unit = ast.Expression(node.value)
            mode = "eval" if isinstance(unit, ast.Expression) else "exec"
            self._steps.append((node, compile(unit, source.name, mode, flags, dont_inherit=True)))

    def _run_cell(self, until: str | None = None) -> None:
        """Run the statements that have not run yet, or only those up to the last that mentions `until`."""
        while any(until is None or until in step.co_names for _, step in self._steps):
            statement, step = self._steps.pop(0)
            self.before(statement)
            self._last = None
            self._last = eval(step, self._main)
            if step.co_flags & inspect.CO_COROUTINE:
                self._last = _await(self._last)
            if until and until in step.co_names and until in self._main:
                return


def _await(coroutine: Any) -> Any:
    import asyncio

    global _loop
    _loop = _loop or asyncio.new_event_loop()
    return _loop.run_until_complete(coroutine)


# One loop for the whole cell, so that a task started by one statement can be awaited by the next.
_loop: Any = None


def load(bundle: Path) -> Program:
    """Make this process the notebook's stand-in. Call it once JAX is connected."""
    bundle = bundle.absolute()
    main, manifest = new_main(), read_manifest(bundle)
    try:
        library_settings.watch_seeds()
        library_settings.apply(manifest.get("settings", {}))
    except Exception as error:
        raise LoadError(_explain("the settings of the notebook's libraries", error, manifest)) from error
    table = Table(vars(main), blob_maps.digest)
    with Table.at_work():
        loaded = load_into(main, bundle, manifest, bundle / "files", table)
        try:
            generators.restore(manifest.get("generators", {}))
            loaded.merge.apply(loaded.changes)
            loaded.merge.finish(parts.variables_in(table.namespace) if loaded.is_cell else ())
        except Exception as error:
            raise LoadError(
                _explain("what the notebook has changed in its modules", error, manifest)
            ) from error
    return loaded


def read_manifest(bundle: Path) -> Manifest:
    try:
        manifest: Manifest = json.loads((bundle / MANIFEST).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise LoadError(f"The job's bundle cannot be read: {error}") from error
    if manifest.get("format") not in range(1, FORMAT + 1):
        raise LoadError(f"The bundle has format {manifest.get('format')}, but this worker reads {FORMAT}.")
    return manifest


def new_main() -> types.ModuleType:
    main = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    _replaced.append(sys.modules.get("__main__"))
    sys.modules["__main__"] = main
    return main


def load_into(
    main: types.ModuleType,
    bundle: Path,
    manifest: Manifest,
    files: Path,
    table: Table,
    rewrite: Rewrite = lambda statement: statement,
) -> Program:
    """`files` is where the bundle's files are to be found. `rewrite` gives each statement as it is to run."""
    folders = [str(files / folder) for folder in manifest["path"]]
    if new := [folder for folder in folders if folder not in sys.path]:
        sys.path[:0] = new
        importlib.invalidate_caches()
    main.__package__ = manifest["package"]
    if manifest["file"]:
        main.__file__ = str(files / manifest["file"])
    sys.argv = [manifest["file"] or manifest["name"], *manifest["argv"]]

    values: dict[str, Any] = {}
    maps = blob_maps.BlobMaps(bundle / "blobs", manifest["blobs"])
    arrivals, merge = Arrivals(), Merge(table)
    changes: list[Change] = []
    label = "the bundle"
    try:
        with (
            (bundle / VALUES).open("rb") as stream,
            _BundleUnpacker(stream, manifest, table, maps.read) as unpacker,
        ):
            for key, name in manifest["values"]:
                label = f"`{name}`"
                value = unpacker.load()
                if key == CHANGES:
                    changes += value
                elif key:
                    values[key] = value
            if "delivery" in manifest:
                arrivals.add(unpacker.load())
        label = "the notebook's objects"
        sent = {name: vars(main)[name] for key, name in manifest["values"] if not key and name in vars(main)}
        merge.adopt(arrivals, [values, changes, sent])
        vars(main).update(sent)
        if manifest["logging"]:
            log_settings.apply(manifest["logging"])
        program = Program(manifest, values, merge, changes)
        if manifest["cell"]:
            label = "the cell"
            program._compile(unpacker.sources[manifest["cell"]], rewrite)
    except (Exception, SystemExit) as error:
        raise LoadError(_explain(label, error, manifest)) from error
    return program


# The worker's own `__main__` is still running, and must outlive its place in `sys.modules`.
_replaced: list[types.ModuleType | None] = []


def _explain(label: str, error: BaseException, manifest: Manifest) -> str:
    versions, start = manifest["versions"], f"The worker cannot load {label}: "
    if isinstance(error, unpacking.Missing):
        return f"{start}{error}"
    if isinstance(error, ModuleNotFoundError) and error.name:
        providers = manifest["providers"]
        provider = next((providers[m] for m in providers if f"{m}.".startswith(f"{error.name}.")), None)
        if provider or "." not in error.name:
            requirement = f"{provider}=={versions[provider].partition('+')[0]}" if provider else error.name
            return (
                f"{start}it needs the module {error.name}, which is not installed there. "
                f"Add `--pip {requirement}`, or use an image or Python that has it."
            )
    advice = (
        "Create it inside the cell, or give the workers the same versions with --pip, --image or --python."
    )
    return f"{start}{unpacking.explain(error, versions, 'the notebook')} {advice}"
