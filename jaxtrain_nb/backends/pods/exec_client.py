"""The notebook's side of `node/hosts/pod/exec_server.py`: conversations with pods, by exec."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import websocket

from ...node.hosts.pod.exec_server import Dismiss, Follow, Get, Put, Receipt, Resume
from ...node.hosts.pod.plan import CONTAINER, ROOT
from ...protocol import blobs
from ...protocol.records import Blob
from ...protocol.requests import Request, RunJob
from ..chunked_bundle import ChunkedBundle
from .cluster import ApiError, Cluster, Json, Right

# A WebSocket begins as a GET, which newer API servers authorise as `create` too.
EXEC = (Right("get", "pods/exec"), Right("create", "pods/exec"))
_RUNNER = ("python3", "-I", "-S", f"{ROOT}/runtime")
_STDIN, _STDOUT = b"\0", b"\1"
_SILENCE = 120.0
# A proxy may drop an idle connection without a word, so one that has rested this long must answer first.
_TRUSTED_SECONDS, _PROBE_SECONDS = 20.0, 2.0


class Conversation:
    """One exec into a pod, over which requests and blobs go, one at a time."""

    def __init__(self, socket: Any) -> None:
        self._socket = socket
        self._received = bytearray()
        self._complaints = b""
        self.used = time.monotonic()

    def send(self, request: Request) -> Receipt:
        self.write(request.encode())
        return Receipt.decode(self._line())

    def put(self, blob: Blob, parts: Iterable[bytes]) -> None:
        """For the running job."""
        self.write(Put(blob.size or 0, str(blob.digest)).encode())
        for part in blobs.verified(parts, blob):
            self.write(part)
        self._line()

    def follow(self, since: float, silence: float) -> Iterator[list[bytes]]:
        """A session's records, in batches of lines. An empty line says that there is no more for now."""
        self._socket.settimeout(silence)
        self.write(Follow(since).encode())
        while True:
            self._receive()
            if lines := self._read_lines():
                yield lines

    def resume_pool(self) -> None:
        self.write(Resume().encode())

    def close_pool(self) -> bool:
        """Returns whether the warm pods were idle, and so are ending."""
        self.write(Dismiss().encode())
        return Receipt.decode(self._line()).heard

    def is_sound(self) -> bool:
        if time.monotonic() < self.used + _TRUSTED_SECONDS:
            return True
        try:
            self._socket.settimeout(_PROBE_SECONDS)
            self.get("")
            self._socket.settimeout(_SILENCE)
        except (websocket.WebSocketException, OSError):
            return False
        return True

    def close(self) -> None:
        with suppress(websocket.WebSocketException, OSError):  # The pod may have ended meanwhile.
            self._socket.settimeout(_PROBE_SECONDS)
            self.write(b"\n")
        self._socket.shutdown()

    def get(self, name: str) -> Iterator[bytes]:
        """Nothing, if the pod no longer has it."""
        self.write(Get(name).encode())
        return blobs.chunks(self._read, Blob.decode(self._line()).size or 0)

    def write(self, data: bytes) -> None:
        self._socket.send_binary(_STDIN + data)

    def _read(self, most: int) -> bytes:
        if not self._received:
            self._receive()
        data = bytes(self._received[:most])
        del self._received[:most]
        return data

    def _line(self) -> bytes:
        while b"\n" not in self._received:
            self._receive()
        return self._read(self._received.index(b"\n") + 1)

    def _read_lines(self) -> list[bytes]:
        end = self._received.rfind(b"\n") + 1
        return self._read(end).split(b"\n")[:-1] if end else []

    def _receive(self) -> None:
        while True:
            opcode, data = self._socket.recv_data()
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                raise ConnectionError(self._complaints.decode(errors="replace")[-600:] or "it was closed")
            if data[:1] != _STDOUT:
                self._complaints += data[1:]
            elif len(data) > 1:
                self._received += data[1:]
                return


class Conversations:
    """Opens execs into one job's pods. One takes a tenth of a second to start, so they may be kept open."""

    def __init__(self, cluster: Cluster, job_id: str, keep: bool = False) -> None:
        self._cluster = cluster
        self._job_id = job_id
        self._keep = keep
        self._idle: dict[str, Conversation] = {}
        self._lock = threading.Lock()

    @contextmanager
    def converse(self, pod: str) -> Iterator[Conversation]:
        """The caller has it alone. It is used again only if the caller leaves without an error."""
        with self._lock:
            conversation = self._idle.pop(pod, None)
        if conversation and not conversation.is_sound():
            conversation.close()
            conversation = None
        conversation = conversation or self._open(pod)
        try:
            yield conversation
            conversation.used = time.monotonic()
            with self._lock:
                if self._keep and self._idle.setdefault(pod, conversation) is conversation:
                    conversation = None
        except (websocket.WebSocketException, OSError, ValueError) as error:
            if isinstance(error, OSError) and error.filename:  # One of our own files.
                raise
            raise ApiError(f"The exec into pod {pod} failed: {error}") from None
        finally:
            if conversation:
                conversation.close()

    def close(self) -> None:
        with self._lock:
            self._keep, idle, self._idle = False, self._idle, {}
        for conversation in idle.values():
            conversation.close()

    def _open(self, pod: str) -> Conversation:
        command = (*_RUNNER, "hosts.pod.exec_server", self._job_id)
        query = [("container", CONTAINER), *(("command", word) for word in command)]
        query += [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        socket = self._cluster.websocket(self._cluster.path("pods", pod, "exec"), query)
        socket.settimeout(_SILENCE)
        return Conversation(socket)


def deliver(
    pod: Conversation, order: RunJob, bundle: ChunkedBundle, begin: Callable[[], None]
) -> Json | None:
    """Hand rank 0 a job. Returns the pod's `time` and the bytes `sent`, or None if it is not free.

    `begin` is called once the pod may be running the job.
    """
    receipt, sent = pod.send(order), 0
    while receipt.missing:
        for blob in map(bundle.blob, receipt.missing):
            blobs.send(pod.write, blob, bundle.read(blob))
            sent += blob.size or 0
        begin()
        receipt = pod.send(order)
    return {"time": receipt.time, "sent": sent} if receipt.heard else None
