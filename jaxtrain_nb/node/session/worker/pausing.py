"""What a rank of a paused session leaves for the next: a zip file of its variables and its files."""

import math
import shutil
import time
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from ....protocol import blobs, kept
from ....protocol.files import drafting, require_room
from ....protocol.requests import RunCell
from ....protocol.settings import Placement, Settings
from ....protocol.typed import Stored
from ... import bundles
from ...blob_storage import BlobStorage
from . import arrivals

_CONTENTS = "contents.json"
_MOST_NAMED = 10
# Of the time that is left. The rest is for a digest of the blob, and for its way out.
_SHARE_OF_TIME = 1 / 3
# Modules and settings are smaller than this, and the variables may need them.
_ALWAYS_TAKEN = 1 << 20


@dataclass(frozen=True)
class PauseContents(Stored):
    """The table of contents of a paused rank's zip file.

    `installs` has the requirements of each `%pip install`, and `left_out` the files that had no time.
    """

    installs: list[list[str]]
    left_out: list[str]

    @property
    def why_left_out(self) -> str:
        names = ", ".join(self.left_out[:_MOST_NAMED])
        if len(self.left_out) > _MOST_NAMED:
            names += " and more"
        return f"The old nodes were taken away before these files could be saved, so they are gone: {names}."


def pack(
    placement: Placement, rescued: Path | None, home: Path, installs: list[list[str]], seconds: float | None
) -> PauseContents:
    """Write the rank's blob. With only `seconds` left, a data set must not cost the variables."""
    deadline = math.inf if seconds is None else time.monotonic() + seconds * _SHARE_OF_TIME
    room = kept.FILE_BYTES if seconds is not None and placement.is_scratch else math.inf
    files = (file for file in home.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    if inside := _bundle_in(home, placement):
        files = (file for file in files if not file.is_relative_to(home / inside))
    left_out = []
    with drafting(placement.output(kept.PAUSED)) as draft, zipfile.ZipFile(draft, "w") as packed:
        if rescued:
            _add(packed, rescued, kept.RESCUED)
        for file in placement.output(kept.REPLACED).glob("*"):
            _add(packed, file, f"{kept.REPLACED}/{file.name}")
        for size, file in sorted((file.stat().st_size, file) for file in files):
            name = str(file.relative_to(home))
            room -= size
            fits = seconds is None or size < shutil.disk_usage(placement.workdir).free / 2
            is_small = size < _ALWAYS_TAKEN
            if (
                room < 0
                or not fits
                or not _add(packed, file, f"files/{name}", math.inf if is_small else deadline)
            ):
                left_out.append(name)
        contents = PauseContents(installs, left_out)
        packed.writestr(_CONTENTS, contents.encode())
    return contents


def _bundle_in(home: Path, placement: Placement) -> Path | None:
    """On Ray, the session's own bundle lies among its files. It has the keys, which the next must not get."""
    bundle = Path(placement.bundle)
    return bundle.relative_to(home) if home in bundle.parents else None


def _add(packed: zipfile.ZipFile, file: Path, name: str, deadline: float = math.inf) -> bool:
    """Returns whether all of it went in by then."""
    entry = zipfile.ZipInfo.from_file(file, name, strict_timestamps=False)
    require_room(Path(str(packed.filename)).parent, entry.file_size)
    with packed.open(entry, "w", force_zip64=True) as inside:
        for part in blobs.read_file(file):
            if time.monotonic() > deadline:
                return False
            inside.write(part)
    return True


def unpack(cell: RunCell, settings: Settings, placement: Placement, home: Path) -> PauseContents:
    """Put this rank's files in `home`, and its variables where a new worker finds them."""
    part, received = cell.parts[placement.rank], blobs.BlobFolder(placement.received)
    if part.way == "storage":
        storage = BlobStorage.of_pause(settings.storage or "", cell.saved_by, placement.cache)
        received.add(part, storage.get(str(part.digest)))
    elif cell.folder:
        received.add(part, blobs.read_file(blobs.BlobFolder(Path(cell.folder)).path(part.digest)))
    own = replace(cell, folder=None, files={bundles.ARCHIVE: [str(part.digest)]})
    with arrivals.bundle_of(own, settings, placement) as folder:
        contents = PauseContents.decode((folder / _CONTENTS).read_bytes(), "The paused session")
        for name in contents.left_out:  # One may have been cut short.
            (folder / "files" / name).unlink(missing_ok=True)
        if inside := _bundle_in(home, placement):  # A pause of format 1 has the old session's.
            shutil.rmtree(folder / "files" / inside, ignore_errors=True)
        arrivals.take_files(folder, home)
        for name in (kept.RESCUED, kept.REPLACED):
            if (folder / name).exists():
                shutil.move(folder / name, placement.output(name))
    return contents
