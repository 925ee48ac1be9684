"""The notebook's side of `node/hosts/pod/exec_server.py`: one exec for each conversation with a pod."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import websocket

from ...node.blobs import Damaged, chunks, write_whole
from ...node.hosts.pod.contract import CONTAINER, ROOT, Order
from .chunked_bundle import ChunkedBundle
from .cluster import ApiError, Cluster, Json, Right

# A WebSocket begins as a GET, which newer API servers authorise as `create` too.
EXEC = (Right("get", "pods/exec"), Right("create", "pods/exec"))
_COMMAND = ("python3", "-I", "-S", f"{ROOT}/runtime", "hosts.pod.exec_server")
_STDIN, _STDOUT = b"\0", b"\1"
_SILENCE = 120.0


class _Conversation:
    def __init__(self, socket: Any) -> None:
        self._socket = socket
        self._received = bytearray()
        self._complaints = b""

    def write(self, data: bytes) -> None:
        self._socket.send_binary(_STDIN + data)

    def read(self, most: int) -> bytes:
        if not self._received:
            self._receive()
        data = bytes(self._received[:most])
        del self._received[:most]
        return data

    def answer(self) -> Json:
        while b"\n" not in self._received:
            self._receive()
        return dict(json.loads(self.read(self._received.index(b"\n") + 1)))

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


@contextmanager
def _open(cluster: Cluster, pod: str, op: str, **fields: Any) -> Iterator[_Conversation]:
    query = [("container", CONTAINER), *(("command", word) for word in _COMMAND)]
    query += [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
    socket = cluster.websocket(cluster.path("pods", pod, "exec"), query)
    try:
        socket.settimeout(_SILENCE)
        conversation = _Conversation(socket)
        conversation.write(json.dumps({"op": op, **fields}).encode() + b"\n")
        yield conversation
    except (websocket.WebSocketException, OSError, ValueError) as error:
        if isinstance(error, OSError) and error.filename:  # One of our own files.
            raise
        raise ApiError(f"The exec into pod {pod} failed: {error}") from None
    finally:
        socket.shutdown()


def deliver(
    cluster: Cluster,
    pod: str,
    order: Order,
    chunked: ChunkedBundle,
    on_accepted: Callable[[], None] = lambda: None,
) -> Json | None:
    """Hand rank 0 a job. Returns the pod's `time` and the bytes `sent`, or None if it is not free."""
    sizes = chunked.sizes
    with _open(cluster, pod, "deliver", order=asdict(order), sizes=sizes) as door:
        missing = door.answer()["missing"]
        if missing is None:
            return None
        on_accepted()
        for digest in missing:
            for part in chunked.read(digest):
                door.write(part)
        return {**door.answer(), "sent": sum(sizes[digest] for digest in missing)}


def ask(cluster: Cluster, pod: str, job: str, request: str) -> bool:
    """Leave a request for a supervisor. Returns False if the pod has not begun that job."""
    with _open(cluster, pod, "ask", job=job, request=request) as door:
        return bool(door.answer()["heard"])


def download(cluster: Cluster, pod: str, job: str, digest: str, target: Path) -> None:
    """Copy a rank's result, unless the pod no longer has it."""
    with _open(cluster, pod, "result", job=job) as door:
        if (size := door.answer()["size"]) is None:
            return
        try:
            write_whole(target, chunks(door.read, size), digest)
        except Damaged as error:
            raise ApiError(f"The result could not be copied from pod {pod}: {error}.") from None
        door.write(b"\n")


def release(cluster: Cluster, pod: str, job: str) -> None:
    """Let a pod that held a result end."""
    with _open(cluster, pod, "release", job=job) as door:
        door.answer()
