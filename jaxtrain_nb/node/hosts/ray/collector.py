"""Where a Ray job's records and results gather: a server in the driver, for the ranks' watchers.

    watcher -> collector   hello, then records; result, followed by its bytes; verdict
    collector -> watcher   welcome (the attempt), stacks, cancel

Nothing received is run.
"""

import hmac
import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, cast

from ....protocol.events import PREFIX, Status
from ....protocol.settings import Settings
from ...leader import LOST
from ...loop import Message, encode
from ...writer import RecordWriter
from . import ray_job

# The notebook downloads the newest segment again on each poll, so segments are short.
SEGMENT_SIZE = 1 << 16
_HELLO_PATIENCE = 60
_LONGEST_HELLO = 4096


class Segments:
    """A file of lines, in numbered parts. Safe from any thread."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._number = folder, 0
        self._lock = threading.Lock()
        self._file = self._open()

    def _open(self) -> BinaryIO:
        return open(self._folder / ray_job.segment_name(self._number), "wb")

    def write(self, line: bytes) -> None:
        with self._lock:
            self._file.write(line)
            self._file.flush()
            if self._file.tell() >= SEGMENT_SIZE:
                self._number += 1
                with self._file as full:
                    self._file = self._open()
                    full.write(ray_job.CONTINUED)

    def flush(self) -> None:
        """Every line is flushed as it is written."""


@dataclass
class Attempt:
    """One of Ray's worker groups. `links` are its watchers that are still connected."""

    number: int
    links: dict[int, socket.socket] = field(default_factory=dict)
    verdicts: dict[int, Message] = field(default_factory=dict)
    failed: bool = False


class Collector:
    """`writer` is for the driver's own records."""

    def __init__(self, folder: Path, settings: Settings, host: str) -> None:
        self._folder, self._settings = folder, settings
        self._segments = Segments(folder)
        self._lock = threading.Lock()
        self._attempts: dict[str, Attempt] = {}
        self.started: float | None = None
        self.writer = RecordWriter(cast(BinaryIO, self._segments), 0, source="driver")
        self.latest = Attempt(0)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, 0), family=family, backlog=4096)
        self.address = (host, listener.getsockname()[1])
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def note(self, kind: str, /, **data: Any) -> None:
        """Write a record about the whole job."""
        self.writer.emit_about(None, kind, **data)

    def order(self, op: str) -> None:
        for link in list(self.latest.links.values()):
            with suppress(OSError):
                link.sendall(encode(op))

    def _accept(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError):
                threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()

    def _serve(self, link: socket.socket) -> None:
        with link, link.makefile("rb") as lines:
            try:
                link.settimeout(_HELLO_PATIENCE)
                hello = json.loads(lines.readline(_LONGEST_HELLO))
                if not hmac.compare_digest(hello["token"], self._settings.token):
                    return
            except (OSError, ValueError, TypeError, KeyError):
                return
            link.settimeout(None)
            rank, attempt = hello["rank"], self._attempt_of(hello["group"])
            verdict: Message = {"status": Status.FAILED}
            try:
                link.sendall(encode("welcome", attempt=attempt.number, started=self.started))
                attempt.links[rank] = link
                verdict = self._follow(rank, lines)
            except (ConnectionError, TimeoutError, EOFError):
                if attempt is self.latest:
                    self.writer.emit_about(rank, "failure", cause="lost", message=LOST)
            except OSError as error:
                verdict["fatal"] = True
                self.note(
                    "failure",
                    cause="result",
                    message=f"The driver's node cannot store the job's output: {error}",
                )
            finally:
                self.started = self.started or verdict.get("started")
                attempt.verdicts[rank] = verdict
                if verdict["status"] != Status.SUCCEEDED:
                    attempt.failed = True
                attempt.links.pop(rank, None)

    def _attempt_of(self, group: str) -> Attempt:
        with self._lock:
            if group not in self._attempts:
                self.latest = self._attempts[group] = Attempt(self.latest.number + 1)
                self.writer.attempt = self.latest.number
            return self._attempts[group]

    def _follow(self, rank: int, lines: BinaryIO) -> Message:
        """Store what a watcher sends, and return its verdict."""
        while (line := lines.readline()).endswith(b"\n"):
            if line.startswith(PREFIX):
                self._segments.write(line)
                continue
            message: Message = json.loads(line)
            if message["op"] == "verdict":
                return message
            with open(self._folder / ray_job.result_name(rank), "wb") as result:
                while left := message["size"] - result.tell():
                    if not result.write(lines.read(min(left, 1 << 20))):
                        raise EOFError
        raise EOFError
