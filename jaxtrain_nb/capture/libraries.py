"""Which distribution provides a module, and its version.

`importlib.metadata.packages_distributions` takes seconds. This reads folder names instead, and opens
a distribution's list of files only when no name matches.
"""

import functools
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path


def identify(modules: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The versions of Python, JAX and the modules' distributions; and the distribution of each module."""
    folders = tuple((entry, _modified(entry)) for entry in sys.path if os.path.isabs(entry))
    versions, providers = {"python": sys.version.split()[0]}, {}
    for module in sorted({"jax", "jaxlib", *modules}):
        found = _provider(tuple(module.split(".")[:3]), folders)
        if found and found[0] != "jaxtrain-nb":
            providers[module] = found[0]
            versions[found[0]] = found[1]
    return versions, providers


def _modified(folder: str) -> int:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return 0


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


@functools.lru_cache(maxsize=64)
def installed_in(folder: str, modified: int = 0) -> dict[str, tuple[str, Path]]:
    """The version and the metadata folder of each distribution in a folder."""
    try:
        names = os.listdir(folder)
    except OSError:
        return {}
    matches = (re.fullmatch(r"([^-]+)-([^-]+)(-py[\d.]+)?\.(dist|egg)-info", name) for name in names)
    return {_normal(match[1]): (match[2], Path(folder, match[0])) for match in matches if match}


def _provider(parts: tuple[str, ...], folders: tuple[tuple[str, int], ...]) -> tuple[str, str] | None:
    if parts[0] in sys.stdlib_module_names:
        return None
    tables = [installed_in(*folder) for folder in folders]
    # A namespace package's distribution is usually named after the whole path: orbax-checkpoint.
    for length in range(1, len(parts) + 1):
        name = _normal("-".join(parts[:length]))
        for table in tables:
            if name in table:
                return name, table[name][0]
    for (folder, _), table in zip(folders, tables, strict=True):
        for length in range(1, len(parts) + 1) if table else ():
            path = "/".join(parts[:length])
            for file in f"{path}/__init__.py", f"{path}.py":
                if os.path.isfile(os.path.join(folder, file)):
                    owners = (
                        (n, version) for n, (version, info) in table.items() if file in _top_files(info)
                    )
                    return next(owners, None)
    return None


@functools.cache
def _top_files(info: Path) -> frozenset[str]:
    try:
        record = (info / "RECORD").read_text(encoding="utf-8", errors="replace")
    except OSError:
        return frozenset()
    return frozenset(re.findall(r"^(\w+\.py|(?:\w+/){1,3}__init__\.py),", record, re.MULTILINE))
