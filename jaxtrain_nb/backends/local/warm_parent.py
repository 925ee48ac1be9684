"""The kernel's side of the warm parent: one at a time, for one Python and environment."""

import atexit
import os
import socket
import subprocess
import threading
from pathlib import Path

from ...history.journal import private_folder
from ...protocol.settings import REQUEST_SIZE
from ..runtime import runtime_folder

_Identity = tuple[str, Path, dict[str, str]]
_lock = threading.Lock()
_current: tuple[_Identity, socket.socket] | None = None


def log_path() -> Path:
    """What the latest parent printed, which is nothing unless it crashed."""
    return private_folder("cache") / "warm-parent.log"


def launch(python: str, environment: dict[str, str], request: Path, alive: int) -> None:
    """Have a job started, without waiting. The `alive` lock stays held while the request is queued."""
    global _current
    identity = (python, runtime_folder(), environment)
    message = [os.fsencode(request).ljust(REQUEST_SIZE, b"\0")]
    with _lock:
        if _current and _current[0] == identity:
            try:
                socket.send_fds(_current[1], message, [alive])
                return
            except OSError:  # It has ended, after being idle.
                pass
        dismiss()
        _current = (identity, _start(*identity))
        socket.send_fds(_current[1], message, [alive])


def prepare(python: str, environment: dict[str, str]) -> None:
    """Start a parent ahead of the first job, so that it has imported JAX by then."""
    global _current
    identity = (python, runtime_folder(), environment)
    with _lock:
        _current = _current or (identity, _start(*identity))


@atexit.register
def dismiss() -> None:
    """Let the parent end, once it has started what it was asked to."""
    global _current
    if _current:
        _current[1].close()
        _current = None


def _start(python: str, runtime: Path, environment: dict[str, str]) -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs, open(log_path(), "wb") as log:
        try:
            process = subprocess.Popen(
                [python, "-u", str(runtime), "hosts.local", str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Out of reach of the kernel's interrupts.
            )
        except OSError:
            ours.close()
            raise
    threading.Thread(target=process.wait, name="jaxtrain-reaper", daemon=True).start()
    return ours
