"""Files by name, in a folder or a bucket. Every failure is an OSError.

Buckets are reached with TensorStore alone. It keeps no listing, so others' writes are seen at once.
"""

import functools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..protocol.blobs import chunks
from . import credentials

_DRIVERS = {"gs": "gcs", "s3": "s3"}
# About half a minute. TensorStore's own would try a wrong address for a quarter of an hour.
_RETRIES = {"max_retries": 6, "initial_delay": "0.5s", "max_delay": "16s"}


class Disk:
    """Files in a folder of this machine's file system."""

    scheme = "file"

    def __init__(self, folder: str) -> None:
        self._root = Path(os.path.abspath(os.path.expanduser(folder)))

    def __str__(self) -> str:
        return str(self._root)

    def spec(self, name: str) -> dict[str, Any]:
        return {"driver": "file", "path": f"{self._root}/{name}"}

    def exists(self, name: str) -> bool:
        """NFS remembers for up to a minute that a name was not there, unless its folder is listed again."""
        path = self._root / name
        if not path.exists():
            with suppress(FileNotFoundError, NotADirectoryError):  # The folder itself is not there.
                os.listdir(path.parent)
        return path.exists()

    def folders(self, prefix: str, marker: str) -> dict[str, bool]:
        """The folders whose names start so, and whether each holds a file called `marker`."""
        names = os.listdir(self._root) if self._root.exists() else []
        return {name: self.exists(f"{name}/{marker}") for name in names if name.startswith(prefix)}

    def files(self, folder: str) -> list[str]:
        """All below that folder, but for hidden ones, such as what NFS keeps of a deleted file."""
        found = []
        for parent, _, names in os.walk(self._root / folder):
            place = Path(parent).relative_to(self._root / folder)
            found += [(place / name).as_posix() for name in names if not name.startswith(".")]
        return found

    def amount(self, folder: str) -> int:
        """A number that grows while that folder is being written."""
        return sum((self._root / folder / name).stat().st_size for name in self.files(folder))

    def read(self, name: str) -> Iterator[bytes]:
        with open(self._root / name, "rb") as file:
            yield from chunks(file.read)

    def write(self, name: str, data: bytes) -> None:
        """Atomic, and synced to the disk."""
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        with _opened(self, {}) as store:
            store.write(name, data).result()

    def remove(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    def remove_folder(self, name: str) -> None:
        with suppress(FileNotFoundError):  # It is gone already.
            shutil.rmtree(self._root / name)

    def move_folder(self, name: str, to: str, marker: str, progress: Callable[[], None]) -> None:
        """Wherever this is cut short, a folder that has the file `marker` is whole."""
        (self._root / to).parent.mkdir(parents=True, exist_ok=True)
        (self._root / name).rename(self._root / to)
        progress()


class Bucket:
    """Has the methods of `Disk`. TensorStore finds the credentials."""

    def __init__(self, url: str) -> None:
        self.scheme, _, rest = url.partition("://")
        self._bucket, *folders = rest.split("/")
        if self.scheme not in _DRIVERS or not self._bucket:
            raise ValueError(
                f"{url} is not a storage that jaxtrain can use. Give gs://BUCKET/FOLDER, s3://BUCKET/FOLDER, "
                "or a folder on a file system that every node mounts, such as NFS, EFS or Filestore."
            )
        self._path = "".join(f"{folder}/" for folder in folders if folder)

    def __str__(self) -> str:
        return f"{self.scheme}://{self._bucket}/{self._path}".rstrip("/")

    def spec(self, name: str) -> dict[str, Any]:
        spec = {"driver": _DRIVERS[self.scheme], "bucket": self._bucket, "path": self._path + name}
        return spec | (_s3_settings() if self.scheme == "s3" else {})

    def exists(self, name: str) -> bool:
        return any(key == name or key.startswith(f"{name}/") for key in self._keys(name))

    def folders(self, prefix: str, marker: str) -> dict[str, bool]:
        keys = set(self._keys(prefix))
        names = {key.partition("/")[0] for key in keys if "/" in key}
        return {name: f"{name}/{marker}" in keys for name in names}

    def files(self, folder: str) -> list[str]:
        return [key[len(folder) + 1 :] for key in self._keys(f"{folder}/") if not key.endswith("/")]

    def amount(self, folder: str) -> int:
        return len(self.files(folder))

    def read(self, name: str) -> Iterator[bytes]:
        with self._store() as store:
            found = store.read(name).result()
        if found.state != "value":
            raise FileNotFoundError(f"{self}/{name} does not exist")
        yield found.value

    def write(self, name: str, data: bytes) -> None:
        with self._store() as store:
            store.write(name, data).result()

    def remove(self, name: str) -> None:
        with self._store() as store:
            store.write(name, None).result()

    def remove_folder(self, name: str) -> None:
        with self._store() as store:
            for removal in [store.write(key, None) for key in self._keys(f"{name}/")]:
                removal.result()

    def move_folder(self, name: str, to: str, marker: str, progress: Callable[[], None]) -> None:
        for file in sorted(self.files(name), key=lambda file: file == marker):
            self.write(f"{to}/{file}", b"".join(self.read(f"{name}/{file}")))
            progress()
        self.remove(f"{name}/{marker}")
        self.remove_folder(name)

    def _keys(self, prefix: str) -> list[str]:
        """Checked here too, since what is listed may be deleted, and not every server heeds a range."""
        with self._store() as store:
            keys = store.list(store.KeyRange(prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1))).result()
        return [key.decode() for key in keys if key.startswith(prefix.encode())]

    def _store(self) -> Any:
        if self.scheme == "gs":
            credentials.check_google()
        return _opened(self, {f"{_DRIVERS[self.scheme]}_request_retries": _RETRIES})


def place_of(location: str) -> Disk | Bucket:
    text = location.removeprefix("file://")
    if not text:
        raise ValueError("storage is empty. Give a folder or a bucket URL.")
    return Bucket(text) if "://" in text else Disk(text)


def cause_of(error: BaseException) -> str:
    """TensorStore raises ValueError for every failure, and appends its source lines to the message."""
    return re.split(r" \[(?:source locations|[\w\[\]]+)=", str(error))[0]


def _s3_settings() -> dict[str, Any]:
    """TensorStore does not itself read the variables that name another server, such as a MinIO."""
    env, settings = os.environ, dict[str, Any]()
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
    endpoint = env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL")
    if not endpoint and region.startswith(("us-gov-", "cn-")):  # The commercial servers do not know these.
        endpoint = f"https://s3.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
    if endpoint:
        settings |= {"endpoint": endpoint.rstrip("/"), "aws_region": region}
    if env.get("AWS_ACCESS_KEY_ID"):  # They come first anyway. It would print errors about ~/.aws.
        settings["aws_credentials"] = {"type": "environment"}
    return settings


@contextmanager
def _opened(place: Disk | Bucket, resources: dict[str, Any]) -> Iterator[Any]:
    import tensorstore

    try:
        yield tensorstore.KvStore.open(place.spec(""), context=_context(json.dumps(resources))).result()
    except ValueError as error:
        cause = cause_of(error)
        if isinstance(place, Bucket) and cause.startswith(("PERMISSION_DENIED", "UNAUTHENTICATED")):
            cause = f"{cause.rstrip('.')}. {credentials.advice(place.scheme)}"
        raise OSError(f"{place}: {cause}") from None


@functools.cache
def _context(resources: str) -> Any:
    """Shared, so that credentials are fetched once."""
    import tensorstore

    return tensorstore.Context(json.loads(resources))
