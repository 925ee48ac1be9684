"""Pods fetch pieces and orders from each other, so the notebook sends each once, to rank 0.

The port only hands files out, and only to those who know the workload's key. A piece is checked
against its digest, and an order against its signature.
"""

import hmac
import json
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from ...blobs import Damaged, Store, chunks, write_whole

_NAME = re.compile(r"pieces/[0-9a-f]{64}|orders/\d+")
_LONG_POLL = 5.0


class Closed(Exception):
    """The pool takes no more jobs."""


def _sign(key: str, name: str, content: bytes = b"") -> str:
    return hmac.new(key.encode(), name.encode() + b"\0" + content, "sha256").hexdigest()


def serve(listener: socket.socket, store: Store, key: str) -> NoReturn:
    while True:
        connection = listener.accept()[0]
        threading.Thread(target=answer, args=(connection, store, key), daemon=True).start()


def answer(connection: socket.socket, store: Store, key: str) -> None:
    with connection, suppress(OSError, ValueError), connection.makefile("rb") as incoming:
        connection.settimeout(60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name, proof = incoming.readline(200).decode("ascii").split()
        if not (_NAME.fullmatch(name) and hmac.compare_digest(proof, _sign(key, name))):
            return
        path, is_order = store.root / name, name.startswith("orders")
        deadline = time.monotonic() + _LONG_POLL * is_order
        while not (path.exists() or store.closed.exists()) and time.monotonic() < deadline:
            time.sleep(0.01)
        if not path.exists():
            connection.sendall(json.dumps({"closed": is_order and store.closed.exists()}).encode() + b"\n")
            return
        signature = _sign(key, name, b"order" + path.read_bytes()) if is_order else ""
        connection.sendall(json.dumps({"size": path.stat().st_size, "signature": signature}).encode() + b"\n")
        with open(path, "rb") as file:
            connection.sendfile(file)


def fetch(address: tuple[str, int], name: str, store: Store, key: str) -> bool:
    """Copy a piece or an order from a peer. Returns False if the peer does not have it yet.

    Raises:
        OSError: The peer cannot be reached, or sent something else.
    """
    with _request(address, name, key) as (signature, parts):
        if parts is None:
            return False
        if name.startswith("pieces"):
            store.add(name.partition("/")[2], parts)
            return True
        content = b"".join(parts)
        if not hmac.compare_digest(signature, _sign(key, name, b"order" + content)):
            raise Damaged("the order is not signed with this workload's key")
        write_whole(store.root / name, [content])
        return True


@contextmanager
def _request(address: tuple[str, int], name: str, key: str) -> Iterator[tuple[str, Iterator[bytes] | None]]:
    with socket.create_connection(address, timeout=2) as connection, connection.makefile("rb") as incoming:
        connection.settimeout(30)
        connection.sendall(f"{name} {_sign(key, name)}\n".encode())
        try:
            header = json.loads(incoming.readline(200))
        except ValueError:
            raise Damaged("the peer did not answer") from None
        if header.get("closed"):
            raise Closed
        yield header.get("signature", ""), chunks(incoming.read, header["size"]) if "size" in header else None
