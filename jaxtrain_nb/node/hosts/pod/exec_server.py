"""The pod's end of the pipe. The notebook runs it by exec, which the API server authorises.

A request or a `Put` gets a `Receipt`, a piece of a bundle is stored, and `Get` is answered with a blob.
It must start quickly.
"""

import json
import sys
import time
from dataclasses import field
from pathlib import Path
from typing import BinaryIO

from ....protocol import blobs
from ....protocol.files import write_whole
from ....protocol.records import Blob
from ....protocol.requests import Release, Request, RunJob
from ....protocol.typed import Tagged
from . import record_copy
from .plan import PodFolder


class Get(Tagged):
    """A blob with no size says that there is none. Between pods, `proof` shows that the key is known."""

    name: str
    proof: str = ""


class Put(Tagged):
    """That many bytes follow, for the running job."""

    size: int
    digest: str


class Follow(Tagged):
    """The rest of the conversation is a session's records."""

    since: float


class Resume(Tagged):
    """These pods replace warm pods that were suspended, so their first job is the one that those ran."""


class Dismiss(Tagged):
    """Warm pods are to end, if they are idle."""


class Receipt(Tagged):
    """A `RunJob` is taken only once no blob is `missing`. `time` is by the pod's clock."""

    heard: bool
    missing: list[str] = field(default_factory=list)
    time: float = field(default_factory=time.time)


class _Verbatim(Request):
    """A request of a kind that only the supervisor need know."""

    line: bytes

    def encode(self) -> bytes:
        return self.line + b"\n"


def serve(pod: PodFolder, job: str, incoming: BinaryIO, outgoing: BinaryIO) -> None:
    """Until an empty line. The end of a command's output can be lost if it exits before that is read."""
    folder = pod.jobs / job
    while line := incoming.readline().strip():
        said = json.loads(line)
        match (
            message := Tagged.decode(line) if said["op"] in Tagged.kinds else _Verbatim(line, id=said["id"])
        ):
            case Blob():
                pod.blobs.add(message, blobs.chunks(incoming.read, message.size))
            case Put():
                blob = Blob("", message.size, message.digest)
                folder.mkdir(exist_ok=True)
                blobs.BlobFolder(folder / "blobs").add(blob, blobs.chunks(incoming.read, message.size))
                outgoing.write(Receipt(True).encode())
            case Get() if (path := folder / message.name).is_file():
                size = path.stat().st_size
                blobs.send(outgoing.write, Blob(size=size), blobs.read_file(path, 0, size))
            case Get():
                outgoing.write(Blob().encode())
            case Follow():
                record_copy.follow(folder / "records", message.since, incoming, outgoing)
                return
            case Resume():
                write_whole(pod.resumed, [job.encode()])
            case Dismiss():
                outgoing.write(Receipt(_dismiss(pod)).encode())
            case RunJob():
                outgoing.write(_take(pod, message).encode())
            case Release():
                for mark in ("only-copy", "held"):
                    (folder / mark).unlink(missing_ok=True)
                outgoing.write(Receipt(True).encode())
            case Request():
                outgoing.write(Receipt(_leave_once(message, folder)).encode())
        outgoing.flush()


def _leave_once(request: Request, folder: Path) -> bool:
    """The notebook sends a request again if its connection is cut before the receipt."""
    mark = folder / "heard" / request.id.encode().hex()
    if mark.exists():
        return True
    if not request.leave_in(folder / "requests"):
        return False
    mark.parent.mkdir(exist_ok=True)
    mark.touch()
    return True


def _dismiss(pod: PodFolder) -> bool:
    with pod.claim() as ours:
        count = pod.order_count()
        idle = count > 0 and (pod.jobs / pod.order(count).job / "verdict").exists()
        if dismissed := ours and idle and not pod.closed.exists():
            pod.closed.touch()
        return dismissed


def _take(pod: PodFolder, order: RunJob) -> Receipt:
    with pod.claim() as ours:
        count = pod.order_count()
        last = pod.order(count).job if count else None
        free = (pod.jobs / last / "verdict").exists() if last else order.job == pod.first_job
        if not ours or pod.closed.exists() or not (free or last == order.job):
            return Receipt(False)
        receipt = Receipt(True, pod.blobs.missing(order.digests))
        if not (receipt.missing or pod.plan.order or last == order.job):
            write_whole(pod.orders / str(count + 1), [order.encode()])
        return receipt


def main() -> None:
    serve(PodFolder(Path(__file__).parents[5]), sys.argv[1], sys.stdin.buffer, sys.stdout.buffer)
