"""A cell's bundle on a rank, and the files that came with it."""

import filecmp
import importlib
import shutil
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ....protocol import blobs
from ....protocol.files import write_whole
from ....protocol.records import Blob
from ....protocol.requests import RunCell
from ....protocol.settings import Placement
from ..tracebacks import SetupError


@contextmanager
def bundle_of(cell: RunCell, placement: Placement) -> Iterator[Path]:
    if cell.folder:
        yield Path(cell.folder)
        return
    archive, folder = blobs.BlobFolder(placement.received).path(cell.digest), placement.output("cell")
    try:
        try:
            for _ in blobs.verified(blobs.read_file(archive), Blob("", cell.size, cell.digest)):
                pass
            with zipfile.ZipFile(archive) as packed:
                for entry in packed.infolist():
                    Path(packed.extract(entry, folder)).chmod(entry.external_attr >> 16 & 0o755 | 0o600)
        except OSError as error:
            raise SetupError(f"did not get the cell whole ({error}). Run it again") from None
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def take_files(bundle: Path, home: Path) -> None:
    """Put them where the session's files are. A module that has been edited is loaded again."""
    edited = set()
    for file in [path for path in (bundle / "files").rglob("*") if path.is_file()]:
        target = home / file.relative_to(bundle / "files")
        if not target.exists() or not filecmp.cmp(file, target, shallow=False):
            target.parent.mkdir(parents=True, exist_ok=True)
            write_whole(target, blobs.read_file(file))
            shutil.copymode(file, target)
            edited.add(str(target))
    if edited:
        importlib.invalidate_caches()
        for module in list(sys.modules.values()):
            names = getattr(module, "__dict__", {})
            if names.get("__file__") in edited and names.get("__spec__"):
                # Python's cached bytecode would miss an edit within the same second.
                Path(names.get("__cached__") or bundle / "none").unlink(missing_ok=True)
                importlib.reload(module)
