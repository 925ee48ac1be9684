"""Large blobs by way of `--storage`, in a subfolder that belongs to one job.

The notebook uses this too. Buckets are reached with TensorStore, which a node installs if it must.
"""

import importlib.util
import itertools
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..protocol.blobs import read_file
from ..protocol.errors import SetupError
from ..protocol.files import write_whole
from ..training.places import Bucket
from . import installer

_SUBFOLDER = ".jaxtrain"
_CHUNKS_IN_AN_OBJECT = 32


class BlobStorage:
    """Files by name, usually their digest. Every failure is an OSError.

    Args:
        cache: On a node, its `Placement.cache`, where TensorStore goes if this Python lacks it.
    """

    def __init__(self, storage: str, job: str, cache: str | Path | None = None) -> None:
        storage = storage.removeprefix("file://")
        self._storage = storage
        self._inside = f"{_SUBFOLDER}/{job}"
        self._cache = cache
        self.place = f"{storage.rstrip('/')}/{_SUBFOLDER}/{job}"
        self._folder = None if "://" in storage else Path(self.place)

    @classmethod
    def of_pause(cls, storage: str, session: str, cache: str | Path | None = None) -> "BlobStorage":
        """What a paused session has left. It outlives that session's other blobs."""
        return cls(storage, f"{session}-paused", cache)

    def put(self, digest: str, parts: Iterable[bytes]) -> None:
        if self._folder:
            _make_like_parent(self._folder)
            write_whole(self._folder / digest, parts)
            (self._folder / digest).chmod(self._folder.stat().st_mode & 0o666)
            return
        remaining, bucket = iter(parts), self._bucket()
        for number in itertools.count():
            data = b"".join(itertools.islice(remaining, _CHUNKS_IN_AN_OBJECT))
            if number and not data:
                return
            bucket.write(f"{self._inside}/{digest}.{number}", data)

    def get(self, digest: str) -> Iterator[bytes]:
        if self._folder:
            yield from read_file(self._folder / digest)
            return
        bucket = self._bucket()
        yield from bucket.read(f"{self._inside}/{digest}.0")
        with suppress(FileNotFoundError):  # That was the last piece.
            for number in itertools.count(1):
                yield from bucket.read(f"{self._inside}/{digest}.{number}")

    def remove(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            with suppress(OSError):  # Other jobs have files there.
                self._folder.parent.rmdir()
            return
        self._bucket().remove_folder(self._inside)

    def _bucket(self) -> Bucket:
        try:
            bucket = Bucket(self._storage)
            if not importlib.util.find_spec("tensorstore"):
                if not self._cache:
                    raise SetupError("lacks it")
                installer.provide("tensorstore", Path(self._cache))
        except ValueError as error:
            raise OSError(str(error)) from None
        except SetupError as error:
            raise OSError(f"buckets need the package tensorstore, and this Python {error}") from None
        return bucket


def _make_like_parent(folder: Path) -> None:
    """The notebook and the pods may be different users, so a folder is as open as the one that it is in."""
    if not folder.exists():
        _make_like_parent(folder.parent)
        with suppress(FileExistsError):  # Another rank has made it.
            folder.mkdir()
            folder.chmod(folder.parent.stat().st_mode & 0o2777)
