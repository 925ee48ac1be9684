"""One machine, and the command that starts a relay on it."""

import hashlib
import io
import os
import re
import shlex
import zipfile
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from ...node.hosts.machine import boot
from ...options.definitions import Options
from ...protocol.errors import BackendError
from ...protocol.masking import without_credentials
from ..relay import link
from ..runtime import runtime_files
from . import login

_SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=8",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)
_SSH_FAILED, _NO_PYTHON, _BAD_SETUP = 255, 97, 96
_CHOOSE_PYTHON = "Give --python the path of a Python 3.11 or later there, or prepare one with --setup."
_ADVICE = {
    "HOST IDENTIFICATION HAS CHANGED": "Its key is not the one that you know. Ask its administrator why.",
    "Host key verification failed": "Run `{ssh}` once in a terminal, and check the host's key.",
    login.REFUSED: (
        "`{ssh}` must work with no prompt: add your key to ssh-agent, or keep a ControlMaster open."
    ),
    "": "Check that it is up, and that `{ssh}` works.",
}


@dataclass(frozen=True)
class Host:
    """A machine that we can run commands on, as a `Node`.

    `name` is as `ssh` takes it, or None for this machine. Equal hosts share one connection.
    """

    # Behind a ControlMaster, ssh's own keep-alive is the master's, which may have none.
    most_missed_beats: ClassVar[int] = 12
    most_idle_beats: ClassVar[int | None] = None

    name: str | None
    python: str
    workdir: str = ""
    setup: str | None = None
    ssh_config: str | None = None

    @classmethod
    def by_ssh(cls, name: str, options: Options) -> "Host":
        config = options.ssh_config and os.path.abspath(os.path.expanduser(options.ssh_config))
        return cls(name, options.python or "python3", options.workdir or "", options.setup, config)

    def __str__(self) -> str:
        return self.name or "this machine"

    def connect(self) -> login.Login:
        return login.log_in(self, _runtime_archive())

    @property
    def location(self) -> dict[str, str]:
        return {key: value for key, value in vars(self).items() if value and key != "name"}

    @property
    def root(self) -> str:
        """The private folder, for people to read."""
        return f"{self.workdir.rstrip('/')}/jaxtrain-$USER" if self.workdir else "~/.jaxtrain"

    @property
    def command(self) -> list[str]:
        """All that could need quoting goes to its standard input, so any login shell will do."""
        if not self.name:
            return ["bash", "--norc", "-s"]
        options = [word for option in _SSH_OPTIONS for word in ("-o", option)]
        return [*self._ssh, "-T", *options, "--", self.name, "exec bash -l -s"]

    @property
    def script(self) -> str:
        """In braces, so that bash has read it all before anything runs."""
        arguments = shlex.join(["-c", Path(boot.__file__).read_text("utf-8"), self.workdir, _runtime_name()])
        prepare = prelude(self.python, self.setup, f"exit {_BAD_SETUP}", f"exit {_NO_PYTHON}")
        return f"{{\n{prepare}exec {path_word(self.python)} {arguments}\n}}\n"

    @property
    def _ssh(self) -> list[str]:
        return ["ssh", *(["-F", self.ssh_config] if self.ssh_config else [])]

    def explain_silence(self, seconds: float) -> str:
        problem = f"{self} did not answer in {seconds:.0f} s. A login script or --setup hangs"
        if not self.name:
            return f"{problem}."
        leave = shlex.join([*self._ssh, "-O", "exit", self.name])
        return f"{problem}, or its ControlMaster has lost the connection: `{leave}` ends that one."

    def explain(self, status: int, said: str, was_up: bool) -> str:
        """Why the command has ended."""
        lines = without_credentials(said).strip().splitlines()
        last, words = lines[-1] if lines else "", "\n".join(lines[-12:])
        if was_up:
            return f"The connection to {self} was lost. {last}".strip()
        if status == _SSH_FAILED and self.name:
            advice = next(advice for sign, advice in _ADVICE.items() if re.search(sign, said))
            ssh = shlex.join([*self._ssh, self.name])
            return f"{self} cannot be reached: {last.rstrip('.')}. {advice.format(ssh=ssh)}"
        return {
            _NO_PYTHON: f"{self} has no {self.python}. {_CHOOSE_PYTHON}",
            boot.TOO_OLD: f"{self.python} on {self} is too old. {last} {_CHOOSE_PYTHON}",
            boot.BAD_WORKDIR: f"Jobs cannot be kept in {self.root} on {self}: {last}. Choose a --workdir.",
            _BAD_SETUP: f"--setup failed on {self}:\n{words}",
        }.get(status, f"{self.python} did not start on {self} (status {status}). {_CHOOSE_PYTHON}\n{words}")


def greet(hosts: list[Host]) -> list[dict[str, str]]:
    """Connect to all at once, and name every one that fails. An old connection may have died unnoticed."""
    old = {host for host in hosts if link.connection_to(host)}
    answers = [link.ask(host, "hello") for host in hosts]
    answers = [
        link.ask(host, "hello") if host in old and answer.exception() else answer
        for host, answer in zip(hosts, answers, strict=True)
    ]
    if problems := dict.fromkeys(str(each.exception()) for each in answers if each.exception()):
        raise BackendError("\n".join(problems))
    return [each.result().value for each in answers]


def ask_routinely(host: Host, op: str, *arguments: Any) -> Future[link.Reply]:
    """As `ask`, for a question that is repeated by itself. It retries no login that was just refused."""
    if not (problem := login.recent_refusal(host)):
        return link.ask(host, op, *arguments)
    refused = Future[link.Reply]()
    refused.set_exception(BackendError(problem))
    return refused


def prelude(python: str, setup: str | None, if_it_fails: str, if_none: str) -> str:
    """Shell lines that run `--setup`, and then look for the Python."""
    first = f"eval {shlex.quote(setup)} </dev/null >&2 || {if_it_fails}\n" if setup else ""
    return f"{first}command -v -- {path_word(python)} >/dev/null || {if_none}\n"


def path_word(path: str) -> str:
    """Quoted for a shell, but for a leading `~/`."""
    return "~/" + shlex.quote(path[2:]) if path.startswith("~/") else shlex.quote(path)


@cache
def _runtime_name() -> str:
    files = runtime_files("machine")
    digest = hashlib.sha256(b"\0".join(name.encode() + text for name, text in files.items()))
    return f"{digest.hexdigest()[:16]}-{len(files)}"


@cache
def _runtime_archive() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in runtime_files("machine").items():
            archive.writestr(name, content)
    return buffer.getvalue()
