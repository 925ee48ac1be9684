"""Digests of a checkpoint's files, and the search for the newest step that still matches its own."""

import hashlib
import re
import zlib
from collections.abc import Callable

from .folders import MANIFEST, Folder
from .leaves import label
from .manifests import DamagedCheckpoint
from .places import cause_of

Progress = Callable[[], None]
_OF_A_RANK = re.compile(r"(?:ocdbt\.process_|rank-)(\d+)(?:/|$|\.)")


def digests(folder: Folder, step: int, rank: int, progress: Progress) -> dict[str, str]:
    """Of the files that this rank wrote, which it can mostly read back from memory."""
    found: dict[str, str] = {}
    for name in folder.place.files(folder.name(step)):
        writer = _OF_A_RANK.match(name)
        if (int(writer[1]) if writer else 0) == rank and name != MANIFEST:
            found[name] = _digest(folder, step, name, progress)
    return found


def array_sums(folder: Folder, step: int, arrays: list[str], progress: Progress) -> dict[str, int]:
    """A checksum of each array, by which a few can be checked without reading the rest."""
    sums = dict.fromkeys(arrays, 0)
    for array, piece in folder.stored_pieces(step, arrays) if arrays else ():
        sums[array] = zlib.crc32(piece, sums[array])
        progress()
    return sums


def damage(
    folder: Folder,
    step: int,
    part: int = 0,
    parts: int = 1,
    progress: Progress = lambda: None,
    wanted: set[str] | None = None,
) -> str:
    """What is wrong with one of `parts` shares of the step; empty if nothing is.

    With `wanted`, the labels of some leaves, only what holds those is read.
    """
    try:
        manifest = folder.manifest(step)
    except DamagedCheckpoint:
        return f"its {MANIFEST} has changed since it was saved"
    files, arrays = manifest.files, {}
    if wanted is not None and manifest.sums:
        labelled = {entry.array: label(entry.path) for entry in manifest.leaves if entry.array}
        arrays = {array: name for array, name in labelled.items() if name in wanted}
        needs_ranks = not wanted.isdisjoint(manifest.own_leaves)
        files = {name: digest for name, digest in files.items() if needs_ranks and name.startswith("rank-")}
    for name in sorted(files)[part::parts]:
        try:
            if _digest(folder, step, name, progress) != files[name]:
                return f"its file {name} has changed since it was saved"
        except FileNotFoundError:
            return f"its file {name} is missing"
    try:
        sums = array_sums(folder, step, sorted(arrays)[part::parts], progress)
    except ValueError as error:  # TensorStore raises this for every kind of failure.
        return f"its arrays cannot be read ({cause_of(error)})"
    changed = [arrays[array] for array, total in sums.items() if total != manifest.sums[array]]
    return f"its {changed[0]} has changed since it was saved" if changed else ""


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
