"""Where options come from when the cell does not give them."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..protocol.errors import SubmitError
from . import trust
from .definitions import DEFINITIONS, Options, checked, flag_of
from .option_line import texts
from .words import split

FILE_NAME = "jaxtrain.toml"
FORMAT = 1
_DEVICES = ("gpu", "tpu", "devices")

# Set by `%jaxtrain config`, for the life of this kernel.
notebook_defaults: dict[str, Any] = {}

Layer = tuple[str, dict[str, Any]]


def home() -> Path:
    """The folder that holds job records and caches."""
    chosen = os.environ.get("JAXTRAIN_HOME")
    if chosen:
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_state_path("jaxtrain")


def resolve(given: Mapping[str, Any]) -> Options:
    """Complete checked options from the notebook's defaults, the environment and the profile."""
    merged = _merged(layer for _, layer in reversed(_layers(given)))
    if merged.get("backend") == "ssh" and merged.get("hosts"):
        merged.setdefault("nodes", len(merged["hosts"]))
    return Options(**merged)


def set_notebook_defaults(given: Mapping[str, Any], reset: Iterable[str] = ()) -> None:
    """Forget those of this notebook's defaults that `reset` names, and add those given.

    If the outcome is not valid, they stay as they were.
    """
    before = dict(notebook_defaults)
    for name in reset:
        notebook_defaults.pop(name, None)
    notebook_defaults.update(_merged([notebook_defaults, given]))
    try:
        resolve({})
    except SubmitError:
        if notebook_defaults:
            notebook_defaults.clear()
            notebook_defaults.update(before)
        raise


def _merged(weakest_first: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """NAME=VALUE options add up. A choice of devices replaces a weaker one of any kind."""
    merged: dict[str, Any] = {}
    for layer in weakest_first:
        if chosen := [name for name in _DEVICES if layer.get(name)]:
            for name in {*_DEVICES, *(() if "tpu" in chosen else ["topology"])}:
                merged.pop(name, None)
        for name, value in layer.items():
            merged[name] = {**merged.get(name, {}), **value} if DEFINITIONS[name].shape == "pairs" else value
    return merged


def describe(given: Mapping[str, Any]) -> list[dict[str, str]]:
    """Each option that is set: its flag, its value and where that came from."""
    layers = _layers(given)
    merged = _merged(layer for _, layer in reversed(layers))
    options = Options(**merged)
    return [
        {"option": flag_of(name), "value": " ".join(texts(name, getattr(options, name))), "from": origin}
        for name in DEFINITIONS
        if name in merged and (origin := next((origin for origin, layer in layers if name in layer), None))
    ]


def find_file() -> Path | None:
    """The nearest `jaxtrain.toml`: in this folder, above it, or in the user's config folder."""
    here = Path.cwd()
    folders = [here, *here.parents, trust.config_folder()]
    return next((folder / FILE_NAME for folder in folders if os.path.isfile(folder / FILE_NAME)), None)


def profiles() -> dict[str, dict[str, Any]]:
    """The checked options of every profile in `jaxtrain.toml`."""
    path = find_file()
    if path is None:
        return {}
    document = _read(path)
    if str(document.pop("format", FORMAT)) != str(FORMAT):
        raise SubmitError(f"{path} is not in format {FORMAT}. Upgrade jaxtrain-nb, or correct its `format`.")
    tables = document.pop("profiles", {})
    if (
        document
        or not isinstance(tables, dict)
        or not all(isinstance(each, dict) for each in tables.values())
    ):
        raise SubmitError(
            f"{path} has `{next(iter(document), 'profiles')}` outside any profile. Put options under "
            "[profiles.default], or under [profiles.NAME] for `--profile NAME`."
        )
    return {name: checked(table, f" in [profiles.{name}] of {path}") for name, table in tables.items()}


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(trust.read_text(path))
    except UnicodeDecodeError as error:
        raise SubmitError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise SubmitError(f"{path} cannot be read: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise SubmitError(
            f"{path} cannot be read as TOML: {error}. Text needs straight quotes, and pasted lines may "
            "hold no-break spaces."
        ) from None


def _from_environment() -> dict[str, Any]:
    options = {}
    for name, definition in DEFINITIONS.items():
        variable = f"JAXTRAIN_{name.upper()}"
        if text := os.environ.get(variable):
            value = list(split(text)) if definition.shape in ("list", "pairs") else text
            options.update(checked({name: value}, f" (from {variable})"))
    return options


def _layers(given: Mapping[str, Any]) -> list[Layer]:
    """The sources of options, strongest first."""
    layers = [
        ("this line", dict(given)),
        ("%jaxtrain config", notebook_defaults),
        ("JAXTRAIN_* variable", _from_environment()),
    ]
    chosen = next((layer["profile"] for _, layer in layers if "profile" in layer), "default")
    available = profiles()
    if chosen in available:
        layers.append((f"profile {chosen} of {find_file()}", available[chosen]))
    elif chosen != "default":
        path = find_file()
        found = f"{path} has: {', '.join(available) or 'none'}" if path else f"no {FILE_NAME} was found"
        raise SubmitError(f"There is no profile {chosen!r} ({found}). Define it as [profiles.{chosen}].")
    return layers
