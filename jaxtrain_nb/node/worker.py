"""The worker process under a supervisor: prepares, runs one attempt, then waits to be killed.

It never exits by itself. Rank 0 hosts JAX's coordinator, which slower ranks still need, and a rank
that left after an error would bury that error under its peers' complaints.
"""

import faulthandler
import gc
import importlib
import io
import json
import os
import queue
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from ..protocol.records import Blob, Rich
from ..protocol.requests import Profile, RunJob, Stacks, Supply
from ..protocol.settings import Placement, Settings
from ..protocol.typed import Tagged, from_json, to_json
from . import installer, loaded_files, messages, packages
from .rank.execution import Execution
from .rank.preload import preload
from .rank.speed import profiling
from .rank.tracebacks import RUNTIME, describe_failure
from .warm import arrival

DUMP_SIGNAL = signal.SIGUSR2
_RECORDING_PATIENCE = 5.0


class Worker:
    """A worker's main thread, which prepares and runs the attempt, and the thread that takes its orders."""

    # Whether the user's code runs on a thread of another program's process.
    _off_main_thread = False

    def __init__(self, settings: Settings, placement: Placement, link: socket.socket) -> None:
        self._settings = settings
        self._placement = placement
        self._link = link
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._recorded = threading.Event()
        self._start: queue.SimpleQueue[messages.Start] = queue.SimpleQueue()
        self._jobs: queue.SimpleQueue[RunJob] = queue.SimpleQueue()
        self._execution: Execution | None = None

    def emit(self, message: Tagged) -> None:
        if os.getpid() != self._pid:  # The user's code has forked this process.
            return
        if isinstance(message, Rich):
            self._recorded.clear()
        with self._lock, suppress(OSError):
            self._link.sendall(message.encode())
        if isinstance(message, Rich):
            self._recorded.wait(_RECORDING_PATIENCE)

    def keep(self, name: str) -> None:
        self.emit(Blob(name, self._placement.output(name).stat().st_size))

    def run(self) -> None:
        threading.Thread(target=self._obey, name="jaxtrain-orders", daemon=True).start()
        try:
            self._prepare()
            if self._settings.is_warm:
                self._await_job()
        except Exception as error:
            self.emit(replace(describe_failure(error), fatal=True))
            return
        self.emit(messages.Prepared())
        start = self._start.get()
        assert self._execution
        self._hear_sigterm()
        outcome = self._execution.run(start.port, own_process=not self._off_main_thread)
        if outcome == "done":
            # When the job ends, the last ranks to be killed would complain about the first.
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        if outcome != "failed":
            self.emit(messages.Finished(preempted=outcome == "preempted"))

    def _new_execution(self, attempt: int) -> Execution:
        from .session.worker.cells import Cells

        kind = Cells if self._settings.session else Execution
        return kind(self._settings, self._placement, attempt, self.emit, self.keep)

    def _prepare(self) -> None:
        os.chdir(self._placement.cwd)
        if self._settings.pip:
            python = installer.environment_with(self._settings.pip, Path(self._placement.cache), self.emit)
            if python != sys.executable:
                start_cold(python, self._placement, self._link)
        self._link.set_inheritable(False)
        for number, name in ((1, "stdout"), (2, "stderr")):
            raw = io.FileIO(number, "w", closefd=False)
            stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
            vars(sys).update({name: stream, f"__{name}__": stream})
        dump = os.open(Path(self._placement.workdir, "fault-dump"), os.O_WRONLY | os.O_APPEND)
        faulthandler.enable(dump, all_threads=self._off_main_thread)
        faulthandler.register(DUMP_SIGNAL, dump, all_threads=self._off_main_thread)
        sys.path.extend(folder for folder in self._placement.path if folder not in sys.path)
        importlib.invalidate_caches()
        self._provide_packages()
        preload(self._settings.imports)
        # Forked ranks would otherwise all draw the same "random" numbers.
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        gc.freeze()

    def _provide_packages(self) -> None:
        placement = self._placement
        if not (
            imported := packages.provide(Path(placement.bundle), placement, self._settings.key, self.emit)
        ):
            return
        if placement.forkable and not self._off_main_thread:  # A fresh worker has imported none of them.
            start_cold(sys.executable, replace(placement, forkable=False), self._link)
        raise packages.in_use(imported)

    def _await_job(self) -> None:
        """On warm nodes, become the worker of the next job that comes."""
        with suppress(OSError, ValueError):  # There was no job before. Else the next is most likely alike.
            preload(Settings.read(arrival.job_bundle(self._placement)).imports)
        if loaded_files.have_changed():
            start_cold(sys.executable, self._placement, self._link)
        loaded_files.remember()
        self.emit(messages.Idle())
        self._placement = arrival.receive(self._jobs.get(), self._placement)
        bundle = Path(self._placement.bundle)
        if loaded_files.have_changed() or loaded_files.are_shadowed_by(bundle):
            start_cold(sys.executable, self._placement, self._link)
        self._settings = Settings.read(bundle)
        self._placement = replace(self._placement, forkable=True)  # It has imported libraries by now.
        self._prepare()

    def _hear_sigterm(self) -> None:
        """Pass SIGTERM on to the supervisor, even while the main thread is blocked in native code."""
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGTERM, _ignore)
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def listen() -> None:
            while True:
                if signal.SIGTERM in os.read(reader, 64):
                    self.emit(messages.Signalled())

        def in_forked_child() -> None:
            if threading.current_thread() is threading.main_thread():
                signal.set_wakeup_fd(-1)
                if signal.getsignal(signal.SIGTERM) is _ignore:
                    signal.signal(signal.SIGTERM, signal.SIG_DFL)

        os.register_at_fork(after_in_child=in_forked_child)
        threading.Thread(target=listen, name="jaxtrain-signals", daemon=True).start()

    def _obey(self) -> None:
        with suppress(OSError):  # A broken link means the same as a closed one.
            for line in self._link.makefile("rb"):
                execution = self._execution
                match order := Tagged.decode(line):
                    case Supply():
                        packages.answers.put(order)
                    case messages.Recorded():
                        self._recorded.set()
                    case RunJob():
                        self._jobs.put(order)
                    case messages.Start():
                        self._execution = self._new_execution(order.attempt)
                        self._start.put(order)
                    case messages.Preempt() if not (execution and execution.preempt()):
                        self.emit(messages.Finished(preempted=True, cannot_save=True))
                    case Stacks() if execution:
                        self.emit(replace(execution.stack(), request=order.id))
                    case Profile():
                        profiling.start(
                            order, self._placement, self.emit, execution.thread if execution else None
                        )
                    case messages.Flush() if execution:
                        execution.halt(order.final)
                        self.emit(messages.Flushed())
                    case messages.Preempt() | Stacks() | messages.Flush():
                        pass
                    case _ if execution:
                        execution.obey(order)
        # The supervisor is gone. The group is named, so that only one that this process leads is hit.
        with suppress(ProcessLookupError):
            os.killpg(os.getpid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)


def _ignore(*_: object) -> None:
    """A handler, not SIG_IGN, which programs that the user's code starts would inherit."""


def start_cold(python: str, placement: Placement, link: socket.socket) -> NoReturn:
    """Replace this process by a worker that has imported nothing yet."""
    link.set_inheritable(True)
    installer.become(python, ["-u", RUNTIME, "worker", str(link.fileno()), to_json(placement).decode()])


def work(settings: Settings, placement: Placement, link: socket.socket) -> NoReturn:
    Worker(settings, placement, link).run()
    while True:
        signal.pause()


def main() -> None:
    placement = from_json(Placement, json.loads(sys.argv[2]))
    work(Settings.read(Path(placement.bundle)), placement, socket.socket(fileno=int(sys.argv[1])))
