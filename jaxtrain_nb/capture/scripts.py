"""Captures a file for `jaxtrain run`, with the modules and the settings files beside it."""

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ..node.scripts import run_module, run_script
from ..protocol.errors import SubmitError
from ..protocol.manifest import Manifest
from ..protocol.wording import size_text
from ..shipping import sources
from . import describing, header, source_text, switches
from . import trials as sweeping
from .bundle import Capture, Item
from .files import imports_in
from .gathering import Gathering
from .outgoing import Outgoing

_SETTINGS = (*source_text.SETTINGS_FILES, ".json")
_SETTINGS_FOLDERS = ("conf", "config", "configs", "cfg")
# A larger file is data, and needs --include.
_FILE_BYTES, _MOST_FILES = 1 << 20, 2000
# A class or function that Hydra is to import.
_TARGET = re.compile(r"""_target_["']?\s*[:=]\s*["']?([A-Za-z_][\w.]*)""")


def capture_script(
    script: str,
    argv: Sequence[str],
    *,
    include: Sequence[str] = (),
    trials: sweeping.Trials = (),
    is_module: bool = False,
) -> Capture:
    """Capture `python SCRIPT ARGV...`, or `python -m`. A trial's values follow `argv`."""
    path = _file_of(script) if is_module else Path(os.path.abspath(os.path.expanduser(script)))
    tree = _parse(script, path)
    root = Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
    is_package = is_module and path.name == "__main__.py"
    package = script if is_package else script.rpartition(".")[0] if is_module else ""
    # A module outside the working folder travels with its package, or is installed.
    beside = _neighbours(path, tree, argv, root) if root == Path.cwd() or not is_module else ()
    found = {file.relative_to(root).as_posix(): file for file in beside}
    sizes = {name: file.stat().st_size for name, file in found.items()}
    files = {name: file for name, file in found.items() if sizes[name] <= _FILE_BYTES or file == path}
    if len(files) > _MOST_FILES:
        raise SubmitError(
            f"{script} has {len(files):,} modules and settings files beside it, and at most {_MOST_FILES:,} "
            "travel. Move it to a folder of its own, with the files that it needs."
        )
    modules = {*imports_in(tree, package), script if is_module else ""}
    for file in files.values():
        if file.suffix in _SETTINGS:
            modules.update(
                name.rpartition(".")[0] for name in _TARGET.findall(file.read_text("utf-8", "replace"))
            )
    first_on_path = str(Path.cwd() if is_module else path.parent)
    sys.path.insert(0, first_on_path)
    try:
        namespace = {"__file__": str(path), "__package__": package}
        gathering = Gathering(
            namespace,
            None,
            Outgoing(namespace, None, may_pull=False),
            values=[("function", path.stem, partial(run_module, script) if is_module else run_script)],
            modules=list(filter(None, modules)),
            # With no handler in place, the script's own `basicConfig` takes effect, as under `python`.
            attributes=["basicConfig"],
            script=tree,
        )
        entries: Manifest = {"argv": list(argv), "trials": [], "is_script": True}
        capture = gathering.finish(script if is_module else path.stem, _arguments(argv), include, entries)
    finally:
        sys.path.remove(first_on_path)
    name = path.relative_to(root).as_posix()
    described = []
    if trials:
        trees = [tree, *_trees_of(capture._files.values())]
        described = _described(trials, argv, trees, dashes="" if "hydra" in modules else "--")
    items = [Item(each, "file", sizes[each]) for each in files if each not in capture._files]
    files |= capture._files
    too_large = [f"{each} ({size_text(sizes[each])})" for each in found if each not in files]
    notice = f"Too large to travel without --include: {', '.join(too_large[:5])}."
    return replace(
        capture,
        inventory=[item for item in capture.inventory if item.name != path.stem] + items,
        _files=files,
        _manifest={**capture._manifest, "file": name, "trials": described},
        warnings=(*capture.warnings, *([notice] if too_large else [])),
        header=header.read(tree, {}),
        source=source_text.with_files([], _remembered(files, capture, path), [name], capture.versions),
    )


def _described(
    trials: sweeping.Trials, argv: Sequence[str], trees: list[ast.Module], dashes: str
) -> list[Any]:
    """The manifest's `trials`: each one's command line, and its arguments as tables show them."""
    names = {name for trial in trials for name in trial}
    switch_of = {name: switches.find(name, trees) if dashes else None for name in names}
    ambiguous = {name for name in names if _read_alike({trial[name] for trial in trials if name in trial})}
    lines, shown = [], []
    for trial in trials:
        line, arguments = list(argv), _arguments(argv)
        for name, text in trial.items():
            word, switch = f"{dashes}{name}={text}", switch_of[name]
            line = switch.set_in(line, text) if switch else [*line, word]
            arguments |= _arguments([f"{dashes}{name}={text!r}" if name in ambiguous else word])
        lines.append(line)
        shown.append(arguments)
    return sweeping.described([{}] * len(lines), shown, lines)


