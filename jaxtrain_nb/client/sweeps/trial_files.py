"""Copies the files that a trial wrote to a folder of the user's."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from ...history import changes, sources
from ..job import Job
from ..pulls import file_copies

# What a local trial wrote above its working folder is put here.
_ABOVE = "above"


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.=-]+", "-", name).strip(".-") or "sweep"


def copy(job: Job, folder: Path) -> bool:
    """Returns whether there were any. What cannot be copied is named on stderr."""
    if not (tree := job.feed.journal.folder / sources.TRIAL_FILES).exists():
        copied, problems = file_copies.copy(job.feed, changes.files(job.state()), 0, folder)
        for problem in problems.values():
            print(f"Trial {job.name}: {problem}", file=sys.stderr)
        return bool(copied)
    files = dict(_written_in(tree))
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, folder / name)
    return bool(files)


def example(jobs: list[Job]) -> Path | None:
    """A file that one of them wrote on this machine."""
    trees = (job.feed.journal.folder / sources.TRIAL_FILES for job in jobs)
    return next((name for tree in trees for name, _ in _written_in(tree)), None)


def _written_in(tree: Path) -> Iterator[tuple[Path, Path]]:
    """All that is no link to the notebook's own files, whatever its size."""
    home = tree.with_name(f"{tree.name}.cwd").resolve()
    for parent, folders, names in os.walk(tree.resolve()):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for file in (Path(parent, name) for name in names):
            if file.is_file() and not file.is_symlink():
                parts = Path(os.path.relpath(file, home)).parts
                yield Path(*(_ABOVE if part == ".." else part for part in parts)), file
