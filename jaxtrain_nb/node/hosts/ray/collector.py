"""Where a Ray job's records and blobs gather: a server in the driver, for the ranks' supervisors.

A supervisor sends `Joining`, gets `Welcome`, sends records and blobs, and ends with `Concluded`.
Meanwhile it gets the notebook's requests, and pieces of blobs go both ways. Nothing received is run.
"""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from ....protocol.blobs import BlobFolder, Damaged, chunks
from ....protocol.events import PREFIX
from ....protocol.files import write_whole
from ....protocol.records import Blob, Failure, Record, Status
from ....protocol.requests import Cancel
from ....protocol.settings import Settings
from ....protocol.typed import Tagged
from ...leader import LOST
from ...leader_server import is_member, listen
from ...messages import Hello, Message
from ...writer import RecordWriter
from . import pieces, ray_job

# The notebook downloads the newest segment again on each poll, so segments are short.
SEGMENT_SIZE = 1 << 16
_HELLO_PATIENCE = 60
_LONGEST_HELLO = 4096


class Joining(Hello):
    """A supervisor's greeting to the collector.

    `group` tells one of Ray's worker groups from the next.
    """

    group: str = ""


class Welcome(Message):
    started: float | None


class Concluded(Message):
    """A supervisor's last message about an attempt.

    `unexplained` if the worker died with no sign of why.
    """

    status: Status = Status.FAILED
    reason: str | None = None
    started: float | None = None
    fatal: bool = False
    unexplained: bool = False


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
    """One of Ray's worker groups. `links` are its supervisors that are still connected."""

    number: int
    links: dict[int, socket.socket] = field(default_factory=dict)
    verdicts: dict[int, Concluded] = field(default_factory=dict)
    failed: bool = False


class Collector:
    """Receives the records and blobs of all ranks, and stores them among the driver's logs.

    `writer` is for the driver's own records.
    """

    def __init__(self, folder: Path, settings: Settings, host: str) -> None:
        self._blobs, self._settings = BlobFolder(folder), settings
        self._segments = Segments(folder)
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._attempts: dict[str, Attempt] = {}
        self.started: float | None = None
        self.writer = RecordWriter(self._segments, 0, source="driver")
        self.latest = Attempt(0)
        listener = listen(0, host)
        self.address = (host, listener.getsockname()[1])
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def note(self, record: Record) -> None:
        """Write a record about the whole job."""
        self.writer.emit_about(None, record)

    def cancel(self) -> None:
        """Each rank can do so without the leader."""
        for rank in list(self.latest.links):
            self._tell(rank, Cancel().encode())

    def pass_on(self, content: bytes) -> None:
        """What the notebook has sent. All but its calls for pieces goes to rank 0 as it is."""
        message = None
        with suppress(ValueError):  # Then it is not meant for the driver.
            message = Tagged.decode(content[: content.find(b"\n")])
        match message:
            case pieces.RayPieceTaken():
                self._piece(message.id).unlink(missing_ok=True)
            case pieces.RayPieceWanted():
                if not self._tell(message.rank, content):
                    refusal = pieces.RayPiece(message.id, problem=pieces.NOT_RUNNING)
                    write_whole(self._piece(message.id), [refusal.encode()])
            case _:
                self._tell(0, content)

    def _piece(self, wanted: str) -> Path:
        return self._blobs.folder / pieces.file_name(wanted)

    def _tell(self, rank: int, content: bytes) -> bool:
        with self._sending, suppress(OSError, KeyError):  # The rank is not connected.
            self.latest.links[rank].sendall(content)
            return True
        return False

    def _accept(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError):  # That connection failed before it was accepted.
                threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()

    def _serve(self, link: socket.socket) -> None:
        with link, link.makefile("rb") as lines:
            try:
                link.settimeout(_HELLO_PATIENCE)
                hello = Joining.decode(lines.readline(_LONGEST_HELLO))
            except (OSError, ValueError):  # A stranger gets no answer.
                return
            if not is_member(hello, self._settings):
                return
            link.settimeout(None)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            rank, attempt, verdict = hello.rank, self._attempt_of(hello.group), Concluded()
            try:
                link.sendall(Welcome(self.started, attempt=attempt.number).encode())
                attempt.links[rank] = link
                verdict = self._follow(lines)
            except (ConnectionError, TimeoutError, EOFError, Damaged):
                if attempt is self.latest:
                    self.writer.emit_about(rank, LOST)
            except OSError as error:
                verdict = Concluded(fatal=True)
                self.note(Failure("result", f"The driver's node cannot store the job's output: {error}"))
            finally:
                self.started = self.started or verdict.started
                attempt.verdicts[rank] = verdict
                attempt.failed |= verdict.status is not Status.SUCCEEDED
                attempt.links.pop(rank, None)
            # Once this line closes the actor is killed, and Ray kills those that are still writing.
            deadline = time.monotonic() + self._settings.grace
            while attempt.failed and attempt.links and (self.is_pausing or time.monotonic() < deadline):
                time.sleep(0.01)

    @property
    def is_pausing(self) -> bool:
        """Whether a session has ended by its own choice, so that its ranks may take their time."""
        verdicts = list(self.latest.verdicts.values())
        return bool(self._settings.session) and any(each.status is Status.CANCELLED for each in verdicts)

    def _attempt_of(self, group: str) -> Attempt:
        with self._lock:
            if group not in self._attempts:
                self.latest = self._attempts[group] = Attempt(self.latest.number + 1)
                self.writer.attempt = self.latest.number
            return self._attempts[group]

    def _follow(self, lines: BinaryIO) -> Concluded:
        while (line := lines.readline()).endswith(b"\n"):
            if line.startswith(PREFIX):
                self._segments.write(line)
                continue
            match message := Tagged.decode(line):
                case Concluded():
                    return message
                case Blob():
                    self._blobs.add(message, chunks(lines.read, message.size))
                case pieces.RayPiece():
                    write_whole(self._piece(message.name), [line, lines.read(message.length)])
        raise EOFError
