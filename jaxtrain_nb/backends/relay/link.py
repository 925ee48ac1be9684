"""The one connection to a node's relay. It is made when first needed, and made again after it is lost."""

import atexit
import itertools
import queue
import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, ClassVar, Protocol

from ...protocol import frames
from ...protocol.errors import BackendError


class Connection(Protocol):
    """The standard input and output of a relay that has started."""

    questions: IO[bytes]
    answers: IO[bytes]

    def cut(self) -> None:
        """Make `answers` end. Any thread may call this."""

    def close(self) -> BackendError:
        """Let go of it all, once `answers` has ended. Returns why that was."""


class RelayHost(Hashable, Protocol):
    """A place where a relay can be started. Equal ones share a connection."""

    # A connection counts as lost after this many heartbeats are missed.
    most_missed_beats: ClassVar[int]
    # It is closed after this many heartbeats with no question. None keeps it.
    most_idle_beats: ClassVar[int | None]

    def connect(self) -> Connection:
        """Raises BackendError."""


class RelayError(BackendError):
    """The relay was reached, and could not do what it was asked."""


@dataclass(frozen=True)
class Reply:
    value: Any
    data: bytes
    arrived: float


_links: dict[RelayHost, "_Link"] = {}
_lock = threading.Lock()


def ask(node: RelayHost, op: str, *arguments: Any, data: bytes = b"") -> Future[Reply]:
    """Call that method of the node's `Relay`. Never waits. The future may raise BackendError."""
    with _lock:
        if node not in _links:
            _links[node] = _Link(node)
        return _links[node].ask(op, arguments, data)


def call(node: RelayHost, op: str, *arguments: Any, data: bytes = b"") -> Any:
    return ask(node, op, *arguments, data=data).result().value


def connection_to(node: RelayHost) -> Connection | None:
    """The one that is open, if any."""
    return link.connection if (link := _links.get(node)) else None


class _Link:
    """Threads of its own write and read, so that an interrupt never cuts a frame in two."""

    def __init__(self, node: RelayHost) -> None:
        self._node = node
        self._ids = itertools.count()
        self._missed_beats = self._idle_beats = 0
        self._asked: dict[int, Future[Reply]] = {}
        self._outbox: queue.SimpleQueue[tuple[dict[str, Any], bytes] | None] = queue.SimpleQueue()
        self._over = threading.Event()
        self.connection: Connection | None = None
        threading.Thread(target=self._run, name="jaxtrain-link", daemon=True).start()

    def ask(self, op: str, arguments: tuple[Any, ...], data: bytes) -> Future[Reply]:
        number, self._idle_beats = next(self._ids), 0
        self._asked[number] = future = Future[Reply]()
        self._outbox.put(({"id": number, "op": op, "arguments": arguments}, data))
        return future

    def _run(self) -> None:
        try:
            problem = self._converse(self._node.connect())
        except BackendError as error:
            problem = error
        except Exception as error:
            problem = BackendError(f"{self._node} cannot be reached: {error}")
        with _lock:
            self._withdraw()
        for future in self._asked.values():
            future.set_exception(problem)

    def _converse(self, connection: Connection) -> BackendError:
        self.connection = connection
        threading.Thread(target=self._write, args=[connection.questions], daemon=True).start()
        threading.Thread(target=self._count_beats, args=[connection], daemon=True).start()
        with suppress(OSError, ValueError):  # The connection says what went wrong.
            while frame := frames.read(connection.answers):
                self._deliver(*frame)
        self._over.set()
        self._outbox.put(None)
        return connection.close()

    def _withdraw(self) -> None:
        """The next question makes a new link."""
        if _links.get(self._node) is self:
            del _links[self._node]

    def _count_beats(self, connection: Connection) -> None:
        """It counts its own wakings, so that a kernel that was busy, or asleep, does not blame the node."""
        while not self._over.wait(frames.HEARTBEAT_SECONDS):
            with _lock:
                self._missed_beats += 1
                self._idle_beats = 0 if self._asked else self._idle_beats + 1
                is_lost = self._missed_beats > self._node.most_missed_beats
                if not is_lost and self._idle_beats != self._node.most_idle_beats:
                    continue
                self._withdraw()
            connection.cut()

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
            future.set_exception(RelayError(f"{self._node}: {header['error']}"))
        else:
            future.set_result(Reply(header["value"], data, time.monotonic()))


@atexit.register
def _hang_up() -> None:
    for link in list(_links.values()):
        if link.connection:
            link.connection.cut()
