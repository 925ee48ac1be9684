"""Which libraries a Python has, and how a worker's differ from the notebook's."""

import os
import platform
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

# The extra of JAX that brings each plugin.
PLUGINS = {
    "jax-cuda13-plugin": "cuda13",
    "jax-cuda12-plugin": "cuda12",
    "jax-rocm7-plugin": "rocm7-local",
    "libtpu": "tpu",
}


class Plugin(NamedTuple):
    name: str
    version: str
    extra: str


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def package_folders() -> tuple[tuple[str, int], ...]:
    """The folders of `sys.path`, each with the time of its last change."""
    found = []
    for entry in filter(os.path.isabs, sys.path):
        with suppress(OSError):  # It does not exist.
            found.append((entry, os.stat(entry).st_mtime_ns))
    return tuple(found)


@lru_cache(maxsize=256)
def installed_in(folder: str, modified: int = 0) -> dict[str, tuple[str, Path]]:
    """The version and the metadata folder of each distribution in a folder, by its name alone."""
    try:
        names = os.listdir(folder)
    except OSError:
        return {}
    matches = (re.fullmatch(r"([^-]+)-([^-]+)(-py[\d.]+)?\.(dist|egg)-info", name) for name in names)
    return {normal_name(match[1]): (match[2], Path(folder, match[0])) for match in matches if match}


def distributions() -> dict[str, tuple[str, Path]]:
    """The same for all of this Python. Of two with one name, it has the one that is imported."""
    tables = [installed_in(*folder) for folder in package_folders()]
    return {name: found for table in reversed(tables) for name, found in table.items()}


def installed_version(distribution: str) -> str | None:
    found = distributions().get(normal_name(distribution))
    return found[0] if found else None


def installed_versions(names: Iterable[str]) -> dict[str, str]:
    installed = distributions()
    found = {name: installed[name][0] for name in names if name in installed}
    return {"python": platform.python_version(), **found}


def mismatch(notebook: Mapping[str, str], worker: Mapping[str, str]) -> str | None:
    """One warning for all the libraries that differ. Python itself may differ freely."""
    names = [name for name in worker if name != "python" and notebook.get(name, worker[name]) != worker[name]]
    if not names:
        return None
    found = ", ".join(f"{name} {worker[name]} (the notebook has {notebook[name]})" for name in names)
    wanted = {name: f"{name}=={notebook[name]}" for name in names}
    if (plugin := accelerator_plugin()) and wanted.keys() & {"jax", "jaxlib"}:
        wanted["jax"] = f'"jax[{plugin.extra}]=={notebook["jax"]}"'
    fix = " ".join(f"--pip {requirement}" for requirement in wanted.values())
    return f"The workers run {found}. To match the notebook, add: {fix}"


def accelerator_plugin() -> Plugin | None:
    """What lets this Python's JAX use an accelerator, unless the job is for the CPU.

    It works only with the jaxlib that it was made for, and pip does not know that.
    """
    for name, extra in PLUGINS.items() if os.environ.get("JAX_PLATFORMS") != "cpu" else ():
        if version := installed_version(name):
            return Plugin(name, version, extra)
    return None


def stale_plugin() -> str | None:
    """Why JAX ignores the GPUs, if that is because jaxlib was replaced without its plugin."""
    plugin, jaxlib = accelerator_plugin(), installed_version("jaxlib")
    if not plugin or plugin.extra == "tpu" or plugin.version == jaxlib:
        return None
    fix = f'--pip "jax[{plugin.extra}]=={installed_version("jax")}"'
    return f"Its {plugin.name} {plugin.version} does not fit its jaxlib {jaxlib}. Add {fix}."
