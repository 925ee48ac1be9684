"""An installed package as a zip file, which is made once and kept under `JAXTRAIN_HOME`."""

import csv
import hashlib
import os
import re
import zipfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

from ...options import config
from ...protocol import blobs
from ...protocol.files import drafting

_COMPILED = re.compile(r"\.(so(\.\d+)*|dylib|pyd|dll)$")


def of(distributions: Mapping[str, metadata.Distribution]) -> dict[str, tuple[str, Path]]:
    """The digest and the zip file of each."""
    with ThreadPoolExecutor() as pool:
        return dict(zip(distributions, pool.map(_zipped, distributions.items()), strict=True))


def size_of(distribution: metadata.Distribution) -> int:
    return sum(status.st_size for status in _files(distribution).values())


def is_compiled(distribution: metadata.Distribution) -> bool:
    """A wheel may also hold a program for one platform, and then says so."""
    is_for_all = re.search(
        r"(?m)^Tag: .*-none-any\s*$", distribution.read_text("WHEEL") or "Tag: py3-none-any"
    )
    return not is_for_all or any(map(_COMPILED.search, _files(distribution)))


def _files(distribution: metadata.Distribution) -> dict[str, os.stat_result]:
    """Those in its folder of packages. Its commands lie elsewhere, and would name this machine's Python."""
    root, found = str(distribution.locate_file("")), {}
    for name, *_ in filter(None, csv.reader((distribution.read_text("RECORD") or "").splitlines())):
        is_inside = not (name.startswith("..") or os.path.isabs(name))
        # pip notes where a package came from, which may be a URL with a token.
        is_wanted = "__pycache__/" not in name and not name.endswith("/direct_url.json")
        if is_inside and is_wanted and os.path.isfile(path := os.path.join(root, name)):
            found[name] = os.stat(path)
    return dict(sorted(found.items()))


def _zipped(named: tuple[str, metadata.Distribution]) -> tuple[str, Path]:
    name, distribution = named
    files, root = _files(distribution), Path(str(distribution.locate_file("")))
    stamps = [(file, status.st_size, status.st_mtime_ns) for file, status in files.items()]
    folder = config.home() / "cache" / "copies" / name
    folder.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{hashlib.sha256(repr((root, stamps)).encode()).hexdigest()[:16]}.zip"
    if not path.exists():
        with drafting(path) as draft, zipfile.ZipFile(draft, "w") as archive:
            for file, status in files.items():
                # With no time in it, a package has the same digest wherever it was installed.
                entry = zipfile.ZipInfo(file)
                entry.external_attr = status.st_mode << 16
                archive.writestr(entry, (root / file).read_bytes(), zipfile.ZIP_DEFLATED, compresslevel=1)
    return str(blobs.describe(blobs.read_file(path)).digest), path
