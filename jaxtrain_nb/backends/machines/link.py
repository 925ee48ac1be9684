"""The one connection to a host's relay. It is made when first needed, and made again after it is lost."""

import atexit
import itertools
import os
import queue
import subprocess
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from ...node.hosts.machine import boot, frames
from ...protocol.errors import BackendError
from .host import Host, runtime_archive

# For a login script and `--setup`.
_START_PATIENCE = 120.0

_links: dict[Host, "_Link"] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class Answer:
    value: Any
    data: bytes
    arrived: float


def ask(host: Host, op: str, *arguments: Any, data: bytes = b"") -> Future[Answer]:
    """Call that method of the host's `Relay`. Never waits. The future may raise BackendError."""
    with _lock:
        if host not in _links:
            _links[host] = _Link(host)
        return _links[host].ask(op, arguments, data)


def call(host: Host, op: str, *arguments: Any, data: bytes = b"") -> Any:
    return ask(host, op, *arguments, data=data).result().value


def greet(hosts: list[Host]) -> list[dict[str, str]]:
    """Connect to all at once, and name every one that fails. An old connection may have died unnoticed."""
    old = set(_links)
    answers = [ask(host, "hello") for host in hosts]
    answers = [
        ask(host, "hello") if host in old and answer.exception() else answer
        for host, answer in zip(hosts, answers, strict=True)
    ]
    if problems := dict.fromkeys(str(each.exception()) for each in answers if each.exception()):
        raise BackendError("\n".join(problems))
    return [each.result().value for each in answers]


class _Link:
    """Threads of its own write and read, so that an interrupt never cuts a frame in two."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._ids = itertools.count()
        self._asked: dict[int, Future[Answer]] = {}
        self._outbox: queue.SimpleQueue[tuple[dict[str, Any], bytes] | None] = queue.SimpleQueue()
        self.process: subprocess.Popen[bytes] | None = None
        threading.Thread(target=self._run, name="jaxtrain-link", daemon=True).start()

    def ask(self, op: str, arguments: tuple[Any, ...], data: bytes) -> Future[Answer]:
        number = next(self._ids)
        self._asked[number] = future = Future[Answer]()
        self._outbox.put(({"id": number, "op": op, "arguments": arguments}, data))
        return future

    def _run(self) -> None:
        try:
            with tempfile.TemporaryFile() as errors:
                problem = self._converse(errors)
        except Exception as error:
            problem = f"{self._host} cannot be reached with {self._host.command[0]}: {error}"
        with _lock:
            del _links[self._host]
        for future in self._asked.values():
            future.set_exception(BackendError(problem))

    def _converse(self, errors: IO[bytes]) -> str:
        # With no terminal and no helper, not even the ssh of a jump host can ask for a password.
        self.process = process = subprocess.Popen(
            self._host.command,
            env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        began, up = time.monotonic(), False
        try:
            up = self._start(process, process.stdin, process.stdout)
            if up:
                threading.Thread(target=self._write, args=[process.stdin], daemon=True).start()
            while up and (frame := frames.read(process.stdout)):
                self._deliver(*frame)
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
        finally:
            process.kill()
            self._outbox.put(None)
            for stream in (process.stdin, process.stdout):
                with suppress(OSError):
                    stream.close()
            process.wait()
        if not up and time.monotonic() >= began + _START_PATIENCE:
            return f"{self._host} did not answer in {_START_PATIENCE:.0f} s. A login script or --setup hangs."
        errors.seek(max(errors.seek(0, os.SEEK_END) - 4000, 0))
        was_up = up and process.returncode != boot.BAD_WORKDIR
        return self._host.explain(process.returncode, errors.read().decode(errors="replace"), was_up)

    def _start(self, process: subprocess.Popen[bytes], questions: IO[bytes], answers: IO[bytes]) -> bool:
        """Passes over whatever a login script prints."""
        timer = threading.Timer(_START_PATIENCE, process.kill)
        timer.daemon = True
        timer.start()
        try:
            questions.write(os.fsencode(self._host.script))
            questions.flush()
            greeting = next(line for line in answers if line.startswith(boot.GREETING.encode()))
            if b"lacks" in greeting:
                questions.write(b"%d\n%s" % (len(runtime_archive()), runtime_archive()))
                questions.flush()
        except (BrokenPipeError, StopIteration):
            return False
        finally:
            timer.cancel()
        return True

    def _write(self, questions: IO[bytes]) -> None:
        with suppress(OSError, ValueError):  # The reader learns of the end too.
            while frame := self._outbox.get():
                frames.write(questions, *frame)

    def _deliver(self, header: dict[str, Any], data: bytes) -> None:
        with _lock:
            future = self._asked.pop(header["id"])
        if "error" in header:
            future.set_exception(BackendError(f"{self._host}: {header['error']}"))
        else:
            future.set_result(Answer(header["value"], data, time.monotonic()))


@atexit.register
def _hang_up() -> None:
    for link in list(_links.values()):
        if link.process:
            link.process.terminate()
