"""The one connection to a host's relay. It is made when first needed, and made again after it is lost."""

import atexit
import itertools
import os
import queue
import random
import re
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
from .host import LOGIN_REFUSED, Host, runtime_archive

# For a login script and `--setup`.
_START_PATIENCE = 120.0
# Behind a ControlMaster, ssh's own keep-alive is the master's, which may have none.
_MOST_MISSED_BEATS = 12
# Past ten unfinished logins, sshd drops some. All hosts may be behind one jump host.
_logins = threading.BoundedSemaphore(8)
_DROPPED = re.compile(r"kex_exchange_identification|Exceeded MaxStartups")
_MOST_TRIES = 8
# Newer sshd shuts out an address whose logins keep failing, so those that nobody asked for wait this long.
_REFUSAL_PAUSE = 180.0
_refusals: dict[str | None, tuple[float, str]] = {}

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


def ask_routinely(host: Host, op: str, *arguments: Any) -> Future[Answer]:
    """As `ask`, for a question that is repeated by itself. It retries no login that was just refused."""
    until, problem = _refusals.get(host.name, (0, ""))
    if time.monotonic() > until:
        return ask(host, op, *arguments)
    refused = Future[Answer]()
    refused.set_exception(BackendError(problem))
    return refused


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
        self._missed_beats = 0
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
            for tries in range(1, _MOST_TRIES + 1):
                with tempfile.TemporaryFile() as errors:
                    problem, was_dropped = self._converse(errors)
                if not was_dropped or tries == _MOST_TRIES:
                    break
                time.sleep(random.SystemRandom().uniform(0, tries / 4))
        except Exception as error:
            problem = f"{self._host} cannot be reached with {self._host.command[0]}: {error}"
        with _lock:
            del _links[self._host]
        for future in self._asked.values():
            future.set_exception(BackendError(problem))

    def _converse(self, errors: IO[bytes]) -> tuple[str, bool]:
        """Returns why the connection has ended, and whether the server dropped it before the login."""
        with _logins:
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
            began = time.monotonic()
            up = self._start(process, process.stdin, process.stdout)
        try:
            if up:
                _refusals.pop(self._host.name, None)
                threading.Thread(target=self._write, args=[process.stdin], daemon=True).start()
                threading.Thread(target=self._end_if_silent, args=[process], daemon=True).start()
            while up and (frame := frames.read(process.stdout)):
                self._deliver(*frame)
            with suppress(subprocess.TimeoutExpired):  # It is killed below.
                process.wait(2)
        finally:
            process.kill()
            if up:
                self._outbox.put(None)
            for stream in (process.stdin, process.stdout):
                with suppress(OSError):  # What is unsent has nowhere to go.
                    stream.close()
            process.wait()
        if not up and time.monotonic() >= began + _START_PATIENCE:
            return self._host.explain_silence(_START_PATIENCE), False
        errors.seek(max(errors.seek(0, os.SEEK_END) - 4000, 0))
        said = errors.read().decode(errors="replace")
        problem = self._host.explain(process.returncode, said, up and process.returncode != boot.BAD_WORKDIR)
        if not up and re.search(LOGIN_REFUSED, said):
            _refusals[self._host.name] = time.monotonic() + _REFUSAL_PAUSE, problem
        return problem, not up and bool(_DROPPED.search(said))

    def _end_if_silent(self, process: subprocess.Popen[bytes]) -> None:
        """It counts its own wakings, so that a kernel that was busy, or asleep, does not blame the host."""
        while process.poll() is None:
            time.sleep(frames.HEARTBEAT_SECONDS)
            self._missed_beats += 1
            if self._missed_beats > _MOST_MISSED_BEATS:
                process.kill()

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
        self._missed_beats = 0
        if header["id"] is None:  # A heartbeat.
            return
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
