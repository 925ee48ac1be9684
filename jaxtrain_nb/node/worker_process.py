"""The worker process, as its supervisor sees it: its output, its messages and its end."""

import fcntl
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ..protocol.records import Failure, Rich, Stack
from ..protocol.settings import Placement, Settings
from ..protocol.typed import Tagged
from . import control_groups, messages, process_tree, worker
from .loop import Channel, Loop
from .rank.tracebacks import from_fault_dump
from .warm.arrival import job_bundle
from .writer import OutputStream, RecordWriter

# After a read, a pipe rests this long, so that a flood of lines makes few records.
_REST = 0.02
_PIPE_SIZE = 1 << 20


class _Pipe:
    def __init__(self, loop: Loop, stream: OutputStream, on_data: Callable[[], None]) -> None:
        self._loop = loop
        self.stream = stream
        self._on_data = on_data
        read_end, self.write_end = os.pipe()
        os.set_blocking(read_end, False)
        with suppress(AttributeError, OSError):  # The default size works too.
            fcntl.fcntl(read_end, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        self._file = open(read_end, "rb", buffering=0)  # noqa: SIM115
        self.muted = False
        self._watch()

    def _watch(self) -> None:
        if not self._file.closed:
            self._loop.watch(self._file, self._on_readable)

    def _on_readable(self) -> None:
        self._loop.forget(self._file)
        if self.drain():
            self._loop.later(_REST, self._watch)

    def drain(self) -> bool:
        """Record what is in the pipe. Returns whether more can come."""
        data = self._file.read(_PIPE_SIZE)
        if data and not self.muted:
            self.stream.write(data)
            self._on_data()
        return data != b""

    def close(self) -> None:
        self.drain()
        self.stream.close()
        self._loop.forget(self._file)
        self._file.close()


class WorkerProcess:
    """Starts a worker in a process group of its own. `let_go` runs in the forked child first."""

    def __init__(
        self,
        loop: Loop,
        settings: Settings,
        placement: Placement,
        writer: RecordWriter,
        on_message: Callable[[Tagged], None],
        let_go: Callable[[], None],
    ) -> None:
        self._placement, self._on_message = placement, on_message
        self._bundle = job_bundle(placement) if settings.is_warm else Path(placement.bundle)
        self._dump = Path(placement.workdir, "fault-dump")
        self._dump.write_bytes(b"")
        self._oom_kills = control_groups.oom_kills()
        self.printed = self.dead = False
        self._pipes = [
            _Pipe(loop, OutputStream(writer, name), self._on_output) for name in ("stdout", "stderr")
        ]
        ours, theirs = socket.socketpair()
        self.channel = Channel(loop, ours, lambda _, message: self._hear(message), lambda _: None)
        self.pid = self._start(settings, theirs, let_go)
        theirs.close()
        for pipe in self._pipes:
            os.close(pipe.write_end)

    def _hear(self, message: Tagged) -> None:
        if isinstance(message, Rich):  # The worker waits, so that this keeps its place among the lines.
            self.drain()
            self._on_message(message)
            self.send(messages.Recorded())
        else:
            self._on_message(message)

    def _on_output(self) -> None:
        self.printed = True

    def _start(self, settings: Settings, link: socket.socket, let_go: Callable[[], None]) -> int:
        pid = os.fork()
        if pid == 0:
            self._become_worker(settings, link, let_go)
        return pid

    def _become_worker(self, settings: Settings, link: socket.socket, let_go: Callable[[], None]) -> NoReturn:
        try:
            os.setpgid(0, 0)
            let_go()
            sources = [os.open(os.devnull, os.O_RDONLY), *(pipe.write_end for pipe in self._pipes)]
            for target, source in enumerate(sources):
                os.dup2(source, target)
                os.close(source)
            os.environ.update(self._placement.env)
            if self._placement.forkable and not settings.pip:
                worker.work(settings, self._placement, link)
            worker.start_cold(sys.executable, self._placement, link)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(70)

    def drain(self) -> None:
        for pipe in self._pipes:
            pipe.drain()

    def send(self, order: Tagged) -> None:
        self.channel.send(order)

    def end_lines(self) -> None:
        """Record all that has been printed, so that none of it counts towards what comes next."""
        self.drain()
        for pipe in self._pipes:
            pipe.stream.close()

    def mute(self) -> None:
        """Keep what has been printed, and drop the complaints that follow when peers are killed."""
        self.drain()
        for pipe in self._pipes:
            pipe.muted = True

    def death(self) -> Failure | None:
        """If the worker has died, how."""
        code = self._exit_code()
        if code is None:
            return None
        self.dead = True
        self.channel.drain()
        self.drain()
        cause, message = process_tree.explain_exit(code, control_groups.oom_kills() > self._oom_kills)
        by_peer = "JAX distributed service detected fatal" in self._pipes[1].stream.recent
        stack = self.dumped_stack() if code < 0 else None
        return Failure(cause, message, stack.text if stack else "", consequence=by_peer)

    def _exit_code(self) -> int | None:
        code = None
        with suppress(ChildProcessError):  # No child is left.
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == self.pid:
                    code = os.waitstatus_to_exitcode(reaped[1])
        return code

    def force_dump(self) -> None:
        """Get a stack from a worker whose Python threads cannot run. Read it with `dumped_stack`."""
        with suppress(ProcessLookupError):  # It has just died, which is reported.
            os.kill(self.pid, worker.DUMP_SIGNAL)

    def dumped_stack(self) -> Stack | None:
        text = self._dump.read_text(errors="replace")
        self._dump.write_bytes(b"")
        return from_fault_dump(text, self._bundle)

    def kill(self) -> None:
        self.channel.drain()
        self.channel.close()
        process_tree.kill_all(self.pid)
        for pipe in self._pipes:
            pipe.close()


def restore_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
