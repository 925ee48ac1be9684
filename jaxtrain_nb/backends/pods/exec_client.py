"""The notebook's side of `node/hosts/pod/exec_server.py`: one exec for each conversation with a pod."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import websocket

from ...history.record import JobRecord
from ...node.hosts.pod.exec_server import Get, Receipt
from ...node.hosts.pod.plan import CONTAINER, ROOT
from ...protocol import blobs
from ...protocol.records import Blob
from ...protocol.requests import Cancel, Release, Request, Run
from .chunked_bundle import ChunkedBundle
from .cluster import ApiError, Cluster, Json, Right

# A WebSocket begins as a GET, which newer API servers authorise as `create` too.
EXEC = (Right("get", "pods/exec"), Right("create", "pods/exec"))
_RUNNER = ("python3", "-I", "-S", f"{ROOT}/runtime")
_STDIN, _STDOUT = b"\0", b"\1"
_SILENCE = 120.0


class Conversation:
    def __init__(self, socket: Any, job: str) -> None:
        self._socket, self._job = socket, job
        self._received = bytearray()
        self._complaints = b""

    def send(self, request: Request) -> Receipt:
        self.write(request.encode())
        return Receipt.decode(self._line())

    def put(self, blob: Blob, parts: Iterable[bytes]) -> None:
        blobs.send(self.write, blob, parts)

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


class _FirstReleaseConversation(Conversation):
    """With a pod whose pipe has version 1. It takes one operation for each exec."""

    def send(self, request: Request) -> Receipt:
        if isinstance(request, Release):
            self._ask("release")
            return Receipt(True)
        return Receipt(
            self._ask("ask", request="cancel" if isinstance(request, Cancel) else "all-stacks")["heard"]
        )

    def get(self, name: str) -> Iterator[bytes]:
        return blobs.chunks(self._read, self._ask("result")["size"] or 0)

    def _ask(self, op: str, **fields: str) -> Any:
        self.write(json.dumps({"op": op, "job": self._job, **fields}).encode() + b"\n")
        return json.loads(self._line())


@contextmanager
def converse(cluster: Cluster, pod: str, job: JobRecord) -> Iterator[Conversation]:
    command = (*_RUNNER, "pod_door") if job.pipe == 1 else (*_RUNNER, "hosts.pod.exec_server", job.id)
    query = [("container", CONTAINER), *(("command", word) for word in command)]
    query += [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
    socket = cluster.websocket(cluster.path("pods", pod, "exec"), query)
    try:
        socket.settimeout(_SILENCE)
        conversation = (_FirstReleaseConversation if job.pipe == 1 else Conversation)(socket, job.id)
        yield conversation
        with suppress(websocket.WebSocketException, OSError):  # The pod may have ended meanwhile.
            conversation.write(b"\n")
    except (websocket.WebSocketException, OSError, ValueError) as error:
        if isinstance(error, OSError) and error.filename:  # One of our own files.
            raise
        raise ApiError(f"The exec into pod {pod} failed: {error}") from None
    finally:
        socket.shutdown()


def deliver(pod: Conversation, order: Run, bundle: ChunkedBundle, begin: Callable[[], None]) -> Json | None:
    """Hand rank 0 a job. Returns the pod's `time` and the bytes `sent`, or None if it is not free.

    `begin` is called once the pod may be running the job.
    """
    receipt, sent = pod.send(order), 0
    while receipt.missing:
        for blob in map(bundle.blob, receipt.missing):
            pod.put(blob, bundle.read(blob))
            sent += blob.size or 0
        begin()
        receipt = pod.send(order)
    return {"time": receipt.time, "sent": sent} if receipt.heard else None
