"""Checks what usually goes wrong, and says how to fix it."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from jupyter_core.paths import ENV_CONFIG_PATH, ENV_JUPYTER_PATH, jupyter_config_path, jupyter_path
from packaging.requirements import Requirement

from ..backends import open_backend
from ..backends.local import gpus
from ..client import api
from ..history.journal import private_folder
from ..node.versions import installed_version
from ..options import config
from ..options.definitions import Options
from ..protocol.errors import JaxtrainError
from ..protocol.version import VERSION
from ..protocol.wording import plural, size_text, table
from . import probing

# Profiles that agree in these lead to the same nodes.
_PLACE = ("backend", "context", "namespace", "address", "runtime", "hosts", "login", "python", "queue")
_LITTLE_SPACE = 500_000_000
_FIRST = "change first"
_FRONT_END = {"jupyterlab_widgets": "@jupyter-widgets/jupyterlab-manager", "anywidget": "anywidget"}
_EXTENSION = "jaxtrain_nb.server"
_LIST_DEVICES = "import jax; print(*(f'{d.platform}: {d.device_kind}' for d in jax.devices()), sep='\\n')"


@dataclass(frozen=True)
class Finding:
    topic: str
    ok: bool
    message: str


def examine(given: Mapping[str, Any], probe: bool = False) -> list[Finding]:
    """With `probe`, a real job runs with the options that are given, and no other profile is looked at."""
    findings = [*_versions(), *_front_end(), _devices(), _records()]
    try:
        profiles = [{"profile": name} for name in config.profiles()] if not (given or probe) else []
        chosen = [config.resolve(each) for each in (given, *profiles)]
    except JaxtrainError as error:
        return [*findings, Finding("settings", False, str(error))]
    findings.append(Finding("settings", True, str(config.find_file() or f"no {config.FILE_NAME}")))
    findings += filter(None, map(_refusal, (given, *profiles), chosen))
    places = {repr([getattr(each, name) for name in _PLACE]): each for each in chosen}
    there = [finding for options in places.values() for finding in _backend(options)]
    if not probe:
        return findings + there
    probed = [Finding(f"probe: {topic}", ok, words) for ok, topic, words in probing.run(given, chosen[0])]
    # A right that the backend misses explains a failed job, but a job that ran may do without it.
    suspects = there + probed if not probed[0].ok else probed + there
    if first := next((each for each in suspects if not each.ok), None):
        probed.append(Finding(_FIRST, True, first.message.splitlines()[0]))
    return findings + there + probed


def as_text(findings: list[Finding]) -> str:
    marks = ("" if each.topic == _FIRST else "ok" if each.ok else "PROBLEM" for each in findings)
    return table([(mark, each.topic, each.message) for mark, each in zip(marks, findings, strict=True)])


def _versions() -> Iterator[Finding]:
    names = ("jax", "jaxlib", "flax", "orbax-checkpoint", "ipykernel", "anywidget")
    found = [f"{name} {version}" for name in names if (version := installed_version(name))]
    yield Finding(
        "versions",
        True,
        ", ".join([f"jaxtrain-nb {VERSION}", f"Python {platform.python_version()}", *found]),
    )
    for needer in ("jaxtrain-nb", "jax", "flax", "optax", "orbax-checkpoint"):
        for wanted in map(Requirement, (installed_version(needer) and metadata.requires(needer)) or ()):
            if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
                continue
            have = installed_version(wanted.name)
            if not have or not wanted.specifier.contains(have, prereleases=True):
                fix = f'Run `pip install "{wanted.name}{wanted.specifier}"`.'
                state = f"{have} is installed" if have else "it is not installed"
                yield Finding(
                    "versions", False, f"{needer} needs {wanted.name}{wanted.specifier}; {state}. {fix}"
                )


def _front_end() -> Iterator[Finding]:
    """The browser's half of the widgets must be where the server looks, which may not be our environment."""
    server = _server_prefix()
    if server is None:
        yield Finding("widgets", True, "JupyterLab is not on PATH, so its extensions were not checked.")
        return
    yield _server_extension(server)
    data = [server / "share" / "jupyter", *_shared_jupyter_folders()]
    for package, extension in _FRONT_END.items():
        manifests = [folder / "labextensions" / extension / "package.json" for folder in data]
        if manifest := next(filter(Path.is_file, manifests), None):
            yield Finding("widgets", True, f"{extension} {json.loads(manifest.read_bytes())['version']}")
        else:
            yield Finding(
                "widgets",
                False,
                f"JupyterLab in {server} lacks {extension}, which the dashboard needs. Run "
                f"`{server / 'bin' / 'python'} -m pip install {package}` and reload the page, "
                "or use --view text.",
            )


