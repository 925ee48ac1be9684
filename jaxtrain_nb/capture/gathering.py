"""Packs the values that a program needs, and collects the files and libraries behind them."""

import ast
import builtins
import contextlib
import dis
import io
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from ..protocol.errors import SubmitError
from ..shipping import arrays, generators, log_settings, placements, sources
from ..shipping.packing import CannotPack, Packer
from ..shipping.recipes import Call
from . import describing, libraries, module_state, seeding, source_text
from .bundle import Capture, Item
from .files import Files, imports_in
from .holdings import Outgoing
from .names import bound_by

# A worker has these although Python's `builtins` may not.
PROVIDED = {
    "display",
    "__shell__",
    "exit",
    "quit",
    "__file__",
    "__builtins__",
    "__annotations__",
    "__conditional_annotations__",
}
_SAVING_IMPORTS = {"jaxtrain_nb.training.checkpoints", "jaxtrain_nb.save", "jaxtrain_nb.restore"}
_SAVING_CALL = re.compile(r"\b(jt|jaxtrain_nb)\.(save|restore)\(")


def is_builtin(name: str) -> bool:
    return name in PROVIDED or (hasattr(builtins, name) and name not in ("get_ipython", "__IPYTHON__"))


@dataclass
class Gathering:
    """The parts of one program."""

    main: dict[str, Any]
    shell: Any
    cell: sources.Source | None = None
    # The globals that the program reads, each with the names that it has bound itself by then.
    needs: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Values that are not globals: their key in `Program`, a name for people, and the value.
    values: Sequence[tuple[str, str, Any]] = ()
    bound_at_end: frozenset[str] = frozenset()
    # Globals that the program may well bind before reading. If one cannot travel, it stays.
    optional: Collection[str] = ()
    # For a session, whose ranks may have newer values than the notebook.
    outgoing: Outgoing | None = None

    def __post_init__(self) -> None:
        if self.outgoing:
            extra = self.outgoing.wanted_anyway() - self.needs.keys() - self.bound_at_end
            self.needs, self.optional = (
                dict.fromkeys(extra, self.bound_at_end) | {**self.needs},
                {*self.optional, *extra},
            )
        left_out: set[str] = set()
        self._guessed: set[str] = set()
        while True:
            try:
                self._pack(left_out)
                return
            except CannotPack as error:
                if error.label not in {*self.optional, *self._guessed} or error.label in left_out:
                    raise SubmitError(f"{error} {_advice(error.culprit)}") from None
                left_out.add(error.label)

    def _pack(self, left_out: set[str]) -> None:
        packer = self.packer = Packer(self.main, sources.Finder(self.shell))
        if self.outgoing:
            self.outgoing.prepare(packer)
        self._order: list[tuple[str | None, str]] = []
        self._items: list[Item] = []
        if self.cell:
            packer.use_source(self.cell, None)
        for name, bound in sorted(self.needs.items(), key=lambda need: len(need[1])):
            packer.skip = bound | left_out
            packer.want(self.main, name)
            self._pack_pending()
        packer.skip = self.bound_at_end | left_out
        for key, name, value in self.values:
            self._record(key, name, value, packer.pack(name, value))
            self._pack_pending()
        while packer.reads & {"globals", "eval"} and (names := self._named_in_text() - packer.reads):
            self._guessed |= names
            for name in sorted(names):
                packer.want(self.main, name)
            self._pack_pending()

    def _named_in_text(self) -> set[str]:
        """The globals that code may look up by name, as in `globals()[MODEL]` with `MODEL = "CNN"`."""
        texts = [value for _, _, value in self.values] + [self.main.get(name) for name in self.packer.reads]
        for function in self.packer.functions:
            codes = sources.nested_code(function.__code__)
            texts += [*(function.__defaults__ or ()), *(k for code in codes for k in code.co_consts)]
        nodes = ast.walk(sources.parse(self.cell)) if self.cell else ()
        texts += [node.value for node in nodes if isinstance(node, ast.Constant)]
        short = " ".join(text for text in texts if type(text) is str and len(text) <= 200)
        return set(re.findall(r"\w+", short)) & set(self.main) - {"In", "Out"}

    def _pack_pending(self) -> None:
        for namespace, name in self.packer.pending():
            self._record(None, name, namespace[name], self.packer.pack_global(namespace, name))

    def _record(self, key: str | None, name: str, value: Any, size: int) -> None:
        self._order.append((key, name))
        kind = describing.kind_of(value)
        if key is not None or not any(item.name == name and item.kind == kind for item in self._items):
            self._items.append(Item(name, kind, 0 if kind == "import" else size))

    def check_helpers(self, bound: Collection[str]) -> None:
        """Refuse a function that is sure to meet an undefined name whenever it is called."""
        for function in () if self.outgoing else self.packer.functions:
            if function.__globals__ is self.main and "." not in function.__code__.co_qualname:
                for name in _read_unconditionally(function):
                    if name == "get_ipython" and self.shell:
                        raise SubmitError(
                            f"{function.__name__}() uses IPython syntax (a % or ! line), but workers run "
                            f"plain Python. Remove it, or use `subprocess.run` for a command."
                        )
                    if not (
                        name in self.main or name in bound or name in self.packer.writes or is_builtin(name)
                    ):
                        raise self.undefined(name, f"{function.__name__}()", bound)

    def undefined(self, name: str, where: str, bound: Collection[str] = ()) -> SubmitError:
        if count := _job_cell_defining(name, self.shell):
            return SubmitError(
                f"{where} uses `{name}`, which only Cell {count} defines. That is a %%jaxtrain cell, and "
                f"none of it runs in the notebook. Move the definition to a plain cell, or return the "
                f"value and take it from `job.result()`."
            )
        hint = describing.suggestion(name, {*self.main, *bound, *dir(builtins)} - {name})
        advice = (
            " Define or import it first." if self.shell is None else " Run the cell that defines it first."
        )
        return SubmitError(f"{where} uses `{name}`, which is not defined.{hint or advice}")

    def finish(self, name: str, arguments: dict[str, str], include: Sequence[str], **program: Any) -> Capture:
        """Add the files and the versions. `program` holds the manifest's entries for `Program`."""
        script = self.main.get("__file__") if self.shell is None else None
        files = Files(_root(script))
        package = self.main.get("__package__") or None
        seen: set[str] = set()
        warnings: list[str] = []
        quiet = bool(self.outgoing and self.outgoing.is_quiet)
        while True:  # A module's state may hold code that imports further modules.
            manifest = self.packer.manifest()
            modules = {*self.packer.modules, *manifest["submodules"]}
            for filename, text in manifest["sources"].items():
                modules.update(imports_in(sources.parse(sources.Source(filename, text)), package or ""))
            files.add_modules(modules)
            origins = [files.files[path] for path in files.modules - seen]
            seen |= files.modules
            if quiet or not (patches := module_state.patches(origins, self.shell, self.main)):
                break
            warnings += filter(None, map(self._pack_patch, patches))
        if modules & _SAVING_IMPORTS or any(map(_SAVING_CALL.search, manifest["sources"].values())):
            files.add_modules(["orbax.checkpoint"])  # It is slow to import, and so worth having ready.
        files.include([include] if isinstance(include, str) else include)
        if self.outgoing:
            files.files = self.outgoing.unsent(files.files)
        versions, providers = libraries.identify(files.installed)
        items = [
            Item(path, "module" if path in files.modules else "file", origin.stat().st_size)
            for path, origin in sorted(files.files.items())
        ]
        manifest |= {"cell": None, "entry": None, "lazy": False, "extras": {}, "defined": [], "argv": []}
        mentioned = {*program.pop("assigns", ()), *self.packer.reads, *self.packer.writes}
        manifest |= program
        manifest |= {
            "values": self._order,
            "known": sorted(mentioned & set(self.main)),
            "path": files.path,
            "file": Path(script or "cell.py").name if "__file__" in self.packer.reads else None,
            "package": package,
            "providers": providers,
            "generators": {} if quiet else generators.states(seeding.seeded(self.shell, files.installed)),
            # With a handler in place, the job's own `basicConfig` would do nothing.
            "logging": log_settings.describe("basicConfig" not in self.packer.attributes | self.packer.reads),
        }
        if outgoing := self.outgoing:
            manifest |= outgoing.manifest(self.packer, self.cell, files.files, self.bound_at_end)
            if not quiet:
                seeded_at = seeding.last_seeding_cell(self.shell)
                seeds = outgoing.if_new("seeds", (manifest["generators"], seeded_at), ({}, None))
                manifest["generators"] = seeds[0]
            manifest["logging"] = outgoing.if_new("logging", manifest["logging"], None)
        imports = sorted(_real_modules(files.installed))
        # Not `getbuffer`: Python 3.12.1 crashes if it collects one in a cycle. This is no copy either.
        stream = self.packer.stream.getvalue()
        return Capture(
            name,
            self._items + items,
            arguments,
            imports,
            versions,
            manifest,
            stream,
            self.packer.blobs,
            files.files,
            tuple(warnings),
            source=source_text.compose(manifest, self.packer, self._items, files.files, versions),
        )

    def _pack_patch(self, patch: module_state.Patch) -> str | None:
        """Returns a warning if it cannot travel. That is tried apart, since a failure spoils the stream."""
        trial = Packer(self.main, self.packer.finder)
        try:
            trial.pack(patch.label, patch.value)
            for namespace, name in trial.pending():
                trial.pack_global(namespace, name)
        except CannotPack as error:
            return f"The job has {patch.label} as its file makes it, and not as the notebook has it: {error}"
        self.packer.skip = frozenset()
        size = self.packer.pack(patch.label, patch.value, partial(Call, setattr, patch.owner, patch.name))
        self._record(None, patch.label, patch.value, size)
        self._pack_pending()
        return None


