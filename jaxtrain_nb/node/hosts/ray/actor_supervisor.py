"""The process beside each of Ray's actors: a supervisor that adopts its worker, for one attempt.

Ray places the actors and restarts them. This does what a process cannot do for itself: it
keeps the last words of one that is killed, and gets the stack of one that is stuck in native code.
It sends the rank's records and blobs to the driver's collector.

A session must start its workers again at will. So there the actor only holds the resources, and this
is an ordinary supervisor, whose children have the actor's environment, and so its devices.
"""

import logging
import os
import re
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from ....protocol import blobs
from ....protocol.records import Blob, Failure, Stack, Status
from ....protocol.requests import Cancel, Request
from ....protocol.settings import Placement, Settings
from ....protocol.typed import Tagged
from ...keeper import Keeper
from ...loop import Loop
from ...rank.tracebacks import from_fault_dump
from ...supervisor import Conclusion
from ...worker_process import WorkerProcess
from ...writer import RecordWriter
from . import pieces
from .collector import Concluded, Joining, Welcome

_FAULTS = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Illegal instruction": signal.SIGILL,
    "Floating": signal.SIGFPE,
}
# Only a parent learns an exit status, and that is Ray.
_NO_WARNING = "died without warning: SIGKILL from someone, or from Ray for want of memory, or os._exit"
_log = logging.getLogger(__name__)


class ActorAttempt(Tagged):
    """The attempt that an actor hands to its supervisor.

    From the actor of that `pid`. `lifeline` and `listener` are file descriptors.
    """

    placement: Placement
    collector: list[Any]
    group: str
    pid: int
    lifeline: int
    listener: int | None


class _Actor(WorkerProcess):
    """The actor, which gets its pipes over `lifeline`, and shows its death by closing that."""

    def __init__(self, pid: int, lifeline: socket.socket, loop: Loop, *arguments: Any) -> None:
        self.pid = pid
        self._lifeline = lifeline.dup()
        self._loop = loop
        self._died = False
        super().__init__(loop, *arguments)
        loop.watch(self._lifeline, self._on_death)
        # A worker whose link closes kills itself, so this end stays open for as long as we live.
        os.dup(self.channel._socket.fileno())

    def _start(self, settings: Settings, link: socket.socket, let_go: Callable[[], None]) -> int:
        files = [link.fileno(), *(pipe.write_end for pipe in self._pipes)]
        socket.send_fds(self._lifeline, [b"files"], files)
        return self.pid

    def _on_death(self) -> None:
        self._loop.forget(self._lifeline)
        self._died = True
        signal.raise_signal(signal.SIGCHLD)

    def _exit_code(self) -> int | None:
        if not self._died:
            return None
        dump = self._dump.read_text(errors="replace")
        return -next(
            (n for words, n in _FAULTS.items() if f"Fatal Python error: {words}" in dump), signal.SIGKILL
        )

    def death(self) -> Failure | None:
        death = super().death()
        guessed = death and death.cause == "signal" and "SIGKILL" in death.message
        return replace(death, message=_NO_WARNING) if death and guessed else death

    def dumped_stack(self) -> Stack | None:
        """The dump has every thread, since the user's code is not on the one that takes signals."""
        threads = self._dump.read_text(errors="replace").split("\n\n")
        self._dump.write_bytes(b"")
        users = [each for each in threads if re.search(r'rank/execution\.py", line \d+ in run\b', each)]
        return from_fault_dump(users[-1], Path(self._placement.bundle)) if users else None

    def kill(self) -> None:
        """Only stop listening: an actor that has succeeded must return to Ray."""
        self.channel.drain()
        for pipe in self._pipes:
            pipe.close()


