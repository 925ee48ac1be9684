"""The pod's end of the pipe. The notebook runs it by exec, which the API server authorises.

A request gets a `Receipt`, a blob is stored, and `Get` is answered with a blob. It must start quickly.
"""

import sys
import time
from dataclasses import field
from pathlib import Path
from typing import BinaryIO

from ....protocol import blobs
from ....protocol.files import write_whole
from ....protocol.records import Blob
from ....protocol.requests import Release, Request, Run
from ....protocol.typed import Tagged
from .plan import PodFolder


class Get(Tagged):
    """A blob with no size says that there is none. Between pods, `proof` shows that the key is known."""

    name: str
    proof: str = ""


class Receipt(Tagged):
    """A `Run` is taken only once no blob is `missing`. `time` is by the pod's clock."""

    heard: bool
    missing: list[str] = field(default_factory=list)
    time: float = field(default_factory=time.time)


def serve(pod: PodFolder, job: str, incoming: BinaryIO, outgoing: BinaryIO) -> None:
    """Until an empty line. The end of a command's output can be lost if it exits before that is read."""
    folder = pod.jobs / job
    while line := incoming.readline().strip():
        match message := Tagged.decode(line):
            case Blob():
                pod.blobs.add(message, blobs.chunks(incoming.read, message.size))
            case Get() if (path := folder / message.name).is_file():
                blobs.send(outgoing.write, Blob(size=path.stat().st_size), blobs.read_file(path))
            case Get():
                outgoing.write(Blob().encode())
            case Run():
                outgoing.write(_take(pod, message).encode())
            case Release():
                (folder / "held").unlink(missing_ok=True)
                outgoing.write(Receipt(True).encode())
            case Request():
                outgoing.write(Receipt(message.leave_in(folder / "requests")).encode())
        outgoing.flush()


def _take(pod: PodFolder, order: Run) -> Receipt:
    with pod.claim() as ours:
        count = pod.order_count()
        last = pod.order(count).job if count else None
        free = (pod.jobs / last / "verdict").exists() if last else order.job == pod.plan.first
        if not ours or pod.closed.exists() or not (free or last == order.job):
            return Receipt(False)
        receipt = Receipt(True, pod.blobs.missing(order.digests))
        if not (receipt.missing or pod.plan.order or last == order.job):
            write_whole(pod.orders / str(count + 1), [order.encode()])
        return receipt


def main() -> None:
    serve(PodFolder(Path(__file__).parents[5]), sys.argv[1], sys.stdin.buffer, sys.stdout.buffer)
