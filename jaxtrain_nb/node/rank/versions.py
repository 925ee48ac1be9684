"""Compares the worker's libraries with the notebook's."""

import platform
from collections.abc import Iterable, Mapping
from functools import cache


@cache
def installed_version(distribution: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def installed_versions(names: Iterable[str]) -> dict[str, str]:
    found = {name: installed_version(name) for name in names if name != "python"}
    return {
        "python": platform.python_version(),
        **{name: version for name, version in found.items() if version},
    }


def mismatch(notebook: Mapping[str, str], worker: Mapping[str, str]) -> str | None:
    """One warning for all the libraries that differ. Python itself may differ freely."""
    names = [name for name in worker if name != "python" and notebook.get(name, worker[name]) != worker[name]]
    if not names:
        return None
    found = ", ".join(f"{name} {worker[name]} (the notebook has {notebook[name]})" for name in names)
    fix = " ".join(f"--pip {name}=={notebook[name]}" for name in names)
    return f"The workers run {found}. To match the notebook, add: {fix}"
