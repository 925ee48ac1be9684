"""Starts the relay in a pod. An exec is a standard input and a standard output, as `ssh` is."""

import io
import select
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any, ClassVar

import websocket

from ...node.hosts.pod.plan import CONTAINER, ROOT
from .cluster import ApiError, Cluster, Right

# A WebSocket begins as a GET, which newer API servers authorise as `create` too.
EXEC = (Right("get", "pods/exec"), Right("create", "pods/exec"))
_COMMAND = ("python3", "-I", "-S", f"{ROOT}/runtime", "relay", ROOT)
_STDIN, _STDOUT = b"\0", b"\1"
# A socket that is ready takes this much without waiting.
_ONE_MESSAGE = 32 << 10
_PATIENCE = 60.0


@dataclass(frozen=True)
class PodNode:
    """A pod, as a `Node`. Its relay's paths are relative to the scratch volume."""

    most_missed_beats: ClassVar[int] = 3
    most_idle_beats: ClassVar[int | None] = 12

    name: str
    place: tuple[tuple[str, str], ...]
    cluster: Cluster = field(compare=False)

    @classmethod
    def of(cls, cluster: Cluster, name: str) -> "PodNode":
        return cls(name, (("server", cluster.server), *cluster.location.items()), cluster)

    def __str__(self) -> str:
        return f"pod {self.name}"

    def connect(self) -> "_Exec":
        query = [("container", CONTAINER), *(("command", word) for word in _COMMAND)]
        query += [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        return _Exec(self, self.cluster.websocket(self.cluster.path("pods", self.name, "exec"), query))


class _Exec:
    """One exec, as a `Connection`."""

    def __init__(self, pod: PodNode, socket: Any) -> None:
        self._pod, self._streams = pod, _Streams(socket)
        self.questions: IO[bytes] = io.BufferedWriter(self._streams, _ONE_MESSAGE)
        self.answers: IO[bytes] = io.BufferedReader(self._streams, 1 << 16)

    def cut(self) -> None:
        self._streams.cut()

    def close(self) -> ApiError:
        self._streams.cut()
        self._streams.close()
        said = self._streams.complaints.decode(errors="replace")[-600:] or "it was closed"
        return ApiError(f"The exec into {self._pod} failed: {said}")


class _Streams(io.RawIOBase):
    """Both directions of an exec.

    A TLS connection may be used by only one thread at a time. So each waits until the socket is
    ready, and only then takes the lock.
    """

    def __init__(self, socket: Any) -> None:
        socket.settimeout(_PATIENCE)
        self._socket, self._tls = socket, socket.sock
        self._lock = threading.Lock()
        self._received = b""
        self.complaints = b""

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._received:
            if not (hasattr(self._tls, "pending") and self._tls.pending()):
                self._await(select.POLLIN)
            try:
                with self._lock:
                    opcode, data = self._socket.recv_data(control_frame=True)
            except websocket.WebSocketException:  # The reader sees the end of the stream.
                return 0
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                return 0
            if opcode == websocket.ABNF.OPCODE_BINARY and data[:1] == _STDOUT:
                self._received = data[1:]
            elif opcode == websocket.ABNF.OPCODE_BINARY:
                self.complaints = self.complaints[-4000:] + data[1:]
        size = min(len(buffer), len(self._received))
        buffer[:size], self._received = self._received[:size], self._received[size:]
        return size

    def write(self, data: Any) -> int:
        part = bytes(data[:_ONE_MESSAGE])
        self._await(select.POLLOUT)
        try:
            with self._lock:
                self._socket.send_binary(_STDIN + part)
        except websocket.WebSocketException as error:
            raise ConnectionError(error) from None
        return len(part)

    def cut(self) -> None:
        with suppress(OSError):  # It has ended already.
            self._socket.abort()

    def close(self) -> None:
        self._socket.shutdown()
        super().close()

    def _await(self, event: int) -> None:
        poll = select.poll()
        poll.register(self._tls, event)
        poll.poll()
