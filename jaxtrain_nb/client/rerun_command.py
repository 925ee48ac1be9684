"""Runs a job again in its notebook's Python and folder, for a process that has others, such as the server."""

import json
import os
import shlex
import subprocess

from ..history import viewers
from ..history.journal import Journal
from ..protocol.errors import SubmitError
from .keeping import recipe_of


def run(journal: Journal) -> Journal:
    """Start the new job, and return its journal at once. Raises SubmitError if none was started."""
    if not journal.exists():  # Another job may have taken its name.
        raise journal.gone()
    recipe, name = recipe_of(journal), journal.record.name
    advice = f"In a notebook, `%jaxtrain rerun {shlex.quote(name)}` takes options, and uses that kernel."
    handle = journal.record.id if name.startswith("-") else name  # It would be read as an option.
    try:
        done = subprocess.run(
            [recipe.python, "-m", "jaxtrain_nb", "rerun", handle, "--detach", "--json"],
            cwd=recipe.folder if recipe.folder and os.path.isdir(recipe.folder) else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            start_new_session=True,
            check=False,
        )
    except OSError as error:
        raise SubmitError(
            f"Job {name} ran with {recipe.python}, which cannot be started: {error.strerror}. {advice}"
        ) from None
    if done.returncode:
        raise SubmitError(f"{done.stderr.strip()[-2000:]}\n{advice}")
    # The row comes last, after whatever that Python prints as it starts.
    row = json.loads("{\n" + f"\n{done.stdout}".rpartition("\n{\n")[2])
    if not (started := Journal.with_id(row["id"])):
        raise SubmitError(f"Job {row['name']} was started, but is no longer on record.")
    if origin := viewers.origin_of(journal):
        viewers.note_origin(started, origin.notebook, origin.cell, origin.run)
    return started
