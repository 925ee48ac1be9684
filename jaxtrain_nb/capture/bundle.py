"""What was captured, and its layout on disk."""

import contextlib
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..protocol.errors import SubmitError
from ..protocol.manifest import Manifest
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

    A trial has its `sweep`'s id, and the `jax_config` of the moment when that began.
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

    def emptied(self, name: str, keep_files: bool) -> "Capture":
        """What a session starts with: no program, but the libraries of its first."""
        files = self._files if keep_files else {}
        return Capture(name, [], {}, self.imports, self.versions, {}, b"", [], files, header=self.header)

    def write(self, directory: Path, may_rerun: bool = False) -> None:
        """Fill an existing, empty bundle directory. `may_rerun` if the next may have the same arrays."""
        if isinstance(self.delivery, Sent):
            self.delivery.keep()
        (directory / "files").mkdir(exist_ok=True)
        for name, origin in self._files.items():
            target = directory / "files" / name
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copyfile(origin, target)
                if origin.stat().st_mode & 0o100:
                    target.chmod(0o755)
            except OSError as error:
                raise SubmitError(f"{origin} could not be copied into the job: {error}") from error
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
