"""Digests of a checkpoint's files, and the search for the newest step that still matches its own."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from .folders import MANIFEST, Folder
from .manifests import Damaged

_PIECE_BYTES = 8 << 20

Progress = Callable[[], None]


def digests(folder: Folder, step: int, rank: int, progress: Progress) -> dict[str, str]:
    """Of the files that this rank wrote, which it can mostly read back from memory."""
    found: dict[str, str] = {}
    for entry in folder.step_path(step).iterdir():
        writer = entry.name.removeprefix("ocdbt.process_")
        if (int(writer) if writer.isdigit() else 0) == rank and entry.name != MANIFEST:
            found |= {name: _digest(path, progress) for name, path in _files(entry, entry.name)}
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
            if _digest(folder.step_path(step) / name, progress) != files[name]:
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
        problems.append(f"{folder.step_path(step)} could not be read, because it is damaged: {problem}")
    raise OSError(f"{'; '.join(problems)}. Use another step or storage, or remove the damaged folders.")


def bytes_written(folder: Folder, step: int) -> int:
    """So far, by all ranks, under the step's temporary name or its final one."""
    begun = (path for path in folder.path.iterdir() if path.name.startswith(folder.step_path(step).name))
    return sum(int(file.stat().length) for path in begun for _, file in _files(path, ""))


def _files(path: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not path.is_dir():
        yield name, path
        return
    for child in path.iterdir():
        if not child.name.startswith("."):  # Such as what NFS keeps of a file that was deleted while open.
            yield from _files(child, f"{name}/{child.name}")


def _digest(path: Any, progress: Progress) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            digest.update(piece)
            progress()
    return digest.hexdigest()
