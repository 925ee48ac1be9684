"""Digests of a checkpoint's files, and the search for the newest step that still matches its own."""

import hashlib
from collections.abc import Callable

from .folders import MANIFEST, Folder
from .manifests import Damaged

Progress = Callable[[], None]


def digests(folder: Folder, step: int, rank: int, progress: Progress) -> dict[str, str]:
    """Of the files that this rank wrote, which it can mostly read back from memory."""
    found: dict[str, str] = {}
    for name in folder.place.files(folder.name(step)):
        writer = name.partition("/")[0].removeprefix("ocdbt.process_")
        if (int(writer) if writer.isdigit() else 0) == rank and name != MANIFEST:
            found[name] = _digest(folder, step, name, progress)
    return found


def damage(
    folder: Folder, step: int, part: int = 0, parts: int = 1, progress: Progress = lambda: None
) -> str:
    """What is wrong with one of `parts` shares of the step's files; empty if nothing is."""
    try:
        files = folder.manifest(step).files
    except Damaged:
        return f"its {MANIFEST} has changed since it was saved"
    for name in sorted(files)[part::parts]:
        try:
            if _digest(folder, step, name, progress) != files[name]:
                return f"its file {name} has changed since it was saved"
        except FileNotFoundError:
            return f"its file {name} is missing"
    return ""


def newest_sound(folder: Folder, steps: list[int], check: Callable[[int], str]) -> tuple[int, str]:
    """The newest step in which `check` finds no damage, and what to say if that is not the newest of all."""
    problems: list[str] = []
    for step in reversed(steps):
        problem = check(step)
        if not problem:
            return step, f"{'; '.join(problems)}. Step {step} is used instead." if problems else ""
        problems.append(f"{folder.where(step)} could not be read, because it is damaged: {problem}")
    raise OSError(f"{'; '.join(problems)}. Use another step or storage, or remove the damaged folders.")


def amount_written(folder: Folder, step: int) -> int:
    """So far, by all ranks, under the step's temporary name or its final one."""
    return sum(map(folder.place.amount, folder.place.folders(folder.name(step), MANIFEST)))


def _digest(folder: Folder, step: int, name: str, progress: Progress) -> str:
    digest = hashlib.sha256()
    for piece in folder.place.read(f"{folder.name(step)}/{name}"):
        digest.update(piece)
        progress()
    return digest.hexdigest()
