"""Large blobs by way of `--storage`, in a subfolder that belongs to one job.

The notebook uses this too. Buckets are reached with TensorStore, which comes with Orbax.
"""

import itertools
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..protocol.blobs import read_file
from ..protocol.files import write_whole

_SUBFOLDER = ".jaxtrain"
_CHUNKS_IN_AN_OBJECT = 32


class BlobStorage:
    """Files by name, usually their digest. Every failure is an OSError."""

    def __init__(self, storage: str, job: str) -> None:
        self.place = f"{storage.rstrip('/')}/{_SUBFOLDER}/{job}"
        self._folder = None if "://" in storage else Path(self.place)

    def put(self, digest: str, parts: Iterable[bytes]) -> None:
        if self._folder:
            _make_like_parent(self._folder)
            write_whole(self._folder / digest, parts)
            (self._folder / digest).chmod(self._folder.stat().st_mode & 0o666)
            return
        remaining = iter(parts)
        with self._bucket() as bucket:
            for number in itertools.count():
                if not (data := b"".join(itertools.islice(remaining, _CHUNKS_IN_AN_OBJECT))):
                    return
                bucket.write(f"{digest}.{number}", data).result()

    def get(self, digest: str) -> Iterator[bytes]:
        if self._folder:
            yield from read_file(self._folder / digest)
            return
        with self._bucket() as bucket:
            for number in itertools.count():
                if not (data := bucket.read(f"{digest}.{number}").result().value):
                    break
                yield data
        if not number:
            raise FileNotFoundError(f"{self.place}/{digest}.0 does not exist")

    def remove(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            with suppress(OSError):
                self._folder.parent.rmdir()
            return
        with self._bucket() as bucket:
            for key in bucket.list().result():
                bucket.write(key, None).result()

    @contextmanager
    def _bucket(self) -> Iterator[Any]:
        try:
            import tensorstore

            yield tensorstore.KvStore.open(f"{self.place}/").result()
        except (ImportError, ValueError) as error:
            raise OSError(f"{self.place}: {str(error).partition(' [source locations')[0]}") from None


def _make_like_parent(folder: Path) -> None:
    """The notebook and the pods may be different users, so a folder is as open as the one that it is in."""
    if not folder.exists():
        _make_like_parent(folder.parent)
        with suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(folder.parent.stat().st_mode & 0o2777)
