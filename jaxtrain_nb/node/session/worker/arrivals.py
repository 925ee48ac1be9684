"""A cell's bundle on a rank, and the files that came with it."""

import filecmp
import importlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ....protocol import blobs
from ....protocol.errors import SetupError
from ....protocol.files import write_whole
from ....protocol.requests import RunCell
from ....protocol.settings import Placement, Settings
from ... import bundles
from . import reloading


@contextmanager
def bundle_of(cell: RunCell, placement: Placement) -> Iterator[Path]:
    if cell.folder:
        yield Path(cell.folder)
        return
    folder = placement.output("cell")
    try:
        try:
            if not bundles.gather(cell.digests, placement, Settings.read(Path(placement.bundle)).key):
                raise blobs.Damaged("rank 0 lacks a part of it")
            bundles.unpack(cell.files, blobs.BlobFolder(placement.received), folder)
        except OSError as error:
            raise SetupError(f"did not get the cell whole ({error}). Run it again") from None
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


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
