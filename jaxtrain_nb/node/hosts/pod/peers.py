"""Pods fetch blobs and orders from each other, so the notebook sends each once, to rank 0.

The port only hands files out, and only to those who know the workload's key. A blob is checked
against its digest, and an order against its signature.
"""

import hmac
import re
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from ....protocol import blobs
from ....protocol.files import write_whole
from ....protocol.records import Blob
from ....protocol.typed import Tagged
from .exec_server import Get
from .plan import PodFolder

_NAME = re.compile(r"pieces/[0-9a-f]{64}|orders/\d+|presence")
_LONG_POLL = 5.0


class Closed(Exception):
    """The allocation takes no more jobs."""


class Presence(Tagged):
    """What a pod says of itself. `leaving` once it has had SIGTERM."""

    rank: int
    began: float
    leaving: bool = False


def _sign(pod: PodFolder, *words: object) -> str:
    return hmac.new(pod.plan.key.encode(), repr(words).encode(), "sha256").hexdigest()


def serve(listener: socket.socket, pod: PodFolder) -> NoReturn:
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0], pod), daemon=True).start()


def answer(connection: socket.socket, pod: PodFolder) -> None:
    # A peer asks again, and a stranger gets nothing.
    with connection, suppress(OSError, ValueError, TypeError), connection.makefile("rb") as incoming:
        connection.settimeout(60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        get = Get.decode(incoming.readline(300))
        if not (_NAME.fullmatch(get.name) and hmac.compare_digest(get.proof, _sign(pod, get.name))):
            return
        if get.name == "presence":
            connection.sendall(pod.presence.read_bytes())
            return
        path, is_order = pod.root / get.name, get.name.startswith("orders")
        deadline = time.monotonic() + _LONG_POLL * is_order
        while not (path.exists() or pod.closed.exists()) and time.monotonic() < deadline:
            time.sleep(0.01)
        if not path.exists():
            connection.sendall(Blob("closed" if is_order and pod.closed.exists() else "").encode())
            return
        blob = blobs.describe(blobs.read_file(path)) if is_order else Blob("", path.stat().st_size, path.name)
        signed = replace(blob, name=_sign(pod, get.name, blob.digest))
        blobs.send(connection.sendall, signed, blobs.read_file(path))


def presence(address: tuple[str, int], pod: PodFolder) -> Presence | None:
    """None if no pod of this workload runs there."""
    # Nothing of ours answers.
    with suppress(OSError, ValueError), socket.create_connection(address, timeout=2) as connection:
        connection.settimeout(30)
        connection.sendall(Get("presence", _sign(pod, "presence")).encode())
        with connection.makefile("rb") as incoming:
            return Presence.decode(incoming.readline(300))
    return None


def fetch(address: tuple[str, int], name: str, pod: PodFolder) -> bool:
    """Copy a blob or an order from a peer. Returns False if the peer does not have it yet.

    Raises:
        OSError: The peer cannot be reached, or sent something else.
    """
    with socket.create_connection(address, timeout=2) as connection, connection.makefile("rb") as incoming:
        connection.settimeout(30)
        connection.sendall(Get(name, _sign(pod, name)).encode())
        try:
            blob = Blob.decode(incoming.readline(400))
        except ValueError:
            raise blobs.Damaged("the peer did not answer") from None
        if blob.name == "closed":
            raise Closed
        if blob.size is None:
            return False
        if not hmac.compare_digest(
            blob.name.encode(errors="replace"), _sign(pod, name, blob.digest).encode()
        ):
            raise blobs.Damaged("the answer is not signed with this workload's key")
        write_whole(pod.root / name, blobs.verified(blobs.chunks(incoming.read, blob.size), blob))
        return True
