"""The warm parent of local jobs, which ends when the kernel does, or after being idle.

The kernel sends it the path of a job's `launch.json`, with the job's `alive` lock.
"""

import json
import os
import signal
import socket
import sys
import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...protocol.records import Ended
from ...protocol.settings import REQUEST_SIZE, Placement, Settings
from ...protocol.typed import from_json
from ..allocation import Allocation
from ..leader_server import listen
from ..supervisor import Supervisor
from ..writer import RecordWriter

_IDLE_SECONDS = 600


def _launch(allocation: Allocation, kernel: socket.socket, path: str, alive: int) -> None:
    os.set_inheritable(alive, True)
    allocation.renew("hosts.local", [str(kernel.fileno()), path, str(alive)])
    try:
        placements = from_json(list[Placement], json.loads(Path(path).read_bytes()))
        with listen(0, "127.0.0.1") as listener:
            placed = [replace(each, control_port=listener.getsockname()[1]) for each in placements]
            allocation.start(placed, partial(_supervise, kernel, Path(path).parent, listener, alive))
    except OSError:
        traceback.print_exc()
    finally:
        os.close(alive)


def _supervise(
    kernel: socket.socket,
    job: Path,
    listener: socket.socket,
    alive: int,
    settings: Settings,
    placement: Placement,
) -> None:
    os.setsid()
    kernel.close()
    if placement.rank:
        listener.close()
    log = os.open(job / "supervisor.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)
    source = f"rank-{placement.rank}"
    with open(job / "events" / f"{source}.jsonl", "ab") as file:

        def on_fork() -> None:
            os.close(alive)
            file.close()

        writer = RecordWriter(file, placement.rank, source=source)
        if end := Supervisor(
            settings, placement, writer, None if placement.rank else listener, on_fork
        ).run():
            for record in (*end.blobs, Ended(end.status, end.reason)):
                writer.emit(record)


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system reaps the supervisors.
    allocation, kernel = Allocation(), socket.socket(fileno=int(sys.argv[1]))
    if len(sys.argv) > 2:
        _launch(allocation, kernel, sys.argv[2], int(sys.argv[3]))
    kernel.settimeout(float(os.environ.get("JAXTRAIN_WARM_IDLE") or _IDLE_SECONDS))
    while True:
        try:
            request, locks, _, _ = socket.recv_fds(kernel, REQUEST_SIZE, 1)
        except TimeoutError:
            # A request that has just been sent is still served; a later one fails at the sender.
            kernel.shutdown(socket.SHUT_RD)
            continue
        except ConnectionError:
            break
        if not locks:
            break
        _launch(allocation, kernel, os.fsdecode(request.rstrip(b"\0")), locks[0])
    os._exit(0)
