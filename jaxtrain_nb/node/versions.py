"""Compares the worker's libraries with the notebook's."""

import os
import platform
from collections.abc import Iterable, Mapping
from functools import cache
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
