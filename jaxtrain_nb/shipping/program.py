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
from typing import Any

from . import generators, log_settings, sources, unpacking
from .blob_maps import BlobMaps

FORMAT = 1
MANIFEST = "bundle.json"
VALUES = "values.pickle"
Rewrite = Callable[[ast.stmt], ast.stmt]


class LoadError(Exception):
    """Something in the bundle cannot be rebuilt on this worker. The message says what, and why."""


class Program:
    """A loaded cell or call."""

    def __init__(
        self, manifest: dict[str, Any], main: dict[str, Any], values: dict[str, Any], maps: BlobMaps
    ) -> None:
        self.namespace, self.maps = main, maps
        self.is_cell = bool(manifest["cell"])
        # The notebook's variables that the cell was sent, or may assign.
        self.notebook_names: set[str] = set(manifest["known"])
        # The state of each global random generator that the notebook had seeded.
        self.generators: dict[str, Any] = manifest["generators"]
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
        args = [value for key, value in self._values.items() if key.startswith("arg:")]
        kwargs = {key[6:]: value for key, value in self._values.items() if key.startswith("kwarg:")}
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
    return load_into(new_main(), bundle, read_manifest(bundle), bundle / "files")


def read_manifest(bundle: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((bundle / MANIFEST).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise LoadError(f"The job's bundle cannot be read: {error}") from error
    if manifest.get("format") != FORMAT:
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
    manifest: dict[str, Any],
    files: Path,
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
    maps = BlobMaps(bundle / "blobs", manifest["blobs"])
    label = "the bundle"
    try:
        with (bundle / VALUES).open("rb") as stream:
            unpacker = unpacking.Unpacker(stream, manifest, vars(main), maps.read)
            unpacker.updated = {*manifest.get("assigned", ()), *manifest.get("changed_in_place", ())}
            for key, name in manifest["values"]:
                label = f"`{name}`"
                value = unpacker.load()
                if key:
                    values[key] = value
        label = "the notebook's random generators"
        generators.restore(manifest["generators"])
        if manifest["logging"]:
            log_settings.apply(manifest["logging"])
        program = Program(manifest, vars(main), values, maps)
        if manifest["cell"]:
            label = "the cell"
            program._compile(unpacker.sources[manifest["cell"]], rewrite)
    except (Exception, SystemExit) as error:
        raise LoadError(_explain(label, error, manifest)) from error
    return program


# The worker's own `__main__` is still running, and must outlive its place in `sys.modules`.
_replaced: list[types.ModuleType | None] = []


def _explain(label: str, error: BaseException, manifest: dict[str, Any]) -> str:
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
