"""What a rank of a paused session leaves for the next: a zip file of its variables and its files."""

import shutil
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from ....protocol import blobs, kept
from ....protocol.files import drafting
from ....protocol.requests import RunCell
from ....protocol.settings import Placement, Settings
from ....protocol.typed import Stored
from ....protocol.wording import size_text
from ..blob_storage import BlobStorage
from . import arrivals

_CONTENTS = "contents.json"
_MOST_NAMED = 10


@dataclass(frozen=True)
class Contents(Stored):
    """`installs` has the requirements of each `%pip install`, and `left_out` the files that had no room."""

    installs: list[list[str]]
    left_out: list[str]

    @property
    def why_left_out(self) -> str:
        names = ", ".join(self.left_out[:_MOST_NAMED]) + " and more" * (len(self.left_out) > _MOST_NAMED)
        return f"A rank takes {size_text(kept.FILE_BYTES)} of files along, so these are gone: {names}."


def pack(path: Path, placement: Placement, home: Path, installs: list[list[str]]) -> Contents:
    """The smallest files come first, so that a data set costs neither the modules nor the grace period."""
    files = (file for file in home.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    room, left_out = kept.FILE_BYTES, []
    with drafting(path) as draft, zipfile.ZipFile(draft, "w", strict_timestamps=False) as packed:
        for size, file in sorted((file.stat().st_size, file) for file in files):
            if (room := room - size) >= 0:
                packed.write(file, "files" / file.relative_to(home))
            else:
                left_out.append(str(file.relative_to(home)))
        if (rescued := placement.output(kept.RESCUED)).exists():
            packed.write(rescued, kept.RESCUED)
        for file in placement.output(kept.REPLACED).glob("*"):
            packed.write(file, f"{kept.REPLACED}/{file.name}")
        contents = Contents(installs, left_out)
        packed.writestr(_CONTENTS, contents.encode())
    return contents


def unpack(cell: RunCell, settings: Settings, placement: Placement, home: Path) -> Contents:
    """Put this rank's files in `home`, and its variables where a new worker finds them."""
    part, received = cell.parts[placement.rank], blobs.BlobFolder(placement.received)
    if part.way == "storage":
        storage = BlobStorage.of_pause(settings.storage or "", cell.saved_by, placement.cache)
        received.add(part, storage.get(str(part.digest)))
    elif cell.folder:
        received.add(part, blobs.read_file(blobs.BlobFolder(Path(cell.folder)).path(part.digest)))
    own = replace(cell, folder=None, digest=part.digest, size=part.size or 0)
    with arrivals.bundle_of(own, placement) as folder:
        contents = Contents.decode((folder / _CONTENTS).read_bytes(), "The paused session")
        arrivals.take_files(folder, home)
        for name in (kept.RESCUED, kept.REPLACED):
            if (folder / name).exists():
                shutil.move(folder / name, placement.output(name))
    return contents
