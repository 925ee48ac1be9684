"""Copies the files that a cluster job wrote into the notebook's folder."""

import shutil
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path

from ...history.changes import Version
from ...protocol import blobs, kept
from ...protocol.errors import BackendError
from ...protocol.files import drafting
from ...protocol.wording import size_text
from ..feed import Feed


class NotCopied(Exception):
    """The message says why."""


def copy(
    feed: Feed, files: dict[str, dict[int, Version]], rank: int, folder: Path
) -> tuple[list[str], dict[str, str]]:
    """Returns the paths that are now here, and why each other is not. Of several versions, `rank`'s wins."""
    copied, problems = [], {}
    archives: dict[int, zipfile.ZipFile] = {}
    with ExitStack() as stack:
        for path, writers in sorted(files.items()):
            writer, file = writers.get(rank) or writers[min(writers)]
            try:
                if not file.kept:
                    raise NotCopied(
                        f"at {size_text(file.size)} it did not fit. A rank keeps "
                        f"{size_text(kept.FILE_BYTES)} of files, or {size_text(kept.PULLED_FILE_BYTES)} with "
                        "--pull. Write larger ones to a volume or a bucket"
                    )
                if writer not in archives:
                    archives[writer] = stack.enter_context(zipfile.ZipFile(feed.fetch(writer, kept.FILES)))
                place(archives[writer], path, folder, feed.journal.record.created)
                copied.append(path)
            except (NotCopied, OSError, KeyError, zipfile.BadZipFile, BackendError) as error:
                problems[path] = f"{path} was not copied: {str(error).rstrip('.')}."
    return copied, problems


def place(archive: zipfile.ZipFile, path: str, folder: Path, submitted: float) -> None:
    """Times from the cluster's clocks are not used: a file is newer if it changed after `submitted`."""
    folder = folder.resolve()
    target, member = (folder / path).resolve(), archive.getinfo(path)
    if not target.is_relative_to(folder):
        raise NotCopied(f"it leads outside {folder}")
    if target.is_file():
        if target.stat().st_size == member.file_size and _checksum(target) == member.CRC:
            return
        if target.stat().st_mtime > submitted:
            raise NotCopied("the file here has changed since the job began. Move it away, and pull again")
    target.parent.mkdir(parents=True, exist_ok=True)
    executable = member.external_attr >> 16 & 0o100
    with archive.open(member) as source, drafting(target, 0o777 if executable else 0o666) as file:
        shutil.copyfileobj(source, file)


def _checksum(path: Path) -> int:
    checksum = 0
    for chunk in blobs.read_file(path):
        checksum = zlib.crc32(chunk, checksum)
    return checksum
