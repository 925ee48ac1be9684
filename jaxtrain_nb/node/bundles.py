"""Puts a bundle together again from the blobs that it travelled as."""

import shutil
import zipfile
from pathlib import Path

from ..protocol.blobs import BlobFolder, read_file
from ..protocol.files import extract, link_or_copy
from ..protocol.settings import Placement
from . import peers

# The name under which a request lists the archive of all the files that it does not list.
ARCHIVE = ""


def gather(digests: list[str], placement: Placement, key: str) -> bool:
    """Fetch from rank 0 the pieces that this rank lacks. Returns whether it has them all now."""
    received, first = BlobFolder(placement.received), (placement.host, placement.control_port)
    missing = received.missing(digests)
    if placement.rank == 0:
        return not missing
    return all(peers.fetch(first, digest, received, key) for digest in missing)


def unpack(files: dict[str, list[str]], blobs: BlobFolder, bundle: Path) -> None:
    shutil.rmtree(bundle, ignore_errors=True)
    for folder in ("files", "blobs"):
        (bundle / folder).mkdir(parents=True)
    for name, digests in files.items():
        pieces, target = list(map(blobs.path, digests)), bundle / name
        for piece in pieces:
            piece.touch()
        if name == ARCHIVE:
            with zipfile.ZipFile(pieces[0]) as archive:
                extract(archive, bundle, most=0o777)
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if len(pieces) == 1 and name.startswith("blobs/"):  # Workers never write to these.
            link_or_copy(pieces[0], target)
        else:
            with open(target, "wb") as whole:
                whole.writelines(part for piece in pieces for part in read_file(piece))
