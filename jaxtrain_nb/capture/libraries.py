"""Which distribution provides a module, and its version.

`importlib.metadata.packages_distributions` takes seconds. This reads folder names instead, and opens
a distribution's list of files only when no name matches.
"""

import functools
import hashlib
import os
import re
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from ..node.versions import installed_in, normal_name, package_folders
from ..protocol.packages import OF_JAX, Needs


def identify(modules: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The versions of Python, JAX and the modules' distributions; and the distribution of each module."""
    folders = package_folders()
    versions, providers = {"python": sys.version.split()[0]}, {}
    for module in sorted({"jax", "jaxlib", *modules}):
        found = _provider(tuple(module.split(".")[:3]), folders)
        if found and found[0] != "jaxtrain-nb":
            providers[module] = found[0]
            versions[found[0]] = found[1]
    return versions, providers


def needs(imported: Collection[str], required: Collection[str]) -> Needs:
    """What a program needs that may import those modules, and is sure to import some of them."""
    versions, providers = identify(imported)
    modules: dict[str, list[str]] = {}
    for module, name in providers.items():
        if name not in OF_JAX:
            modules[name] = sorted({*modules.get(name, ()), module.partition(".")[0]})
    sure = {providers[module] for module in required if module in providers}
    return Needs(modules, {name: versions[name] for name in modules}, sorted(sure & set(modules)))


def installation() -> str:
    """A digest that changes whenever a package is installed here."""
    listed = [sorted(installed_in(*folder).items()) for folder in package_folders()]
    return hashlib.sha256(repr(listed).encode()).hexdigest()[:16]


def _provider(parts: tuple[str, ...], folders: tuple[tuple[str, int], ...]) -> tuple[str, str] | None:
    if parts[0] in sys.stdlib_module_names:
        return None
    tables = [installed_in(*folder) for folder in folders]
    # A namespace package's distribution is usually named after the whole path: orbax-checkpoint.
    for length in range(1, len(parts) + 1):
        name = normal_name("-".join(parts[:length]))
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
    except OSError:  # Some installers leave no list, and their packages have no known files.
        return frozenset()
    return frozenset(re.findall(r"^(\w+\.py|(?:\w+/){1,3}__init__\.py),", record, re.MULTILINE))
