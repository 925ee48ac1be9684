"""Packs the values that a program needs, and collects the files and libraries behind them."""

import ast
import builtins
import contextlib
import dis
import inspect
import io
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any, cast

from ..protocol.errors import SubmitError
from ..protocol.manifest import Manifest, PackedSources
from ..shipping import arrays, library_settings, log_settings, placements, program, references, sources
from ..shipping.packing import CannotPack
from ..shipping.sync import graph, kinds, memory
from ..shipping.sync.delivery import StartOver
from ..shipping.sync.states import Node
from ..shipping.sync.table import Table
from . import describing, libraries, listings, lone_functions, source_text, value_digests
from .bundle import Capture, Item
from .files import Files, imports_in, sure_imports_in
from .names import bound_by, is_builtin
from .outgoing import Outgoing

_SAVING_IMPORTS = {"jaxtrain_nb.training.checkpoints", "jaxtrain_nb.save", "jaxtrain_nb.restore"}
_IPYTHON = "IPython.core.interactiveshell"
_SAVING_CALL = re.compile(r"\b(jt|jaxtrain_nb)\.(save|restore)\(")


@dataclass
class Gathering:
    """The parts of one program."""

    main: dict[str, Any]
    shell: Any
    outgoing: Outgoing
    cell: sources.Source | None = None
    # The globals that the program reads, each with the names that it has bound itself by then.
    needs: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Values that are not globals: their key in `Program`, a name for people, and the value.
    values: Sequence[tuple[str, str, Any]] = ()
    # The names that the program may bind, and those that it is sure to.
    binds: Collection[str] = ()
    bound_at_end: frozenset[str] = frozenset()
    # Globals that the program may well bind before reading. If one cannot travel, it stays.
    optional: Collection[str] = ()
    # Further modules that the program imports, and attribute names that it mentions.
    modules: Collection[str] = ()
    attributes: Collection[str] = ()
    # A script, which is imported as a file and has no `cell`.
    script: ast.Module | None = None

    def __post_init__(self) -> None:
        self._optional = set(self.optional)
        # Why each name, or change, stays behind.
        self.left_out: dict[str, str] = {}
        self._aliases: dict[int, tuple[str, str]] = {}
        self._unimported: set[int] = set()
        while True:
            try:
                with Table.at_work():
                    self._pack()
                return
            except StartOver:  # What was learned is kept for the next try.
                continue
            except CannotPack as error:
                self._do_without(error)

    def _functions_to_send_alone(self) -> set[int]:
        """A session's ranks keep their modules, so later cells would see two of each function."""
        if type(self.outgoing) is not Outgoing or self.script:
            return set()
        self._files.add_modules(self._imported())
        named = {name for tree in self._trees(self.packer.manifest()) for name in imports_in(tree)}
        return lone_functions.find(self.packer, self._files, named)

    def _do_without(self, error: CannotPack) -> None:
        value = self.main.get(error.label)
        if id(value) not in self._aliases and (name := _name_in_a_module(value)):
            self._aliases[id(value)] = name
        elif error.label in self._optional and error.label not in self.left_out:
            self.left_out[error.label] = str(error)
        else:
            raise SubmitError(f"{error} {_advice(error.culprit)}") from None

    def _pack(self) -> None:
        packer = self.packer = self.outgoing.new_packer()
        packer.modules.update(self.modules)
        packer.attributes.update(self.attributes)
        packer.modules.update(module for module, _ in self._aliases.values())
        packer.imported_as = self._aliases
        packer.unimported = self._unimported
        self._order: list[tuple[str | None, str]] = []
        self._items: list[Item] = []
        self._warnings: list[str] = []
        # The arguments and the attributes of modules that travel, each with what the scan made of it.
        self._tokens: dict[str, tuple[Any, Any]] = {}
        if self.cell:
            packer.use_source(self.cell, None)
        for name, bound in sorted(self.needs.items(), key=lambda need: len(need[1])):
            packer.skip = bound.union(self.left_out)
            self._pack_globals([name])
        packer.skip = self.bound_at_end.union(self.left_out)
        for key, name, value in self.values:
            token = packer.scan.visit_value(value, "")
            if key.startswith(("arg:", "kwarg:", "function")):
                self._tokens[name] = value, token
            packer.check_views()
            self._record(key, name, value, packer.pack(name, value))
            self._pack_globals([])
        while packer.reads & {"globals", "eval"} and (names := self._named_in_text() - packer.reads):
            self._optional |= names
            self._pack_globals(sorted(names))
        self._needed = set(packer.reads)
        packer.skip = frozenset(self.left_out)
        script = self.main.get("__file__") if self.shell is None else None
        self._files = Files(_root(script))
        if not self._unimported and (alone := self._functions_to_send_alone()):
            self._unimported = alone
            raise StartOver
        while self._pack_surroundings():
            pass

    def _pack_surroundings(self) -> bool:
        """Returns whether there was anything, which may in turn need further variables and modules."""
        packer, count = self.packer, len(self._order)
        files, modules = self._files, self._imported() | {*self.outgoing.earlier_modules()}
        files.add_modules(modules)
        self.outgoing.follow_modules([files.files[path] for path in files.modules], files.reached_by(modules))
        further = self.outgoing.also_wanted(packer, {*self.needs, *self.binds})
        self._optional.update(name for name in further if name not in self._needed)
        packer.check_views()
        self._pack_globals(further)
        for node in packer.table.imported:
            if not packer.table.is_known(node):
                packer.define(node)
                packer.note_module(node.home)
        packer.link_holders()
        self._pack_changes()
        return len(self._order) > count

    def _imported(self) -> set[str]:
        manifest = self.packer.manifest()
        modules = {*self.packer.modules, *manifest["submodules"]}
        for filename, text in manifest["sources"].items():
            tree = sources.parse(sources.Source(filename, text))
            modules.update(imports_in(tree, self.main.get("__package__") or ""))
        return modules

    def _pack_changes(self) -> None:
        """The entries that have changed in objects which the ranks have, or import."""
        packer, table = self.packer, self.packer.table
        changed = [
            node for node in self.outgoing.changed() if node in table.due or node not in packer.updated
        ]
        names: dict[Node, list[str]] = {}
        for name, nodes in graph.by_variable(changed).items():
            for node in nodes:
                names.setdefault(node, []).append(name)
        by_label: dict[str, list[Node]] = {}
        for node in changed:
            if node.kind is kinds.IMPORTED:
                self._pack_attributes(node)
            else:
                found = sorted(
                    names.get(node, [node.home]), key=lambda name: (name not in self._needed, name)
                )
                by_label.setdefault(found[0], []).append(node)
        for label, nodes in sorted(by_label.items()):
            if label in self.left_out:
                self._warnings.append(
                    f"The ranks do not get what the notebook has changed in `{label}`: {self.left_out[label]}"
                )
                continue
            if label not in self._needed:
                self._optional.add(label)
            self._pack_change(
                label,
                self.main.get(label),
                [packer.change_of(node, names.get(node, ())) for node in nodes[::-1]],
            )

    def _pack_attributes(self, node: Node) -> None:
        """Those of a module, or of a class in one, each on its own."""
        owner, table = node.obj, self.packer.table
        for key in list(table.to_send(node)):
            label = kinds.label_of(owner, key)
            if type(key) is not str or label in self.left_out:
                table.note_agreed(node, [key])
            else:
                self._optional.add(label)
                self._tokens[label] = vars(owner).get(key), kinds.as_entries(node.state or ()).get(key)
                self._pack_change(label, vars(owner).get(key), [self.packer.change_of(node, (), [key])])
            if label in self.left_out:
                self._warnings.append(
                    f"The job has {label} as its file makes it, and not as the notebook has it: "
                    f"{self.left_out[label]}"
                )

    def _pack_change(self, label: str, value: Any, changes: list[Any]) -> None:
        self._record(program.CHANGES, label, value, self.packer.pack(label, value, lambda _: changes))
        self._pack_globals([])

    def _named_in_text(self) -> set[str]:
        """The globals that code may look up by name, as in `globals()[MODEL]` with `MODEL = "CNN"`."""
        texts = [value for _, _, value in self.values] + [self.main.get(name) for name in self.packer.reads]
        for function in self.packer.functions:
            codes = sources.nested_code(function.__code__)
            texts += [*(function.__defaults__ or ()), *(k for code in codes for k in code.co_consts)]
        nodes = ast.walk(sources.parse(self.cell)) if self.cell else ()
        texts += [node.value for node in nodes if isinstance(node, ast.Constant)]
        names = {name for text in texts if type(text) is str and len(text) <= 200 for name in _names_in(text)}
        return names & set(self.main) - {"In", "Out"}

    def _pack_globals(self, names: Iterable[str]) -> None:
        """These, and all that are waiting because code which has been packed reads them."""
        for name in names:
            self.packer.want(self.main, name)
        for namespace, name in self.packer.pending():
            self.packer.home = name
            self._record(None, name, namespace[name], self.packer.pack_global(namespace, name))

    def _record(self, key: str | None, name: str, value: Any, size: int) -> None:
        self._order.append((key, name))
        kind = describing.kind_of(value)
        is_argument = key not in (None, program.CHANGES)
        if is_argument or not any(item.name == name and item.kind == kind for item in self._items):
            self._items.append(Item(name, kind, 0 if kind == "import" else size))

    def check_helpers(self, bound: Collection[str]) -> None:
        """Refuse a function that is sure to meet an undefined name whenever it is called."""
        for function in self.packer.functions:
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

    def finish(
        self, name: str, arguments: dict[str, str], include: Sequence[str], entries: Manifest
    ) -> Capture:
        """Add the files and the versions. `entries` are the manifest's for `Program`."""
        packer, outgoing, files = self.packer, self.outgoing, self._files
        script = self.main.get("__file__") if self.shell is None else None
        manifest = cast(Manifest, packer.manifest())
        modules = self._imported()
        may_import = set(modules)
        if modules & _SAVING_IMPORTS or any(map(_SAVING_CALL.search, manifest["sources"].values())):
            files.add_modules(["orbax.checkpoint"])  # It is slow to import, and so worth having ready.
            may_import.add("orbax.checkpoint")
        if "display" in packer.reads or any(name.partition(".")[0] == "IPython" for name in modules):
            entries = {"ipython": "wanted", **entries}
        if "ipython" in entries:
            files.add_modules([_IPYTHON])
            may_import.add(_IPYTHON)
        files.include([include] if isinstance(include, str) else include)
        unsent = outgoing.unsent_files(files.files, modules, packer)
        versions, providers = libraries.identify(files.installed)
        used = {module.partition(".")[0] for module in files.installed}
        items = [
            Item(path, "module" if path in files.modules else "file", origin.stat().st_size)
            for path, origin in sorted(unsent.items())
        ]
        manifest |= {"cell": None, "entry": None, "lazy": False, "extras": {}, "defined": [], "argv": []}
        manifest |= entries
        manifest |= {
            "values": self._order,
            "known": sorted({*self.binds, *packer.reads, *packer.writes} & set(self.main)),
            "path": files.path,
            "file": Path(script or "cell.py").name if "__file__" in packer.reads else None,
            "package": self.main.get("__package__") or None,
            "providers": providers,
            "settings": outgoing.settings(used, packer),
            # With a handler in place, the job's own `basicConfig` would do nothing.
            "logging": log_settings.describe("basicConfig" not in packer.attributes | packer.reads),
            "left_out": {name: why for name, why in self.left_out.items() if name in self.main},
        }
        trees = self._trees(manifest)
        listed, too_large = listings.files_listed_by(trees, self._small_values())
        tables, left_behind = listings.mapped_files(packer.mapped_files)
        listed, too_large = listed | tables, too_large + left_behind
        listed = outgoing.unsent_files({n: f for n, f in listed.items() if n not in files.files}, (), packer)
        manifest["listed"] = list(listed)
        manifest["stayed_behind"] = listings.entries_here()
        source = source_text.compose(manifest, packer, self._constants(), unsent, versions)
        digests = _known_digests(packer.defined)
        with Table.at_work():
            delivery = outgoing.finish(packer, manifest, self.binds)
        return Capture(
            name,
            self._items + items,
            arguments,
            sorted(_real_modules(files.installed)),
            versions,
            manifest,
            # Not `getbuffer`: Python 3.12.1 crashes if it collects one in a cycle. This is no copy either.
            packer.stream.getvalue(),
            packer.blobs,
            unsent,
            (*dict.fromkeys(self._warnings), *too_large, *library_settings.staying_behind(used)),
            source=source,
            delivery=delivery,
            _digests=digests,
            needs=libraries.needs(files.libraries_of(may_import), self._surely_imported(trees, name)),
            listed_files=listed,
            needs_own_folder=bool(files.from_outside),
            secrets=tuple(
                name for name, value in self._named_values() if describing.holds_a_secret(name, value)
            ),
        )

    def _constants(self) -> list[str]:
        """A line for each value that travels. Code has its own text, unless it closes over values."""
        packer, found = self.packer, dict(self._tokens)
        for name in packer.reads & {item.name for item in self._items} & set(self.main):
            found[name] = self.main[name], packer.table.variable(name).state
        for function in packer.functions:
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            for name, cell in cells if function.__globals__ is self.main else ():
                with contextlib.suppress(ValueError):  # It has no value yet.
                    node = packer.table.find(cell)
                    found.setdefault(name, (cell.cell_contents, node and node.state))
        shown = {name: each for name, each in found.items() if not _has_its_own_text(each[0], self.main)}
        with Table.at_work():
            return [value_digests.line_for(name, *each) for name, each in sorted(shown.items())]

    def _trees(self, manifest: PackedSources) -> list[ast.Module]:
        texts = manifest["sources"].items()
        trees = [sources.parse(sources.Source(name, text)) for name, text in texts]
        return [*trees, self.script] if self.script else trees

    def _named_values(self) -> list[tuple[str, Any]]:
        variables = [(name, self.main[name]) for key, name in self._order if not key and name in self.main]
        return variables + [(name, value) for _, name, value in self.values]

    def _small_values(self) -> dict[str, Any]:
        """The paths and texts that the code may use. A session's ranks may have them already."""
        known = {name: self.main[name] for name in self.packer.reads if name in self.main}
        known |= {name: value for _, name, value in self.values}
        return {name: value for name, value in known.items() if isinstance(value, str | PurePath)}

    def _surely_imported(self, trees: list[ast.Module], entry: str) -> set[str]:
        """The installed modules without which the program cannot even start."""
        program = sources.parse(self.cell) if self.cell else self.script
        called = [
            n for tree in trees for n in tree.body if isinstance(n, ast.FunctionDef) and n.name == entry
        ]
        sure: list[ast.Module | ast.FunctionDef] = [
            *([program] if program else []),
            *(called if len(called) == 1 and not self.script else []),
        ]
        own = {name for code in sure for name in sure_imports_in(code, self.main.get("__package__") or "")}
        return self._files.libraries_of({*own, *(self.packer.modules - set(self.modules))}, surely=True)


