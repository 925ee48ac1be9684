"""The file that libtpu locks. A worker that is killed leaves it, and no other user can then open the TPUs."""

import fcntl
import os
from contextlib import suppress

from ..protocol.settings import Settings

LOCK_FILE = "/tmp/libtpu_lockfile"


def clear(settings: Settings) -> None:
    """After a worker that may have used TPUs."""
    if settings.platform != "tpu" and "tpu" not in os.environ.get("JAX_PLATFORMS", "").split(","):
        return
    with suppress(OSError), open(LOCK_FILE, "r+b") as file:  # It may be absent, another user's, or in use.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.unlink(LOCK_FILE)
