"""What is kept of a job, so that it can be run again."""

import logging
import mmap
import os
import re
import shutil
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..backends.base import Launch
from ..capture import Capture, Item, describing, source_text
from ..capture.header import Header
from ..history import kept_bundles, sources
from ..history.job_files import JobFile
from ..history.journal import Journal
from ..history.kept_bundles import KEPT, LIMIT_VARIABLE
from ..options.definitions import Options
from ..protocol.errors import SubmitError
from ..protocol.masking import secret_values
from ..protocol.packages import Needs
from ..protocol.wording import name_variables
from ..shipping import program
from . import stored_options

_log = logging.getLogger(__name__)
# A larger file is data, in which a few bytes may look like a key by chance.
_TEXT_BYTES = 256 << 10
_KEYS = re.compile(describing.KEYS.pattern.removeprefix(r"\b").encode())


@dataclass(frozen=True)
class Recipe(JobFile):
    """All that is needed to start a job again, besides its bundle and its secrets.

    Attributes:
        options: Those that were in force, less the ones in `withheld`.
        withheld: The options that may hold secrets, with the names of `--env`.
        folder: The working folder of the notebook, and `python` its interpreter.
        obstacle: Why the bundle was not kept.
    """

    FILE = "rerun.json"

    program: str
    options: dict[str, Any]
    withheld: dict[str, list[str]]
    arguments: dict[str, str]
    jax_config: dict[str, Any]
    inventory: list[Item]
    imports: list[str]
    versions: dict[str, str]
    header: Header
    source: str
    needs: Needs
    needs_own_folder: bool = False
    folder: str | None = None
    python: str = ""
    obstacle: str | None = None
    listed_files: list[str] = field(default_factory=list)


def keep(journal: Journal, capture: Capture, options: Options, launch: Launch) -> None:
    """Call this once the bundle is written. It never fails a job."""
    kept, withheld = stored_options.split(replace(options, env=_given_env(capture, options)))
    recipe = Recipe(
        capture.name,
        kept | {"storage": journal.record.storage} if options.storage else kept,
        withheld,
        capture.arguments,
        launch.settings.jax_config,
        capture.inventory[:1000],
        capture.imports,
        capture.versions,
        capture.header,
        sources.without_variables(capture, options.env),
        capture.needs,
        capture.needs_own_folder,
        capture.folder or os.getcwd(),
        sys.executable,
        listed_files=list(capture.listed_files),
    )
    try:
        obstacle = _secret_in(capture, options, launch.bundle) or kept_bundles.add(journal, launch.bundle)
        replace(recipe, obstacle=obstacle).save(journal)
    except OSError as error:
        shutil.rmtree(journal.folder / KEPT, ignore_errors=True)
        _log.info("Job %s cannot be run again: %s", journal.record.name, error)


def recipe_of(journal: Journal) -> Recipe:
    """Raises SubmitError unless the job can be run again."""
    record = journal.record
    if record.session or record.is_allocation:
        why = "it belongs to a session, whose variables it needs. Run its cell again"
    elif not (journal.folder / Recipe.FILE).exists():
        why = "it was started on another machine, or by a release that kept nothing for that"
    elif not (recipe := Recipe.of(journal)):
        why = f"{journal.folder / Recipe.FILE} is damaged. Run its cell again"
    elif recipe.obstacle:
        why = recipe.obstacle
    elif (journal.folder / KEPT).exists():
        return recipe
    else:
        why = f"newer jobs have taken the room of its values. {LIMIT_VARIABLE} sets how much is kept"
    raise SubmitError(f"Job {record.name} cannot be run again: {why}.")


def _given_env(capture: Capture, options: Options) -> dict[str, str]:
    """What the cell's own header sets is in its code, and is no secret."""
    return {name: value for name, value in options.env.items() if capture.header.env.get(name) != value}


def _secret_in(capture: Capture, options: Options, bundle: Path) -> str | None:
    advice = "Secrets are never kept. Pass it by --env, and read it from os.environ in the job"
    if capture.secrets:
        return f"{name_variables(capture.secrets)} looks like a secret. {advice}"
    values = [os.fsencode(value) for value in secret_values({**os.environ, **options.env})]
    code = program.read_manifest(bundle)["sources"].values()
    if any(source_text.masked(text) != text for text in code):
        return f"its code has what looks like a secret. {advice}"
    small = (
        path for path in kept_bundles.files_in(bundle) if path.parent.name != "blobs" and path.stat().st_size
    )
    for path in small:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            is_text = len(content) < _TEXT_BYTES
            if any(content.find(value) >= 0 for value in values) or (is_text and _KEYS.search(content)):
                return f"a secret is among its values or files. {advice}"
    return None
