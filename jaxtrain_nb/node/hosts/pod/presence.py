"""A pod's port for its peers. It hands out the pieces of the bundle, and says whether the pod is leaving."""

import socket
import threading
from contextlib import suppress
from typing import NoReturn

from ....protocol.typed import Tagged
from ... import peers
from .plan import PodFolder

_SUBJECT = "presence"
_LONGEST_LINE = 400


class Presence(Tagged):
    """What a pod says of itself. `leaving` once it has had SIGTERM."""

    rank: int
    began: float
    leaving: bool = False


class WhoIsThere(Tagged):
    proof: str


def serve(listener: socket.socket, pod: PodFolder) -> NoReturn:
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0], pod), daemon=True).start()


def answer(connection: socket.socket, pod: PodFolder) -> None:
    # A peer asks again, and a stranger gets nothing.
    with connection, suppress(OSError, ValueError), connection.makefile("rb") as incoming:
        connection.settimeout(60)
        match Tagged.decode(incoming.readline(_LONGEST_LINE)):
            case peers.Want() as want:
                peers.hand_out(connection, want, pod.blobs, pod.plan.key)
            case WhoIsThere(proof) if peers.is_signed(pod.plan.key, _SUBJECT, proof):
                connection.sendall(pod.presence.read_bytes())


def ask(address: tuple[str, int], pod: PodFolder) -> Presence | None:
    """None if no pod of this workload runs there."""
    # Nothing of ours answers.
    with suppress(OSError, ValueError), socket.create_connection(address, timeout=2) as connection:
        connection.settimeout(30)
        connection.sendall(WhoIsThere(peers.sign(pod.plan.key, _SUBJECT)).encode())
        with connection.makefile("rb") as incoming:
            return Presence.decode(incoming.readline(_LONGEST_LINE))
    return None
