"""Nodes fetch blobs from each other, so the notebook sends each once, to rank 0.

A node only hands blobs out, and only to those who know the job's key. Each is checked against its digest.
"""

import hmac
import socket
from contextlib import suppress

from ..protocol import blobs
from ..protocol.records import Blob
from ..protocol.typed import Tagged

_LONGEST_LINE = 400


class Want(Tagged):
    """A request for a blob. It is answered with that `Blob`, which has no size if it is not there yet."""

    digest: str
    proof: str


def sign(key: str, subject: str) -> str:
    return hmac.new(key.encode(), f"peer:{subject}".encode(errors="replace"), "sha256").hexdigest()


def is_signed(key: str, subject: str, proof: str) -> bool:
    return hmac.compare_digest(proof.encode(errors="replace"), sign(key, subject).encode())


def hand_out(connection: socket.socket, want: Want, folder: blobs.BlobFolder, key: str) -> None:
    """Answer one request, and close the connection."""
    with connection, suppress(OSError, ValueError):  # A peer asks again, and a stranger gets nothing.
        if not is_signed(key, want.digest, want.proof):
            return
        connection.settimeout(60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not (path := folder.path(want.digest)).exists():
            connection.sendall(Blob().encode())
            return
        blobs.send(connection.sendall, Blob(size=path.stat().st_size), blobs.read_file(path))


def fetch(address: tuple[str, int], digest: str, folder: blobs.BlobFolder, key: str) -> bool:
    """Copy a blob from a peer. Returns False if the peer does not have it yet.

    Raises:
        OSError: The peer cannot be reached, or sent something else.
    """
    with socket.create_connection(address, timeout=5) as connection, connection.makefile("rb") as incoming:
        connection.settimeout(60)
        connection.sendall(Want(digest, sign(key, digest)).encode())
        try:
            size = Blob.decode(incoming.readline(_LONGEST_LINE)).size
        except ValueError:
            raise blobs.Damaged("the peer did not answer") from None
        if size is not None:
            folder.add(Blob("", size, digest), blobs.chunks(incoming.read, size))
        return size is not None
