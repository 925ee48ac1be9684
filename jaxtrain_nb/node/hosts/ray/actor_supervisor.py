"""The process beside each of Ray's actors: a supervisor that adopts its worker, for one attempt.

Ray places the actors and restarts them. The watcher does what a process cannot do for itself: it
keeps the last words of one that is killed, and gets the stack of one that is stuck in native code.
It sends the rank's records and result to the driver's collector.
"""

import json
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

from ....protocol.events import Status
from ....protocol.settings import Placement, Settings
from ... import process_tree
from ...loop import Loop, Message, encode
from ...rank.tracebacks import from_fault_dump
from ...supervisor import Supervisor
from ...worker_process import WorkerProcess
from ...writer import RecordWriter

_FAULTS = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Illegal instruction": signal.SIGILL,
    "Floating": signal.SIGFPE,
}
# Only a parent learns an exit status, and that is Ray.
_NO_WARNING = "died without warning: SIGKILL from someone, or from Ray for want of memory, or os._exit"


class _Actor(WorkerProcess):
    """The actor, which gets its pipes over `lifeline`, and shows its death by closing that."""

    def __init__(self, pid: int, lifeline: socket.socket, loop: Loop, *arguments: Any) -> None:
        self.pid, self._lifeline, self._loop = pid, lifeline.dup(), loop
        self._died = False
        super().__init__(loop, *arguments)
        loop.watch(self._lifeline, self._on_death)
        # A worker whose link closes kills itself, so this end stays open for as long as we live.
        os.dup(self.link._socket.fileno())

    def _start(self, settings: Settings, link: socket.socket, let_go: Callable[[], None]) -> int:
        files = [link.fileno(), *(pipe.write_end for pipe in self._pipes)]
        socket.send_fds(self._lifeline, [b"files"], files)
        return self.pid

    def _on_death(self) -> None:
        self._loop.forget(self._lifeline)
        self._died = True
        signal.raise_signal(signal.SIGCHLD)

    def death(self) -> Message | None:
        if not self._died:
            return None
        self.link.drain()
        self.drain()
        dump = self._dump.read_text(errors="replace")
        fault = next((n for words, n in _FAULTS.items() if f"Fatal Python error: {words}" in dump), None)
        out_of_memory = process_tree.oom_kills() > self._oom_kills
        cause, message = process_tree.explain_exit(-(fault or signal.SIGKILL), out_of_memory)
        stack = self.dumped_stack()
        return {
            "cause": cause,
            "message": message if fault or out_of_memory else _NO_WARNING,
            "traceback": stack["text"] if stack else "",
            "consequence": "JAX distributed service detected fatal" in self._pipes[1].stream.recent,
        }

    def dumped_stack(self) -> Message | None:
        """The dump has every thread, since the user's code is not on the one that takes signals."""
        threads = self._dump.read_text(errors="replace").split("\n\n")
        self._dump.write_bytes(b"")
        users = [each for each in threads if re.search(r'rank/execution\.py", line \d+ in run\b', each)]
        return from_fault_dump(users[-1], Path(self._placement.bundle)) if users else None

    def kill(self) -> None:
        """Only stop listening: an actor that has succeeded must return to Ray."""
        self.link.drain()
        for pipe in self._pipes:
            pipe.close()


class _Watcher(Supervisor):
    def watch(self, actor: int, lifeline: socket.socket, started: float | None) -> Message:
        """Run to the attempt's verdict. `started` is when the job's --timeout began to count."""
        self.child_type = partial(_Actor, actor, lifeline)
        self._started = started
        messages: list[str] = []
        self._writer.observers.append(
            lambda e: messages.append(e.data["message"]) if e.kind == "failure" else None
        )
        verdict = self.run() or {"status": Status.FAILED}
        fatal = bool(self._failure and self._failure["fatal"])
        return {**verdict, "started": self._started, "fatal": fatal, "unexplained": _NO_WARNING in messages}


def _take_orders(orders: BinaryIO, placement: Placement) -> None:
    with suppress(OSError):
        for line in orders:
            (placement.requests / json.loads(line)["op"]).touch()
    with suppress(OSError):
        (placement.requests / "cancel").touch()


def _watch(task: dict[str, Any], placement: Placement, lifeline: socket.socket) -> bool:
    """Returns whether the attempt succeeded."""
    settings = Settings.read(Path(placement.bundle))
    placement.requests.mkdir()
    collector = socket.create_connection(tuple(task["collector"]))
    collector.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    collector.sendall(encode("hello", token=settings.token, rank=placement.rank, group=task["group"]))
    orders = collector.makefile("rb")
    welcome = json.loads(orders.readline())
    threading.Thread(target=_take_orders, args=(orders, placement), daemon=True).start()
    attempt = welcome["attempt"]
    verdict = _Watcher(
        replace(settings, retries=attempt - 1),  # Any further attempt is for Ray to start.
        replace(placement, attempt=attempt),
        RecordWriter(collector.makefile("wb"), placement.rank),
        socket.socket(fileno=task["listener"]) if placement.rank == 0 else None,
    ).watch(task["pid"], lifeline, welcome["started"])
    succeeded: bool = verdict["status"] == Status.SUCCEEDED
    if succeeded and placement.result.exists():
        with open(placement.result, "rb") as result:
            collector.sendall(encode("result", size=placement.result.stat().st_size))
            collector.sendfile(result)
    collector.sendall(encode("verdict", **verdict))
    collector.shutdown(socket.SHUT_WR)
    return succeeded


def main() -> None:
    if os.fork():  # Ray kills an actor's children along with it.
        os._exit(0)
    task = json.loads(sys.argv[1])
    placement, lifeline = Placement(**task["placement"]), socket.socket(fileno=task["lifeline"])
    succeeded = False
    try:
        succeeded = _watch(task, placement, lifeline)
    finally:
        shutil.rmtree(placement.workdir, ignore_errors=True)
        if succeeded:
            lifeline.sendall(b"return")
            lifeline.recv(1)  # Until Ray has ended the actor.
        else:
            with suppress(OSError):
                os.killpg(task["pid"], signal.SIGKILL)
    os._exit(0)
