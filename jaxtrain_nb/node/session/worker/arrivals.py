"""A cell's bundle on a rank, and the files that came with it."""

import filecmp
import importlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ....protocol import blobs
from ....protocol.errors import SetupError
from ....protocol.files import write_whole
from ....protocol.manifest import Manifest
from ....protocol.records import Record, Warning
from ....protocol.requests import RunCell
from ....protocol.settings import Placement, Settings
from ... import bundles, packages
from ...rank import empty_listings
from ...versions import installed_versions, mismatch
from . import reloading

_KEPT_THEIRS = (
    "The cell lists {names}, which the ranks have too, with other contents. They keep their own. To replace "
    "that with the notebook's, add --include."
)


@contextmanager
def bundle_of(cell: RunCell, settings: Settings, placement: Placement) -> Iterator[Path]:
    if cell.folder:
        yield Path(cell.folder)
        return
    folder = placement.output("cell")
    try:
        try:
            if not bundles.gather(cell.digests, placement, settings.key):
                raise blobs.Damaged("rank 0 lacks a part of it")
            bundles.unpack(cell.files, blobs.BlobFolder(placement.received), folder)
        except OSError as error:
            raise SetupError(f"did not get the cell whole ({error}). Run it again") from None
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def settle_in(
    bundle: Path,
    manifest: Manifest,
    home: Path,
    settings: Settings,
    placement: Placement,
    emit: Callable[[Record], None],
) -> None:
    """Give the worker the packages and the files that a cell needs."""
    if imported := packages.provide(bundle, placement, settings.key, emit):
        raise packages.in_use(imported)
    new = {name: version for name, version in manifest["versions"].items() if name not in settings.versions}
    if placement.rank == 0 and new and (differing := mismatch(new, installed_versions(new))):
        emit(Warning(differing))
    if kept := _drop_listed_files(bundle, manifest["listed"], home):
        emit(Warning(_KEPT_THEIRS.format(names=", ".join(kept[:3]))))
    for warning in take_files(bundle, home).warnings:
        emit(Warning(warning))
    if settings.keep_files:
        empty_listings.watch(manifest["stayed_behind"], str(home), emit)


def _drop_listed_files(bundle: Path, listed: list[str], home: Path) -> list[str]:
    """A file that comes unasked never replaces the ranks' own, which may be newer. Returns the unequal."""
    differing = []
    for name in listed:
        if (copy := bundle / "files" / name).exists() and (home / name).exists():
            if not filecmp.cmp(copy, home / name, shallow=False):
                differing.append(name)
            copy.unlink()
    return differing


def take_files(bundle: Path, home: Path) -> reloading.Reloaded:
    """Put them where the session's files are. A module that has been edited is loaded again."""
    arrived = {}
    for file in [path for path in (bundle / "files").rglob("*") if path.is_file()]:
        target = home / file.relative_to(bundle / "files")
        if not target.exists() or not filecmp.cmp(file, target, shallow=False):
            arrived[target] = file
    if not arrived:
        return reloading.Reloaded()
    edited = arrived.keys() & reloading.modules_in(home)
    earlier_texts = {target: target.read_bytes() if target.exists() else b"" for target in edited}
    for target, file in arrived.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        write_whole(target, blobs.read_file(file))
        shutil.copymode(file, target)
    importlib.invalidate_caches()
    try:
        return reloading.reload(earlier_texts, home) if edited else reloading.Reloaded()
    except BaseException:
        # Otherwise the next cell would find the files unchanged, and run the old code.
        for target, text in earlier_texts.items():
            write_whole(target, [text])
        raise
