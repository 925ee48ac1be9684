"""What was captured, and its layout on disk."""

import contextlib
import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..protocol.errors import SubmitError
from ..protocol.files import link_or_copy
from ..protocol.manifest import Manifest
from ..protocol.packages import Needs
from ..protocol.requests import LinkNews
from ..shipping import arrays, program
from . import array_files
from .header import Header
from .tracking.sent import Sent

# A worker keeps a descriptor open for each blob file, so smaller arrays share one.
_OWN_FILE_BYTES = 16 << 20


@dataclass(frozen=True)
class Item:
    """One thing that travels."""

    name: str
    kind: str
    size_bytes: int


@dataclass(frozen=True)
class Capture:
    """A program that is ready to be written out. Large arrays and files are read by `write`.

    Attributes:
        sweep: A trial has its sweep's id, and the `jax_config` of the moment when that began.
        listed_files: Those that the code lists, as by `glob`. They travel if the job has a folder of its own.
        needs_own_folder: Whether it has files that the notebook's folder lacks.
        folder: The notebook's, if that is not the working folder now.
        secrets: The names of its values that look like secrets.
    """

    name: str
    inventory: list[Item]
    arguments: dict[str, str]
    imports: list[str]
    versions: dict[str, str]
    _manifest: Manifest = field(repr=False)
    _pickle: bytes = field(repr=False)
    _blobs: list[Any] = field(repr=False)
    _files: dict[str, Path] = field(repr=False)
    warnings: tuple[str, ...] = ()
    header: Header = field(default_factory=Header)
    source: str = field(default="", repr=False)
    sweep: str | None = None
    jax_config: dict[str, Any] | None = None
    # For a cell that is a job, what it was sent; for a session's, what goes with its request.
    delivery: Sent | LinkNews | None = field(default=None, repr=False)
    _digests: dict[Any, bytes] = field(default_factory=dict, repr=False)
    needs: Needs = field(default_factory=Needs)
    listed_files: dict[str, Path] = field(default_factory=dict, repr=False)
    needs_own_folder: bool = False
    folder: str | None = None
    secrets: tuple[str, ...] = ()

    def emptied(self, name: str, keep_files: bool) -> "Capture":
        """What a session starts with: no program, but the libraries of its first."""
        files = self._files if keep_files else {}
        empty = Capture(name, [], {}, self.imports, self.versions, {}, b"", [], files, header=self.header)
        return replace(empty, needs_own_folder=self.needs_own_folder)

    def with_listed_files(self) -> "Capture":
        new = {name: file for name, file in self.listed_files.items() if name not in self._files}
        items = [Item(name, "file", file.stat().st_size) for name, file in new.items()]
        return replace(self, inventory=self.inventory + items, _files=self._files | new, listed_files={})

    def write(self, directory: Path, may_rerun: bool = False) -> None:
        """Fill an existing, empty bundle directory. `may_rerun` if the next may have the same arrays."""
        if isinstance(self.delivery, Sent):
            self.delivery.keep()
        (directory / "files").mkdir(exist_ok=True)
        self._write_files(directory)
        (directory / "blobs").mkdir(exist_ok=True)
        places, large = [], {}
        with contextlib.ExitStack() as stack:
            shared = None
            for number, blob in enumerate(self._blobs):
                if blob.nbytes < _OWN_FILE_BYTES:
                    shared = shared or stack.enter_context((directory / "blobs" / "small").open("wb"))
                    places.append(("small", *arrays.write_blob(shared, blob)))
                else:
                    large[directory / "blobs" / str(number)] = blob
                    places.append((str(number), 0, blob.nbytes))
        if large:
            array_files.write(large, self._digests, keep=may_rerun)
        (directory / program.VALUES).write_bytes(self._pickle)
        manifest: Manifest = {
            "format": program.FORMAT,
            "python": self.versions["python"],
            "versions": self.versions,
            "name": self.name,
            "blobs": places,
            **self._manifest,
        }
        (directory / program.MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")

    def _write_files(self, directory: Path) -> None:
        for name, origin in self._files.items():
            target = directory / "files" / name
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copyfile(origin, target)
                if origin.stat().st_mode & 0o100:
                    target.chmod(0o755)
            except OSError as error:
                raise SubmitError(f"{origin} could not be copied into the job: {error}") from error


@dataclass(frozen=True)
class StoredCapture(Capture):
    """A program that was written out before, to the folder `origin`. Only its manifest is new."""

    origin: Path = Path()

    def write(self, directory: Path, may_rerun: bool = False) -> None:
        for name in ("files", "blobs"):
            (directory / name).mkdir(exist_ok=True)
            if (self.origin / name).exists():
                # A job may write to its files, but never to its blobs.
                copy = link_or_copy if name == "blobs" or not self.needs_own_folder else shutil.copy
                shutil.copytree(self.origin / name, directory / name, copy_function=copy, dirs_exist_ok=True)
        self._write_files(directory)
        link_or_copy(self.origin / program.VALUES, directory / program.VALUES)
        (directory / program.MANIFEST).write_text(json.dumps(self._manifest), encoding="utf-8")
