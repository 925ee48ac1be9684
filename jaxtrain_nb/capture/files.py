"""The user's own modules, and the files that `--include` names."""

import ast
import functools
import glob
import importlib.util
import os
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from ..options import config
from ..protocol.errors import SubmitError
from ..shipping import sources
from .describing import suggestion
from .names import called_name

_CLUTTER = {"__pycache__", ".git", ".ipynb_checkpoints"}
_COMPILED = tuple(EXTENSION_SUFFIXES)
_SUFFIXES = (".py", *_COMPILED)
# A worker has imported these before it opens the bundle.
_NEVER_COPIED = ("jaxtrain_nb", "__main__", "cloudpickle", "jax", "jaxlib")
# A package's settings and vocabularies travel with it. A data set that happens to lie in it does not.
_DATA_FILE_BYTES, _DATA_BYTES, _DATA_FILES = 1 << 20, 8 << 20, 200


def imports_in(tree: ast.AST, package: str = "") -> Iterator[str]:
    """Every module that code may import. `from a import b` gives `a.b` too, which may not be one."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [parent, node.module]))
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names if alias.name != "*")
        elif isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
            name = node.args[0].value
            is_module = isinstance(name, str) and all(part.isidentifier() for part in name.split("."))
            if is_module and called_name(node) in ("import_module", "__import__"):
                yield str(name)


def sure_imports_in(code: ast.Module | ast.FunctionDef, package: str = "") -> Iterator[str]:
    """Those that no condition guards."""
    for node in code.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from imports_in(node, package)


@functools.lru_cache(maxsize=2048)
def _imports_of(path: Path, package: str, stamp: tuple[int, int]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """All that a file may import, and what it is sure to."""
    try:
        tree = sources.parse_file(path)
    except (SyntaxError, ValueError, OSError):
        return (), ()  # the worker reports it, with its line, if the job imports it
    return tuple(imports_in(tree, package)), tuple(sure_imports_in(tree, package))


@functools.cache
def _installation() -> tuple[str, ...]:
    """The folders of Python and its packages."""
    folders = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())
    return tuple(os.path.abspath(folder) + os.sep for folder in folders)


def _is_installed(folder: Path) -> bool:
    """Whether a folder on the module path is filled by an installer rather than by the user."""
    return (
        f"{folder}{os.sep}".startswith(_installation())
        or not {"site-packages", "dist-packages"}.isdisjoint(folder.parts)
        or (folder != Path.cwd() and any(folder.glob("*.dist-info")))
    )


class Files:
    """Sorts imported modules into those that travel as files and those that must be installed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        # What travels, by its path in the bundle, and which of that is there as a module.
        self.files: dict[str, Path] = {}
        self.modules: set[str] = set()
        # Folders of the bundle that go on the worker's `sys.path`.
        self.path = ["."]
        self.installed: set[str] = set()
        # What was included from outside the working folder, by its last part.
        self.from_outside: dict[str, Path] = {}
        self._seen: set[str] = set()
        self._packages: set[Path] = set()
        # The file of each module that travels as text, what that may import, and what it is sure to.
        self._code: dict[str, tuple[Path, tuple[str, ...], tuple[str, ...]]] = {}
        self._home = functools.cache(self._find_home)
        self._entries = list(dict.fromkeys([*map(os.path.abspath, sys.path), str(root)]))

    def add_modules(self, names: Iterable[str]) -> None:
        """Follow imports, through every file that travels."""
        queue = list(names)
        while queue:
            name = queue.pop()
            if name in self._seen:
                continue
            self._seen.add(name)
            top = name.partition(".")[0]
            if home := self._home(top):
                queue.extend(self._add_module(home, name))
            elif top not in ("jaxtrain_nb", "__main__", "__future__", "builtins"):
                self.installed.add(name)

    def reached_by(self, names: Iterable[str]) -> set[Path]:
        """The files that importing these may run. Other parts of their packages only travel along."""
        return {self._code[name][0] for name in self._reached(names, surely=False) if name in self._code}

    def libraries_of(self, names: Iterable[str], surely: bool = False) -> set[str]:
        """The installed modules that importing these may import, or is sure to."""
        return self._reached(names, surely) & self.installed

    def _reached(self, names: Iterable[str], surely: bool) -> set[str]:
        queue, seen = list(names), set[str]()
        while queue:
            name = queue.pop()
            if name not in seen:
                seen.add(name)
                queue += [name.rpartition(".")[0]]
                if name in self._code:
                    _, imports, sure_imports = self._code[name]
                    queue += sure_imports if surely else imports
        return seen

    def is_users(self, module: str) -> bool:
        """Whether a module travels as a file."""
        return self._home(module.partition(".")[0]) is not None

    def _find_home(self, top: str) -> Path | None:
        """The folder from which a top-level module is imported, if that is one of the user's own."""
        if top in _NEVER_COPIED or top in sys.builtin_module_names:
            return None
        folder = self._folder_of(top)
        if folder is None or _is_installed(folder):
            return None
        # A library that was built elsewhere on this machine would not run on another.
        built = not folder.is_relative_to(self._root) and (folder / top / "__init__.py").is_file()
        if built and any(file.name.endswith(_COMPILED) for file in _files_under(folder / top)):
            return None
        return folder

    def _folder_of(self, top: str) -> Path | None:
        file = getattr(sys.modules.get(top), "__dict__", {}).get("__file__")
        if not file:
            namespace = None
            for entry in self._entries:
                base = os.path.join(entry, top)
                if os.path.isfile(f"{base}/__init__.py") or any(os.path.isfile(base + s) for s in _SUFFIXES):
                    return Path(entry)
                if os.path.isdir(base) and (namespace is None or _is_installed(Path(entry))):
                    namespace = Path(entry)
            if namespace or top in sys.modules:
                return namespace
            spec = importlib.util.find_spec(top)  # An editable install may have a finder of its own.
            file = spec.origin if spec and spec.has_location else None
        if not file or not os.path.isfile(file):
            return None
        path = Path(os.path.abspath(file))
        return path.parents[1] if path.name.startswith("__init__.") else path.parent

    def _add_module(self, home: Path, name: str) -> Iterator[str]:
        parts = name.split(".")
        for length in range(1, len(parts) + 1):
            base = home.joinpath(*parts[:length])
            if (base / "__init__.py").is_file():
                if base not in self._packages and not self._packages & set(base.parents):
                    self._packages.add(base)  # whole, since a package may import its parts by computed names
                    yield from self._add_package(home, base)
                return
            for suffix in _SUFFIXES:
                if (file := base.with_name(base.name + suffix)).is_file():
                    yield from self._add_code(home, file)
                    return

    def _add_package(self, home: Path, package: Path) -> Iterator[str]:
        data = {}
        for file in _files_under(package):
            if file.name.endswith(_SUFFIXES):
                yield from self._add_code(home, file)
            elif not any(part.startswith(".") for part in file.relative_to(package).parts):
                data[file] = file.stat().st_size
        small = [file for file, size in data.items() if size <= _DATA_FILE_BYTES]
        if len(small) <= _DATA_FILES and sum(data[file] for file in small) <= _DATA_BYTES:
            self.files.update({self._name(home, file): file for file in small})

    def _name(self, home: Path, file: Path) -> str:
        folder = home.relative_to(self._root) if home.is_relative_to(self._root) else Path()
        if folder.as_posix() not in self.path:
            self.path.append(folder.as_posix())
        return (folder / file.relative_to(home)).as_posix()

    def _add_code(self, home: Path, file: Path) -> tuple[str, ...]:
        name = self._name(home, file)
        self.files[name] = file
        self.modules.add(name)
        if file.suffix != ".py":
            return ()
        status = file.stat()
        package = ".".join(file.relative_to(home).parts[:-1])
        imports, sure_imports = _imports_of(file, package, (status.st_mtime_ns, status.st_size))
        module = package if file.stem == "__init__" else f"{package}.{file.stem}".lstrip(".")
        self._code[module] = file, imports, sure_imports
        return imports

    def include(self, patterns: Sequence[str]) -> None:
        """Add files, folders and globs, at their paths relative to the working folder.

        One that lies outside it goes by its last part.
        """
        here, records = Path.cwd(), config.home().resolve()
        for pattern in map(os.fspath, patterns):
            expanded = os.path.expanduser(pattern)
            matches = [expanded] if os.path.exists(expanded) else sorted(glob.glob(expanded, recursive=True))
            if not matches:
                hint = suggestion(
                    pattern, glob.glob(os.path.join(glob.escape(os.path.dirname(pattern)), "*"))
                )
                raise SubmitError(f"--include {pattern} matches nothing in {here}.{hint}")
            for match in matches:
                path = Path(os.path.abspath(match))
                base = here if path.is_relative_to(here) else path.parent
                if base != here:
                    self._claim_last_part(path, pattern)
                if not path.is_dir() and not path.is_file():
                    raise SubmitError(f"--include {pattern}: {match} is neither a file nor a folder.")
                for file in _files_under(path) if path.is_dir() else [path]:
                    if not file.resolve().is_relative_to(records) or here.is_relative_to(records):
                        self.files[file.relative_to(base).as_posix()] = file

    def _claim_last_part(self, path: Path, pattern: str) -> None:
        if Path.cwd().is_relative_to(path):
            raise SubmitError(
                f"--include {pattern} holds the notebook's own folder. Name the parts you need."
            )
        inside = Path.cwd() / path.name
        other = self.from_outside.setdefault(path.name, inside if os.path.lexists(inside) else path)
        if not other.exists() or not other.samefile(path):
            raise SubmitError(
                f"--include {pattern} would be found as {path.name} in the job, and so would {other}. "
                "Link it into the notebook's folder under another name, and include that."
            )


def _files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link to one of its own parents
        return
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise SubmitError(f"{folder} cannot be read: {error.strerror}.") from error
    for path in children:
        if path.is_file():
            yield path
        elif path.is_dir() and not _is_clutter(path):
            yield from _files_under(path, above | {real})


def _is_clutter(folder: Path) -> bool:
    return (
        folder.name in _CLUTTER
        or (folder / "pyvenv.cfg").exists()
        or folder.resolve() == config.home().resolve()
    )