class _CollectorLink:
    """The connection to the driver. A thread of its own takes what comes, until the driver closes it."""

    def __init__(self, task: ActorAttempt, token: str) -> None:
        self._placement, self._lock = task.placement, threading.RLock()
        self._socket = socket.create_connection(tuple(task.collector))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.write(Joining(token, task.placement.rank, group=task.group).encode())
        lines = self._socket.makefile("rb")
        self.welcome = Welcome.decode(lines.readline())
        self.listening = threading.Thread(target=self._listen, args=(lines,), daemon=True)
        self.listening.start()

    def write(self, line: bytes) -> None:
        with self._lock:
            self._socket.sendall(line)

    def flush(self) -> None:
        """Nothing is buffered."""

    def send_file(self, name: str) -> Blob:
        path = self._placement.output(name)
        blob = blobs.describe(blobs.read_file(path), name)
        with self._lock:
            blobs.send(self.write, blob, blobs.read_file(path))
        return blob

    def _listen(self, lines: BinaryIO) -> None:
        with suppress(OSError):  # The driver is gone, so the job is cancelled below.
            for line in lines:
                try:
                    self._take(Tagged.decode(line), lines)
                except (OSError, ValueError) as error:
                    _log.warning("A request was lost: %s", error)
        Cancel().leave_in(self._placement.inbox)

    def _take(self, message: Tagged, lines: BinaryIO) -> None:
        match message:
            case Request():
                message.leave_in(self._placement.inbox)
            case pieces.RayPiece():
                pieces.add(message, lines.read(message.length), blobs.BlobFolder(self._placement.received))
            case pieces.RayPieceWanted():
                self.write(pieces.answer(message, self._placement.output(message.name)))


def _end_with_actor(lifeline: socket.socket) -> None:
    """Ray gives a dead actor's devices to others. This process's parent ends the workers."""
    with suppress(OSError):  # That means the actor's end too.
        lifeline.recv(1)
    os._exit(1)


class _ActorKeeper(Keeper):
    """Sends the rank's records and blobs to the driver. Any further attempt is for Ray to start."""

    def __init__(self, task: ActorAttempt, lifeline: socket.socket) -> None:
        super().__init__(task.placement)
        self._task, self._lifeline = task, lifeline

    def _begin(self) -> RecordWriter:
        self.placement.inbox.mkdir()
        self._link = _CollectorLink(self._task, self.settings.token)
        welcome = self._link.welcome
        self._started = welcome.started
        if self.settings.session:
            threading.Thread(target=_end_with_actor, args=(self._lifeline,), daemon=True).start()
        else:
            self.settings = replace(self.settings, retries=welcome.attempt - 1)
            self.placement = replace(self.placement, attempt=welcome.attempt)
            self._start_worker = partial(_Actor, self._task.pid, self._lifeline)
        return RecordWriter(self._link, self.placement.rank)

    def _conclude(self, end: Conclusion | None, writer: RecordWriter) -> None:
        for blob in end.blobs if end else ():
            writer.emit(blob if blob.way else self._link.send_file(blob.name))
        verdict = Concluded(end.status, end.reason, end.started) if end else Concluded()
        if end and (failure := end.failure):
            verdict = replace(verdict, fatal=failure.fatal, unexplained=failure.message == _NO_WARNING)
        self._link.write(verdict.encode())
        self._link.listening.join()
        if verdict.status is not Status.SUCCEEDED:
            os._exit(1)  # Ray learns of a failure only from the actor's death.
        shutil.rmtree(self.placement.workdir, ignore_errors=True)
        self._lifeline.sendall(b"return")
        self._lifeline.recv(1)  # Until Ray has ended the actor.


def main() -> None:
    if os.fork():  # Ray kills an actor's children along with it.
        os._exit(0)
    task = ActorAttempt.decode(sys.argv[1].encode())
    lifeline = socket.socket(fileno=task.lifeline)
    listener = None if task.listener is None else socket.socket(fileno=task.listener)
    for file in filter(None, (lifeline, listener)):
        file.set_inheritable(False)
    if not _ActorKeeper(task, lifeline).run_once(listener):
        with suppress(OSError):  # It has ended already.
            os.killpg(task.pid, signal.SIGKILL)
        shutil.rmtree(task.placement.workdir, ignore_errors=True)
    os._exit(0)
