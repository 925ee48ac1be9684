"""Starts a job again from what was kept of it, or from an archive."""

import ast
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..capture import describing
from ..capture.bundle import StoredCapture
from ..history.journal import Journal
from ..history.kept_bundles import KEPT
from ..options import config
from ..options.definitions import flag_of
from ..protocol.errors import SubmitError
from ..protocol.files import drafting, extract
from ..protocol.manifest import Manifest
from ..shipping import program
from . import stored_options, submission
from .feed import Feed
from .keeping import Recipe, recipe_of

_IN_ARCHIVE = "jaxtrain-job.json"
_FIXED = {
    "entry": "its code is as it was",
    "include": "its files are as they were",
    "session": "it runs on ranks of its own",
    "sweep": "it is one job. Run it again for each value, with --arg",
}
# These choose how much a job needs, and not whose machines or accounts it uses.
_PORTABLE = {
    *("nodes", "independent", "retries", "timeout", "stall_timeout", "grace", "pip"),
    *("cpu", "memory", "gpu", "tpu", "topology", "devices", "dataset"),
}
# These are about one run, or the cell that waited for it.
_OF_ONE_RUN = ("fresh", "pdb", "pull", "view", "parallel")
_DEVICES = ("gpu", "tpu", "topology", "devices")


def rerun(journal: Journal, given: Mapping[str, Any], attached: bool = False) -> Feed | submission.DryRun:
    record, recipe = journal.record, recipe_of(journal)
    if record.name != record.id and not record.sweep:  # It is taken, so the new job gets a number after it.
        recipe = replace(recipe, options={**recipe.options, "name": record.name})
    return _start(f"Job {record.name}", recipe, journal.folder / KEPT, given, attached)


def write_archive(journal: Journal, path: Path) -> None:
    recipe, bundle = recipe_of(journal), journal.folder / KEPT
    portable = replace(
        recipe,
        options={name: value for name, value in recipe.options.items() if name in _PORTABLE},
        withheld={name: value for name, value in recipe.withheld.items() if name in ("env", "pip")},
        needs_own_folder=any(bundle.glob("files/*")),
        folder=None,
        python="",
    )
    try:
        with drafting(path) as file, zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            archive.writestr(_IN_ARCHIVE, portable.encode())
            for each in sorted(filter(Path.is_file, bundle.rglob("*"))):
                archive.write(each, f"bundle/{each.relative_to(bundle)}")
    except OSError as error:
        raise SubmitError(f"{path} cannot be written: {error.strerror}.") from None


def is_archive(path: str) -> bool:
    """A file that was cut short counts too, so that it is not taken for a script."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return _IN_ARCHIVE.encode() in file.read(100) and file.seek(0) == 0 and file.read(2) == b"PK"
    except OSError:  # Whoever opens it as a script reports that.
        return False


def run_archive(path: str, given: Mapping[str, Any], attached: bool) -> Feed | submission.DryRun:
    """This user's own settings say where it runs. The archive says how large a job it is."""
    folder = Path(tempfile.mkdtemp(prefix="jaxtrain-archive-"))
    try:
        try:
            with zipfile.ZipFile(os.path.expanduser(path)) as archive:
                recipe = Recipe.decode(archive.read(_IN_ARCHIVE), path)
                extract(archive, folder)
        except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
            raise SubmitError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
        own, _ = stored_options.split(config.resolve(given))
        theirs = {name: value for name, value in recipe.options.items() if name in _PORTABLE}
        own = {
            name: value for name, value in own.items() if name not in _DEVICES or not theirs.keys() & _DEVICES
        }
        withheld = {"env": [], **recipe.withheld}
        recipe = replace(recipe, options=own | theirs, withheld=withheld, folder=None)
        return _start(f"The job in {path}", recipe, folder / "bundle", given, attached)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _start(
    what: str, recipe: Recipe, bundle: Path, given: Mapping[str, Any], attached: bool
) -> Feed | submission.DryRun:
    for name in given.keys() & _FIXED:
        raise SubmitError(f"{flag_of(name)} does not go with a job that is run again: {_FIXED[name]}.")
    chosen = {**config.profiles().get(given.get("profile", ""), {}), **given}
    dropped = {*_OF_ONE_RUN, *(_DEVICES if chosen.keys() & _DEVICES else ())}
    stored = {name: value for name, value in recipe.options.items() if name not in dropped}
    options = stored_options.restored(what, stored, recipe.withheld, chosen)
    if "hosts" in chosen and "nodes" not in chosen:
        options = replace(options, nodes=len(options.hosts))
    overrides = dict(given.get("arg", {}))
    shown = {name: describing.show(name, value) for name, value in overrides.items()}
    manifest = _with_arguments(what, program.read_manifest(bundle), recipe, overrides)
    capture = StoredCapture(
        recipe.program,
        recipe.inventory,
        recipe.arguments | shown,
        recipe.imports,
        recipe.versions,
        manifest,
        b"",
        [],
        {},
        header=recipe.header,
        source=recipe.source + _replaced_text(shown),
        jax_config=recipe.jax_config,
        needs=recipe.needs,
        listed_files=_still_there(recipe, bundle),
        needs_own_folder=recipe.needs_own_folder,
        folder=recipe.folder if recipe.folder and os.path.isdir(recipe.folder) else None,
        secrets=tuple(name for name, value in overrides.items() if describing.holds_a_secret(name, value)),
        origin=bundle,
    )
    if options.dry_run:
        return submission.plan(capture, options, given)
    return submission.start(capture, options, given, attached=attached and not options.detach)