def _server_extension(server: Path) -> Finding:
    """As the server's JSON settings have it. The first file that names the extension decides."""
    loss = "there is no sidebar, and a dashboard is live only while its kernel is"
    for file in _server_settings(server):
        with suppress(OSError, ValueError, KeyError, TypeError):  # This file does not name it.
            if json.loads(file.read_bytes())["ServerApp"]["jpserver_extensions"][_EXTENSION]:
                return Finding("server", True, f"{_EXTENSION} is enabled.")
            fix = f"Set {_EXTENSION} to true there, and restart Jupyter."
            return Finding("server", False, f"The server extension is disabled in {file}, so {loss}. {fix}")
    fix = f"`{server / 'bin' / 'python'} -m pip install jaxtrain-nb` adds it."
    return Finding("server", True, f"JupyterLab in {server} lacks the server extension, so {loss}. {fix}")


def _server_settings(server: Path) -> Iterator[Path]:
    for each in jupyter_config_path():
        folder = server / "etc" / "jupyter" if each in ENV_CONFIG_PATH else Path(each)
        yield folder / "jupyter_server_config.json"
        yield from sorted(folder.glob("jupyter_server_config.d/*.json"), reverse=True)


def _server_prefix() -> Path | None:
    import psutil

    try:
        parents = [process.cmdline() for process in psutil.Process().parents()]
    except psutil.Error:  # The server is then looked for on the PATH.
        parents = []
    servers = ("jupyter-lab", "jupyter-labhub", "jupyter-notebook", "jupyterhub-singleuser")
    running = (word for words in parents for word in words[:2] if Path(word).name in servers and "/" in word)
    beside = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    program = next(running, None) or shutil.which("jupyter-lab", path=beside)
    return Path(program).resolve().parents[1] if program else None


def _shared_jupyter_folders() -> list[Path]:
    """Those that every environment's server looks in."""
    return [Path(folder) for folder in jupyter_path() if folder not in ENV_JUPYTER_PATH]


def _devices() -> Finding:
    """Asked of another process, since a backend in the kernel would take the GPU from jobs."""
    environment = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    answer = subprocess.run(
        [sys.executable, "-c", _LIST_DEVICES], env=environment, capture_output=True, text=True, check=False
    )
    if answer.returncode:
        said = (answer.stderr.strip().splitlines() or [f"it ended with status {answer.returncode}"])[-1]
        return Finding("devices", False, f"JAX does not start: {said} Check JAX_PLATFORMS, or reinstall jax.")
    devices = answer.stdout.splitlines()
    unused = gpus.count() if not any(device.startswith("gpu") for device in devices) else 0
    if unused and os.environ.get("JAX_PLATFORMS") != "cpu":
        fix = 'For --gpu, run `pip install "jax[cuda12]"`, and check CUDA_VISIBLE_DEVICES.'
        return Finding(
            "devices", False, f"This machine has {plural(unused, 'GPU')} that JAX cannot use. {fix}"
        )
    kinds = [f"{devices.count(device)} x {device}" for device in dict.fromkeys(devices)]
    return Finding("devices", True, f"{', '.join(kinds)}; {plural(os.cpu_count() or 1, 'core')}")


def _records() -> Finding:
    fix = "JAXTRAIN_HOME chooses another folder."
    try:
        with tempfile.TemporaryFile(dir=private_folder("jobs")):
            free = shutil.disk_usage(config.home()).free
    except OSError as error:
        return Finding("records", False, f"{config.home()} cannot be written: {error.strerror}. {fix}")
    room = f"{config.home()} has {size_text(free)} free."
    if free < _LITTLE_SPACE:
        return Finding("records", False, f"{room} `jaxtrain delete --older-than 30d` makes room; {fix}")
    return Finding("records", True, room)


def _refusal(given: Mapping[str, Any], options: Options) -> Finding | None:
    """A dry run finds the settings that no job could start with."""
    try:
        api.submit(print, **{**given, "dry_run": True})
    except JaxtrainError as error:
        return Finding("settings" + (f" ({options.profile})" if options.profile else ""), False, str(error))
    return None


def _backend(options: Options) -> list[Finding]:
    topic = options.backend + (f" ({options.profile})" if options.profile else "")
    try:
        return [Finding(topic, ok, message) for ok, message in open_backend(options).check()]
    except JaxtrainError as error:
        return [Finding(topic, False, str(error))]
