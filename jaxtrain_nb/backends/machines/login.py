"""Logs in to a host, and starts the relay there."""

import os
import random
import re
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from ...node.hosts.machine import boot
from ...protocol.errors import BackendError

if TYPE_CHECKING:
    from .host import Host

REFUSED = r"Permission denied \(|Too many authentication"
# For a login script and `--setup`.
_START_PATIENCE = 120.0
# Past ten unfinished logins, sshd drops some. All hosts may be behind one jump host.
_logins = threading.BoundedSemaphore(8)
_DROPPED = re.compile(r"kex_exchange_identification|Exceeded MaxStartups")
_MOST_TRIES = 8
# Newer sshd shuts out an address whose logins keep failing, so those that nobody asked for wait this long.
_REFUSAL_PAUSE = 180.0
_refusals: dict[str | None, tuple[float, str]] = {}


def recent_refusal(host: "Host") -> str | None:
    until, problem = _refusals.get(host.name, (0, ""))
    return problem if time.monotonic() < until else None


def log_in(host: "Host", runtime: bytes) -> "Login":
    """Tries again while the server drops the connection before the login. `runtime` is a zip file."""
    for tries in range(1, _MOST_TRIES + 1):
        with _logins:
            login, began = Login(host), time.monotonic()
            if login.start(runtime):
                _refusals.pop(host.name, None)
                return login
        said = login.finish()
        if time.monotonic() >= began + _START_PATIENCE:
            raise BackendError(host.explain_silence(_START_PATIENCE))
        problem = host.explain(login.process.returncode, said, was_up=False)
        if re.search(REFUSED, said):
            _refusals[host.name] = time.monotonic() + _REFUSAL_PAUSE, problem
        if not _DROPPED.search(said):
            break
        time.sleep(random.SystemRandom().uniform(0, tries / 4))
    raise BackendError(problem)


class Login:
    """The command that reaches a host, as a `Connection`."""

    def __init__(self, host: "Host") -> None:
        self._host = host
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # With no terminal and no helper, not even the ssh of a jump host can ask for a password.
            self.process = subprocess.Popen(
                host.command,
                env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            raise BackendError(f"{host} cannot be reached with {host.command[0]}: {error}") from None
        assert self.process.stdin and self.process.stdout
        self.questions: IO[bytes] = self.process.stdin
        self.answers: IO[bytes] = self.process.stdout

    def start(self, runtime: bytes) -> bool:
        """Returns whether the relay is up. Passes over whatever a login script prints."""
        timer = threading.Timer(_START_PATIENCE, self.process.kill)
        timer.daemon = True
        timer.start()
        try:
            self.questions.write(os.fsencode(self._host.script))
            self.questions.flush()
            greeting = next(line for line in self.answers if line.startswith(boot.GREETING.encode()))
            if b"lacks" in greeting:
                self.questions.write(b"%d\n%s" % (len(runtime), runtime))
                self.questions.flush()
        except (BrokenPipeError, StopIteration):
            return False
        finally:
            timer.cancel()
        return True

    def cut(self) -> None:
        self.process.kill()

    def close(self) -> BackendError:
        said, status = self.finish(), self.process.returncode
        return BackendError(self._host.explain(status, said, was_up=status != boot.BAD_WORKDIR))

    def finish(self) -> str:
        """End the command. Returns the last of its errors."""
        with suppress(subprocess.TimeoutExpired):  # It is killed below.
            self.process.wait(2)
        self.process.kill()
        for stream in (self.questions, self.answers):
            with suppress(OSError):  # What is unsent has nowhere to go.
                stream.close()
        self.process.wait()
        with self._errors as errors:
            errors.seek(max(errors.seek(0, os.SEEK_END) - 4000, 0))
            return errors.read().decode(errors="replace")
