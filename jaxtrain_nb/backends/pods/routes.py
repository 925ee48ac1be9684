"""Chooses how a job's bundle gets in and its results get out, from its size and the user's rights."""

import os
from contextlib import suppress
from pathlib import PurePosixPath

from ...history.record import JobRecord
from ...node.blob_storage import BlobStorage
from ...node.hosts.pod.plan import Order
from ...options.definitions import Options
from ...protocol.errors import SubmitError
from ...protocol.wording import size_text
from ..base import Launch
from ..chunked_bundle import ChunkedBundle
from . import job_secret, patches
from .archives import MOST_IN_A_SECRET
from .manifests import mount_points

_SHARED_STORAGE = (
    "a --storage that the notebook and the pods share (a bucket, or a --volume that the notebook has at the "
    "same path)"
)


def order_for(launch: Launch, chunked: ChunkedBundle, in_secret: bool, may_exec: bool) -> Order:
    options = launch.options
    shared = _notebook_sees_storage(options)
    if not (in_secret or may_exec or shared):
        raise SubmitError(_too_large(launch, chunked))
    ways = ["exec"] if may_exec else []
    if options.storage and not unshared_storage(options):
        # A result in a shared folder holds no pod, and any machine can read it. A bucket may be closed
        # to the notebook, and so is the second choice.
        is_shared_folder = shared and "://" not in options.storage
        ways = ["storage", *ways] if is_shared_folder else [*ways, "storage"]
    return Order(
        launch.record.id,
        chunked.files,
        arrives_by="secret" if in_secret else "exec" if may_exec else "storage",
        leaves_by=ways,
        storage=options.storage,
    )


def check_without_secret_or_exec(options: Options, refusal: str) -> None:
    """Only `--storage` is left, and that is no place for the values of `--env`."""
    has_variables = bool(job_secret.private_variables(options))
    if has_variables or not _notebook_sees_storage(options):
        instead = "give --secret in place of --env, and " if has_variables else ""
        raise SubmitError(
            "The job's code, values and --env are kept out of its manifest, which others can read. They "
            f"travel in a Secret or by exec, and you may use neither ({refusal}). Ask the cluster's "
            f"administrator for the right to {job_secret.CREATING}, or to get and create pods/exec. "
            f"Or {instead}add {_SHARED_STORAGE}."
        )


def put_in_storage(launch: Launch, chunked: ChunkedBundle) -> None:
    storage = BlobStorage(launch.options.storage or "", launch.record.id)
    try:
        for digest in chunked.pieces:
            storage.put(digest, chunked.read(chunked.blob(digest)))
    except OSError as error:
        raise SubmitError(
            "The job's code and values must travel through --storage, since you may not exec into pods. "
            f"It cannot be written from here: {error}."
        ) from None


def clear_storage(record: JobRecord) -> None:
    if record.storage and ("://" in record.storage or os.path.isdir(record.storage)):
        with suppress(OSError):  # The storage may be closed to the notebook.
            BlobStorage(record.storage, record.id).remove()


def unshared_storage(options: Options) -> str | None:
    if not options.storage or "://" in options.storage or _mount_of(options) or options.runtime:
        return None
    return (
        f"--storage {options.storage} is not on a --volume, so what is saved there goes with the pod. "
        "Give a bucket's URL, or a path under a --volume."
    )


def _mount_of(options: Options) -> PurePosixPath | None:
    storage = PurePosixPath(options.storage or "")
    patched = patches.node_of(patches.apply({}, patches.read(options.pod_patch))).get("volumeMounts", ())
    mounts = [*mount_points(options), *(PurePosixPath(str(each["mountPath"])) for each in patched)]
    return next((path for path in mounts if storage.is_relative_to(path)), None)


def _notebook_sees_storage(options: Options) -> bool:
    """A volume counts if the notebook has a folder that it may write at the same path."""
    if options.storage and "://" in options.storage:
        return True
    mount = _mount_of(options)
    return bool(mount and os.path.isdir(mount) and os.access(mount, os.W_OK))


def _too_large(launch: Launch, chunked: ChunkedBundle) -> str:
    largest = ", ".join(
        f"{item['name']} ({size_text(item['size_bytes'])})"
        for item in launch.record.inventory[:3]
        if item["size_bytes"]
    )
    return (
        f"The job's code and values are {size_text(chunked.size)}. Only "
        f"{size_text(MOST_IN_A_SECRET)}, once compressed, fit in a Secret, and you may not exec into pods. "
        f"The largest are: {largest}. Load those inside the cell; or add {_SHARED_STORAGE}; or ask the "
        "cluster's administrator for the right to get and create pods/exec."
    )
