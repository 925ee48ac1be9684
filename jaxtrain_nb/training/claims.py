"""Keeps two running jobs out of one folder of checkpoints, wherever each was started.

The job that saves there keeps a claim in the folder, and counts it up. No clocks are compared:
another job watches the count, and takes the folder over if it stands still. Since the first job
may only have been slow, it also looks at the claim before each save.
"""

import getpass
import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..protocol.origins import Origin
from ..protocol.typed import Stored
from .folders import Folder

BEAT_SECONDS = 3.0
_MISSED_BEATS = 4
_FILE = ".jt-claim"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Holder(Stored):
    """The job that has claimed a folder.

    `processes` is the same wherever `pid` means the same process.
    """

    job: str
    description: str
    processes: str
    pid: int
    beats: int = 0


class Claim:
    """One job's claim on a folder. Only rank 0 has one."""

    def __init__(self, folder: Folder, origin: Origin) -> None:
        self._folder = folder
        description = f"{origin.name or origin.id} ({_user()} on {socket.gethostname()})"
        self._own = _Holder(origin.id, description, _processes(), os.getpid())
        self._released = threading.Event()
        self._writing = threading.Lock()

    def take(self, progress: Callable[[], None]) -> None:
        """Raises OSError if another job is running there."""
        self.check_free(progress)
        self._folder.place.write(_FILE, self._own.encode())
        threading.Thread(target=self._keep, name="jaxtrain-claim", daemon=True).start()

    def check_free(self, progress: Callable[[], None] = lambda: None) -> None:
        first = self._other()
        deadline = time.monotonic() + _MISSED_BEATS * BEAT_SECONDS
        while first and not _is_gone(first) and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 10)
            now = self._other()
            progress()
            if now is None:
                return
            if now != first:
                raise self._taken_by(now)

    def check_held(self) -> None:
        if other := self._other():
            raise self._taken_by(other)

    def release(self) -> None:
        self._released.set()
        with self._writing, suppress(OSError):  # A claim that stays only makes the next job wait.
            if not self._other():
                self._folder.place.remove(_FILE)

    def _keep(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            self._own = replace(self._own, beats=self._own.beats + 1)
            try:
                with self._writing:
                    holder = self._read()
                    if self._released.is_set() or not holder or holder.job != self._own.job:
                        return
                    self._folder.place.write(_FILE, self._own.encode())
            except OSError as error:  # The next save meets the same error, and reports it.
                _log.info("The claim on %s was not renewed: %s", self._folder, error)

    def _other(self) -> _Holder | None:
        holder = self._read()
        return holder if holder and holder.job != self._own.job else None

    def _read(self) -> _Holder | None:
        try:
            return _Holder.decode(b"".join(self._folder.place.read(_FILE)), f"The claim on {self._folder}")
        except (FileNotFoundError, ValueError, TypeError):  # A holder writes a whole one at its next beat.
            return None

    def _taken_by(self, holder: _Holder) -> OSError:
        return OSError(
            f"Job {holder.description} is still using {self._folder}, and two jobs would spoil each other's "
            "checkpoints. Wait for it, or choose another --storage. To read its checkpoints meanwhile, "
            "leave out --storage, and give that folder to jt.restore as storage=."
        )


def _is_gone(holder: _Holder) -> bool:
    """Known at once only of a process on this machine."""
    if not holder.processes or holder.processes != _processes() or holder.pid <= 0:
        return False
    try:
        os.kill(holder.pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _processes() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:  # This is not Linux, so only its beats tell whether a holder lives.
        return ""


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"
