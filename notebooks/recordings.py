"""The Free Spoken Digit Dataset: 3,000 recordings of six people saying the ten digits."""

import gzip
import hashlib
import io
import re
import tarfile
import wave
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from downloads import data_folder, fetch

RATE = 8000
_REVISION = "26eb9aaf76e81b692f806f9140c2d2777410d7a1"
URL = f"https://github.com/Jakobovski/free-spoken-digit-dataset/archive/{_REVISION}.tar.gz"
# Of the recordings and their names, since GitHub does not promise the same archive twice.
SHA256 = "45a9b976ba3397a2fd5c70a9f2e43c34f442a3a6be47392ecfc41174b678f37e"
_NAME = re.compile(r"(?:.*/)?recordings/(\d_[a-z]+_\d+\.wav)")


@dataclass(frozen=True)
class Recording:
    digit: int
    speaker: str
    take: int
    samples: np.ndarray


def load(data_dir: str | None = None) -> list[Recording]:
    """Every recording, from `spoken-digits.tar.gz` in `data_dir`, which is downloaded if it is missing."""
    archive = fetch(URL, data_folder(data_dir) / "spoken-digits.tar.gz", SHA256, _digest)
    recordings = []
    for name, content in _files(archive):
        digit, speaker, take = name.removesuffix(".wav").split("_")
        with wave.open(io.BytesIO(content)) as sound:
            samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
        recordings.append(Recording(int(digit), speaker, int(take), samples.astype(np.float32) / 2**15))
    return recordings


def _files(archive: Path) -> list[tuple[str, bytes]]:
    files = []
    with tarfile.open(archive) as members:
        for member in members:
            if (
                member.isfile()
                and (match := _NAME.fullmatch(member.name))
                and (file := members.extractfile(member))
            ):
                files.append((match[1], file.read()))
    return sorted(files)


def _digest(archive: Path) -> str:
    try:
        return hashlib.sha256(
            b"".join(name.encode() + content for name, content in _files(archive))
        ).hexdigest()
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error):
        return "damaged"
