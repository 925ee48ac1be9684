"""A job's bundle, on its way into a worker of warm nodes."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...protocol.blobs import BlobFolder
from ...protocol.errors import SetupError
from ...protocol.requests import RunJob
from ...protocol.settings import Placement, Settings
from ...protocol.wording import duration_text
from .. import bundles

# The notebook sends the pieces after the request, so that the nodes do not end while it is at that.
_PATIENCE = 3600.0


def job_bundle(placement: Placement) -> Path:
    return Path(f"{placement.bundle}-of-job")


def receive(job: RunJob, placement: Placement) -> Placement:
    """Put the job's bundle in place of the last one's. Returns this rank's placement in that job."""
    folder, nodes = job_bundle(placement), Settings.read(Path(placement.bundle))
    mark = f"ready-{job.cell}"
    if placement.shared_cwd and placement.rank:
        _wait_until(lambda: mark in os.listdir(folder))
    else:
        _wait_until(lambda: bundles.gather(job.digests, placement, nodes.key))
        bundles.unpack(job.files, BlobFolder(placement.received), folder)
        # A backend may have added packages, as it does for the default image. The leader is the nodes'.
        replace(Settings.read(folder), pip=nodes.pip, key=nodes.key).write(folder)
        (folder / mark).touch()
    return replace(placement, bundle=str(folder), cwd=str(folder / "files"))


def _wait_until(is_there: Callable[[], bool]) -> None:
    began = time.monotonic()
    while (waited := time.monotonic() - began) < _PATIENCE:
        with suppress(FileNotFoundError, ConnectionError, TimeoutError):  # The next try may do better.
            if is_there():
                return
        time.sleep(min(0.002 + waited / 20, 0.2))
    raise SetupError(f"was not sent the job's code and values within {duration_text(_PATIENCE)}")
