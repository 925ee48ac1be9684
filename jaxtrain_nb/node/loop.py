"""A single-threaded event loop, and JSON messages over a socket.

asyncio will not do here: the supervisor forks its worker from inside the loop, and the user's code
must find no loop running and no thread lost.
"""

import heapq
import itertools
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from ..protocol.typed import Tagged

_LONGEST_MESSAGE = 64 << 20


class Readable(Protocol):
    def fileno(self) -> int: ...
    def close(self) -> None: ...


class Loop:
    """Calls back when a file can be read, or a time has come."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._readers: dict[int, tuple[Readable, Callable[[], object]]] = {}
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def watch(self, file: Readable, callback: Callable[[], object]) -> None:
        self._readers[file.fileno()] = (file, callback)
        self._poll.register(file.fileno(), select.POLLIN)

    def forget(self, file: Readable) -> None:
        if self._readers.pop(file.fileno(), None):
            self._poll.unregister(file.fileno())

    def later(self, seconds: float, callback: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), callback))

    def every(self, seconds: float, callback: Callable[[], object]) -> None:
        def tick() -> None:
            self.later(seconds, tick)
            callback()

        self.later(seconds, tick)

    def run_until(self, done: Callable[[], bool]) -> None:
        while not done():
            wait = max(self._timers[0][0] - time.monotonic(), 0) if self._timers else 1
            for reader in [self._readers[fd] for fd, _ in self._poll.poll(wait * 1000)]:
                if reader in self._readers.values():
                    reader[1]()
            now = time.monotonic()
            while self._timers and self._timers[0][0] <= now and not done():
                heapq.heappop(self._timers)[2]()

    def close(self) -> None:
        """Close everything that is watched. A forked child does this to let go of its parent's files."""
        for file, _ in self._readers.values():
            file.close()
        self._readers.clear()


class Channel:
    """One end of a conversation. Messages are data; nothing received is ever run."""

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        on_message: Callable[["Channel", Tagged], None],
        on_close: Callable[["Channel"], None],
    ) -> None:
        self._loop, self._socket = loop, connection
        self._on_message, self._on_close = on_message, on_close
        self._buffer = bytearray()
        self.open = True
        connection.setblocking(True)
        if connection.family != socket.AF_UNIX:
            _notice_dead_peers(connection)
        loop.watch(connection, self.receive)

    def send(self, message: Tagged) -> None:
        with suppress(OSError):  # A peer that has gone shows up on the reading side.
            self._socket.sendall(message.encode())

    def drain(self) -> None:
        """Handle what has arrived so far."""
        for _ in range(64):
            if not self.receive():
                break

    def receive(self) -> bool:
        if not self.open:
            return False
        try:
            data = self._socket.recv(1 << 18, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        self._buffer += data
        lines: list[bytearray] = []
        if b"\n" in data:
            *lines, self._buffer = self._buffer.split(b"\n")
        messages: list[Tagged] = []
        with suppress(ValueError):  # Only a stranger sends what is not a message.
            messages += map(Tagged.decode, lines)
        for message in messages:
            if self.open:
                self._on_message(self, message)
        if self.open and not (data and len(messages) == len(lines) and len(self._buffer) < _LONGEST_MESSAGE):
            self.close()
            self._on_close(self)
        return self.open

    def detach(self) -> socket.socket:
        """End the conversation, and give the caller its connection."""
        connection = self._socket.dup()
        self.close()
        return connection

    def close(self) -> None:
        if self.open:
            self.open = False
            self._loop.forget(self._socket)
            self._socket.close()


def _notice_dead_peers(connection: socket.socket) -> None:
    """Make a node that loses power show as a closed connection within about 30 seconds."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"NODELAY": 1, "KEEPIDLE": 10, "KEEPINTVL": 5, "KEEPCNT": 4, "USER_TIMEOUT": 30_000}
    for name, value in options.items():
        with suppress(AttributeError, OSError):  # This system lacks the option.
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_{name}"), value)