def _root(script: str | None) -> Path:
    """The folder whose layout the bundle's `files/` repeats."""
    here = Path.cwd()
    folder = Path(script).absolute().parent if script else here
    return here if folder.is_relative_to(here) else folder


def _job_cell_defining(name: str, shell: Any) -> int | None:
    for count, raw, _ in sources.Finder(shell).history()[1:]:  # The newest is the cell being captured.
        magic, _, body = raw.lstrip().partition("\n")
        if magic.startswith("%%jaxtrain"):
            with contextlib.suppress(SyntaxError, ValueError):
                if name in bound_by(sources.parse(sources.Source("", body))):
                    return count
    return None


def _real_modules(names: Iterable[str]) -> Iterable[str]:
    """Leave out the `a.b` of `from a import b` where `b` is known not to be a module."""
    for name in names:
        parent, _, last = name.rpartition(".")
        if name in sys.modules or not parent:
            yield name
        elif (package := sys.modules.get(parent)) is None:
            yield from [name] if last.islower() else []
        elif hasattr(package, "__path__") and last not in vars(package):
            yield name


def _read_unconditionally(function: FunctionType) -> Iterable[str]:
    code = function.__code__
    if code.co_exceptiontable or {"globals", "exec"} & set(code.co_names):
        return
    for instruction in dis.get_instructions(code):
        if "JUMP" in instruction.opname:
            return
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval


def _advice(culprit: Any) -> str:
    if placements.is_placement(culprit):
        return "The job has other devices: make it inside the job, or build it on `jt.mesh()`, which travels."
    if isinstance(culprit, io.IOBase):
        return "Open the file inside the job, and send it along with --include."
    explained = arrays.is_jax(culprit) or type(culprit).__module__ == "jaxtrain_nb.client.job"
    return "" if explained else "Create it inside the job instead."
