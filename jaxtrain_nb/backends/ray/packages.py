"""The runner and the bundle, as the zip files of a Ray runtime environment."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...node.hosts.ray import ray_job
from ...protocol.blobs import describe, read_file
from ...protocol.errors import SubmitError
from ...protocol.records import Blob
from ...protocol.wording import size_text
from ..base import Launch
from ..runtime import runtime_files
from . import private_files, request

# The dashboard takes at most 100 MiB in one request.
PACKAGE_SIZE = 95 << 20
# Ray keeps packages in the head node's memory.
BUNDLE_LIMIT = 1_000_000_000
# A package's name, and a function that makes its bytes.
Package = tuple[str, Callable[[], bytes]]


def _zipped(entries: dict[str, bytes | Path]) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in entries.items():
            if isinstance(content, Path):
                writer.write(content, name)
            else:
                writer.writestr(name, content)
    return archive.getvalue()


def _runner() -> Package:
    files: dict[str, bytes | Path] = {**runtime_files("ray")}
    digest = hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    return f"_ray_pkg_jaxtrain-runner-{digest}.zip", partial(_zipped, files)


def _files(launch: Launch) -> Iterator[tuple[str, Path]]:
    """Each file to send, with its place in the job's working folder."""
    for path in launch.bundle.rglob("*"):
        place = path.relative_to(launch.bundle).as_posix()
        if path.is_file():
            yield (
                place.removeprefix("files/") if place.startswith("files/") else f"{ray_job.BUNDLE}/{place}",
                path,
            )
    for path in request.local_packages(launch.options).values():
        yield request.package_place(path), path


def _blob_package(job: str, blob: Blob, parts: Iterable[bytes], mode: int) -> Package:
    """Its one file is named by the digest."""

    def build() -> bytes:
        entry, archive = zipfile.ZipInfo(str(blob.digest)), io.BytesIO()
        entry.external_attr = mode << 16
        with zipfile.ZipFile(archive, "w") as writer, writer.open(entry, "w") as file:
            file.writelines(parts)
        return archive.getvalue()

    return ray_job.package_name(job, f"{blob.digest}.zip"), build


def packages(launch: Launch) -> list[Package]:
    """The working folder, then the `py_modules`: the runner, and as blobs what did not fit."""
    plan = request.plan(launch)
    files = sorted((path.stat().st_size, place, path) for place, path in _files(launch))
    total = sum(size for size, _, _ in files)
    if total > BUNDLE_LIMIT:
        raise SubmitError(
            f"{size_text(total)} would travel, and a Ray job takes at most {size_text(BUNDLE_LIMIT)}. "
            "--dry-run lists it. Read large data in the cell or with --dataset, from shared storage."
        )
    whole: dict[str, bytes | Path] = {**private_files.files(launch.options)}
    pieces: dict[str, list[str]] = {}
    rest: dict[str, Callable[[], bytes]] = {}
    room = PACKAGE_SIZE
    for size, place, path in files:
        room -= size + 2 * len(place) + 128  # A zip file names each entry twice.
        if room >= 0 or not size:
            whole[place] = path
            continue
        for offset in range(0, size, PACKAGE_SIZE):
            blob = describe(read_file(path, offset, PACKAGE_SIZE))
            pieces.setdefault(place, []).append(str(blob.digest))
            rest.update(
                [_blob_package(plan.id, blob, read_file(path, offset, PACKAGE_SIZE), path.stat().st_mode)]
            )
    whole[f"{ray_job.BUNDLE}/{ray_job.PLAN}"] = replace(plan, pieces=pieces).encode()
    # Ray installs the --pip packages, so the workers must not.
    whole[f"{ray_job.BUNDLE}/settings.json"] = replace(launch.settings, pip=[]).encode()
    return [
        (f"_ray_pkg_{ray_job.folder_name(plan.id)}.zip", partial(_zipped, whole)),
        _runner(),
        *rest.items(),
    ]