def _has_its_own_text(value: Any, main: dict[str, Any]) -> bool:
    """An import, or a function or a class of the notebook's."""
    kind = describing.kind_of(value)
    if kind == "function":
        return getattr(inspect.unwrap(value), "__globals__", None) is main or bool(references.name_of(value))
    return kind in ("import", "class")


def _known_digests(nodes: Iterable[Node]) -> dict[Any, bytes]:
    """Those that the scan has taken of large arrays, by the arrays' places in memory."""
    large = (
        node for node in nodes if node.is_heavy and node.kind is memory.ARRAY and len(node.state or ()) == 2
    )
    return {arrays.place_of(arrays.in_memory_order(node.obj)): node.state[1] for node in large if node.state}


def _name_in_a_module(value: Any) -> tuple[str, str] | None:
    """Where the ranks' own import gives an object that cannot travel, such as one that holds a lock."""
    files = Files(Path.cwd())
    modules = [each for each in list(sys.modules.values()) if references.is_importable(each)]
    names = (references.alias_of(value, module) for module in modules if value is not None)
    return next((name for name in names if name and files.is_users(name[0])), None)


def _names_in(text: str) -> list[str]:
    """The variables of a text that is a Python expression. Any other only happens to hold words."""
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError):  # It is no expression.
        return []
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]


def _root(script: str | None) -> Path:
    """The folder whose layout the bundle's `files/` repeats."""
    here = Path.cwd()
    folder = Path(script).absolute().parent if script else here
    return here if folder.is_relative_to(here) else folder


def _job_cell_defining(name: str, shell: Any) -> int | None:
    for count, raw, _ in sources.Finder(shell).history()[1:]:  # The newest is the cell being captured.
        magic, _, body = raw.lstrip().partition("\n")
        if magic.startswith("%%jaxtrain"):
            with contextlib.suppress(SyntaxError, ValueError):  # A cell that does not parse defines nothing.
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
            if last.islower():
                yield name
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
        return (
            "The job has other devices: make it inside the job, or on a mesh of all devices, which travels."
        )
    if isinstance(culprit, io.IOBase):
        return "Open the file inside the job, and send it along with --include."
    explained = arrays.is_jax(culprit) or type(culprit).__module__ == "jaxtrain_nb.client.job"
    return "" if explained else "Create it inside the job instead."
