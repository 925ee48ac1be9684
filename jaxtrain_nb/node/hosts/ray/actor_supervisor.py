"""The process beside each of Ray's actors: a supervisor that adopts its worker, for one attempt.

Ray places the actors and restarts them. This does what a process cannot do for itself: it
keeps the last words of one that is killed, and gets the stack of one that is stuck in native code.
It sends the rank's records and blobs to the driver's collector.
"""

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
from ....protocol.records import Failure, Stack, Status
from ....protocol.requests import Cancel, Request
from ....protocol.settings import Placement, Settings
from ....protocol.typed import Tagged
from ...allocation import fork, next_to_end
from ...loop import Loop
from ...rank.tracebacks import from_fault_dump
from ...supervisor import Supervisor
from ...worker_process import WorkerProcess
from ...writer import RecordWriter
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


class Assignment(Tagged):
    """From the actor of that `pid`. `lifeline` and `listener` are file descriptors."""

    placement: Placement
    collector: list[Any]
    group: str
    pid: int
    lifeline: int
    listener: int | None


class _Actor(WorkerProcess):
    """The actor, which gets its pipes over `lifeline`, and shows its death by closing that."""

    def __init__(self, pid: int, lifeline: socket.socket, loop: Loop, *arguments: Any) -> None:
        self.pid, self._lifeline, self._loop = pid, lifeline.dup(), loop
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


def _take_requests(requests: BinaryIO, inbox: Path) -> None:
    with suppress(OSError):
        for line in requests:
            Request.decode(line).leave_in(inbox)
    Cancel().leave_in(inbox)


def _supervise(task: Assignment, lifeline: socket.socket) -> bool:
    """Returns whether the attempt succeeded."""
    placement = task.placement
    settings = Settings.read(Path(placement.bundle))
    placement.inbox.mkdir()
    collector = socket.create_connection(tuple(task.collector))
    collector.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    collector.sendall(Joining(settings.token, placement.rank, group=task.group).encode())
    requests = collector.makefile("rb")
    welcome = Welcome.decode(requests.readline())
    listening = threading.Thread(target=_take_requests, args=(requests, placement.inbox), daemon=True)
    listening.start()
    writer = RecordWriter(collector.makefile("wb"), placement.rank)
    end = Supervisor(
        replace(settings, retries=welcome.attempt - 1),  # Any further attempt is for Ray to start.
        replace(placement, attempt=welcome.attempt),
        writer,
        None if task.listener is None else socket.socket(fileno=task.listener),
        start_worker=partial(_Actor, task.pid, lifeline),
    ).run(welcome.started)
    for blob in end.blobs if end else ():
        if not blob.way:
            path = placement.output(blob.name)
            blob = blobs.describe(blobs.read_file(path), blob.name)
            blobs.send(collector.sendall, blob, blobs.read_file(path))
        writer.emit(blob)
    verdict = Concluded(end.status, end.started) if end else Concluded()
    if end and end.failure:
        verdict = replace(verdict, fatal=end.failure.fatal, unexplained=end.failure.message == _NO_WARNING)
    collector.sendall(verdict.encode())
    listening.join()
    return verdict.status is Status.SUCCEEDED


def _see_off(task: Assignment) -> None:
    lifeline = socket.socket(fileno=task.lifeline)
    if not _supervise(task, lifeline):
        os._exit(1)
    shutil.rmtree(task.placement.workdir, ignore_errors=True)
    lifeline.sendall(b"return")
    lifeline.recv(1)  # Until Ray has ended the actor.


def main() -> None:
    """This process stays as the supervisor's parent, so that the actor ends even if that is killed."""
    if os.fork():  # Ray kills an actor's children along with it.
        os._exit(0)
    task = Assignment.decode(sys.argv[1].encode())
    supervisor = fork(partial(_see_off, task))
    for file in filter(None, (task.lifeline, task.listener)):
        os.close(file)
    if not next_to_end([supervisor])[1]:
        with suppress(OSError):
            os.killpg(task.pid, signal.SIGKILL)
        shutil.rmtree(task.placement.workdir, ignore_errors=True)
    os._exit(0)