def _read_alike(texts: set[str]) -> bool:
    """Whether two of them would show as one value, as 1.1 and 1.10 would."""
    return len({repr(describing.value_of(text)) for text in texts}) < len(texts)


def _trees_of(files: Iterable[Path]) -> Iterator[ast.Module]:
    """Those of the modules that may define a command line."""
    for file in files:
        with suppress(OSError, SyntaxError, ValueError):  # The job reports a module that is broken.
            if file.suffix == ".py" and b"add_argument" in (code := file.read_bytes()):
                yield sources.compile_quietly(code, str(file), ast.PyCF_ONLY_AST)


def _remembered(files: Mapping[str, Path], capture: Capture, script: Path) -> dict[str, Path]:
    """Neighbours that nothing is seen to import travel, but are not this job's code."""
    return {
        name: file
        for name, file in files.items()
        if file.suffix != ".py" or name in capture._files or file == script or file.parent != script.parent
    }


def _file_of(module: str) -> Path:
    """The file that `python -m` would run. Nothing is imported to find it."""
    if module.endswith(".py") or not all(part.isidentifier() for part in module.split(".")):
        raise SubmitError(f"-m takes a module's name, such as `training.main`, and not {module}.")
    search: Any = [os.getcwd(), *sys.path]
    names = [*module.split("."), "__main__"]
    for count, name in enumerate(names, 1):
        spec = PathFinder.find_spec(name, search) or (count == 1 and importlib.util.find_spec(name))
        if not spec:
            what = (
                f"The package {module} has no __main__.py"
                if count == len(names)
                else f"There is no module {module}"
            )
            raise SubmitError(f"{what}. `python -m {module}` must work in {os.getcwd()}.")
        if count >= len(names) - 1 and not spec.submodule_search_locations:
            break
        search = list(spec.submodule_search_locations or ())
    assert spec
    return Path(str(spec.origin))


def _parse(script: str, path: Path) -> ast.Module:
    if path.suffix == ".ipynb":
        raise SubmitError(f"{script} is a notebook. Run it with papermill, or put %%jaxtrain on its cells.")
    try:
        return sources.parse_file(path)
    except OSError as error:
        hint = describing.suggestion(path.name, (each.name for each in path.parent.glob("*.py")))
        raise SubmitError(f"{script} cannot be read: {error.strerror}.{hint}") from None
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise SubmitError(f"{script}{line} is not Python in UTF-8: {error.msg}.") from None
    except ValueError as error:
        raise SubmitError(f"{script} is not Python in UTF-8: {error}.") from None


def _neighbours(script: Path, tree: ast.Module, argv: Sequence[str], root: Path) -> Iterator[Path]:
    """The script, what lies beside it, its settings folders, and the settings that its arguments name."""
    yield script
    named = [
        str(node.value.value)
        for node in ast.walk(tree)
        if isinstance(node, ast.keyword)
        and node.arg == "config_path"
        and isinstance(node.value, ast.Constant)
    ]
    folders = {Path(os.path.normpath(script.parent / name)) for name in (*_SETTINGS_FOLDERS, *named)}
    files = [*script.parent.iterdir()]
    for folder in sorted(folders - {script.parent}):
        files += [file for file in folder.rglob("*") if "/." not in f"/{file.relative_to(folder)}"]
    if script.parent in folders:  # Hydra's groups are then the script's own subfolders.
        files += script.parent.glob("[!.]*/*.yaml")
    # ml_collections takes `--config=FILE:VARIANT`.
    files += [Path(os.path.abspath(word.rpartition("=")[2].partition(":")[0])) for word in argv]
    for file in files:
        private = file.name.startswith(".") or (file.suffix != ".py" and describing.is_private_file(file))
        wanted = file.suffix in (".py", *_SETTINGS) and file.is_relative_to(root)
        if wanted and not private and os.path.isfile(file):
            yield file


def _arguments(argv: Sequence[str]) -> dict[str, str]:
    """The command line as names and values, as far as it can be told without the script's parser."""
    found: dict[str, Any] = {}
    waiting = None
    for index, word in enumerate(argv):
        name, equals, value = word.lstrip("-+").partition("=")
        is_name = re.fullmatch(r"[A-Za-z_][\w./@-]*", name)
        if is_name and word.startswith("-") and not equals:
            found[waiting := name] = True
            continue
        if waiting and not word.startswith("--"):
            found[waiting] = describing.value_of(word)
        elif is_name and equals:
            found[name] = describing.value_of(value)
        else:
            found[f"args[{index}]"] = describing.value_of(word)
        waiting = None
    return {name: describing.show(name, value) for name, value in found.items()}
