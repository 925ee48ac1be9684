"""The kernel's side of the warm parent: one at a time, for one Python and environment."""

import atexit
import os
import selectors
import signal
import socket
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...history.journal import private_folder
from ...protocol.settings import REQUEST_SIZE
from ..runtime import runtime_folder

_Identity = tuple[str, Path, dict[str, str]]


@dataclass
class _Parent:
    identity: _Identity
    line: socket.socket
    process_group: int
    is_used: bool = False

    def send(self, request: Path, alive: int) -> None:
        socket.send_fds(self.line, [os.fsencode(request).ljust(REQUEST_SIZE, b"\0")], [alive])
        self.is_used = True

    @property
    def is_alive(self) -> bool:
        """It never writes, so its line is readable only once it has ended."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.line, selectors.EVENT_READ)
            return not selector.select(0)


_lock = threading.Lock()
_current: _Parent | None = None


def log_path() -> Path:
    """What the latest parent printed, which is nothing unless it crashed."""
    return private_folder("cache") / "warm-parent.log"


def launch(python: str, environment: dict[str, str], request: Path, alive: int) -> None:
    """Have a job started, without waiting. The `alive` lock stays held while the request is queued."""
    global _current
    identity = (python, runtime_folder(), environment)
    with _lock:
        if _current and _current.identity == identity:
            with suppress(OSError):  # It has ended, after being idle.
                _current.send(request, alive)
                return
        dismiss()
        _current = _start(identity)
        _current.send(request, alive)


def prepare(python: str, environment: dict[str, str]) -> None:
    """Start a parent ahead of the first job, so that it has imported JAX by then."""
    global _current
    identity = (python, runtime_folder(), environment)
    with _lock:
        _current = _current or _start(identity)


def end_if_unused() -> None:
    """At once, since it may still be importing JAX."""
    with _lock:
        if _current and not _current.is_used and _current.is_alive:
            with suppress(ProcessLookupError):  # It has just ended.
                os.killpg(_current.process_group, signal.SIGKILL)
            dismiss()


@atexit.register
def dismiss() -> None:
    """Let the parent end, once it has started what it was asked to."""
    global _current
    if _current:
        _current.line.close()
        _current = None


def _start(identity: _Identity) -> _Parent:
    python, runtime, environment = identity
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
    return _Parent(identity, ours, process.pid)