def _replaced_text(arguments: Mapping[str, str]) -> str:
    lines = "".join(f"{name} = {text}\n" for name, text in arguments.items())
    return lines and f"\n# ---- Run again with\n{lines}"


def _still_there(recipe: Recipe, bundle: Path) -> dict[str, Path]:
    """A local job read the files that it listed where they lay, so they were not kept."""
    found = {name: Path(recipe.folder or "", name) for name in recipe.listed_files if recipe.folder}
    return {
        name: path
        for name, path in found.items()
        if path.is_file() and not (bundle / "files" / name).exists()
    }


def _with_arguments(what: str, manifest: Manifest, recipe: Recipe, overrides: Mapping[str, Any]) -> Manifest:
    calls = manifest["entry"] or any(key == "function" for key, _ in manifest["values"])
    if manifest.get("is_script") or not calls:
        if overrides and manifest["cell"] and not manifest["argv"]:
            raise SubmitError(
                f"{what} calls no function, so --arg {next(iter(overrides))} has none to go to."
            )
        return {**manifest, "argv": _command_line(manifest["argv"], overrides)}
    literals = {}
    for name, value in overrides.items():
        if name not in recipe.arguments:
            hint = describing.suggestion(name, recipe.arguments)
            raise SubmitError(
                f"{what} has no argument `{name}`.{hint} It has: {', '.join(recipe.arguments) or 'none'}."
            )
        literals[name] = _literal(name, value)
    return {**manifest, "overrides": manifest.get("overrides", {}) | literals}


def _literal(name: str, value: Any) -> str:
    value = value.item() if type(value).__module__ == "numpy" and not getattr(value, "shape", ()) else value
    try:
        ast.literal_eval(text := repr(value))
    except (ValueError, SyntaxError):
        raise SubmitError(
            f"`{name}` can only be replaced by a literal, such as a number, a text or a list of them, "
            f"and not by a {type(value).__name__}. Submit the function again for that."
        ) from None
    return text


def _command_line(argv: list[str], overrides: Mapping[str, Any]) -> list[str]:
    """An argument that the script was given is replaced in its own spelling. Any other is added."""
    line = list(argv)
    for name, value in overrides.items():
        same = [n for n, word in enumerate(line) if _name_in(word) == name.replace("-", "_")]
        at = same[-1] if same else len(line)
        flag, equals, _ = line[at].partition("=") if same else (f"--{name}", "", "")
        has_value = same and not equals and line[at + 1 :] and not line[at + 1].startswith("--")
        if isinstance(value, bool) and not (equals or has_value):
            words = [flag] if value else []
        else:
            words = [f"{flag}={json.dumps(value) if isinstance(value, list | dict) else value}"]
        line[at : at + (2 if has_value else 1)] = words
    return line


def _name_in(word: str) -> str | None:
    is_named = word.startswith("-") or "=" in word
    return word.lstrip("-+").partition("=")[0].replace("-", "_") if is_named else None
