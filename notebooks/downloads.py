"""Where the gallery keeps data, and checksummed downloads into that place."""

import hashlib
import http.client
import os
import shutil
import tempfile
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

import platformdirs


class DataError(Exception):
    """A data set is missing or damaged. The message says how to get it."""


def data_folder(data_dir: str | Path | None) -> Path:
    """`data_dir`, else the GALLERY_DATA variable, else the user's cache folder."""
    chosen = data_dir or os.environ.get("GALLERY_DATA") or platformdirs.user_cache_dir("jaxtrain-gallery")
    return Path(chosen).expanduser().absolute()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch(url: str, path: Path, sha256: str, digest: Callable[[Path], str] = file_digest) -> Path:
    """Return `path`, downloading it first if it is not there. It only ever appears whole and checked."""
    if path.exists():
        if digest(path) != sha256:
            raise DataError(f"{path} has the wrong checksum. Delete it, and it is downloaded from {url}.")
        return path
    advice = f"Get the file some other way and save it as {path}, or set data_dir to where you have it."
    print(f"Downloading {url}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            partial = Path(scratch, path.name)
            with urllib.request.urlopen(url, timeout=60) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
            if digest(partial) != sha256:
                raise DataError(f"What {url} sent has the wrong checksum, and was discarded. {advice}")
            partial.replace(path)
    except (OSError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
        raise DataError(f"{url} cannot be downloaded: {error}. {advice}") from None
    return path


def hub_file(model: str, name: str) -> Path:
    """A file of a model, from a folder or else from Hugging Face, whose client caches it."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise DataError(f"{folder} has no {name}. Choose a folder that holds the whole model.")
        return folder / name
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # The client lets through the errors of whichever HTTP library it uses.
        raise DataError(
            f"{name} of {model} cannot be had from Hugging Face: {error}\n"
            f"Check the name. Without a network, run `hf download {model} {name}` on another machine "
            "and copy its ~/.cache/huggingface here."
        ) from None
