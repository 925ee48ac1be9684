"""The warm parent of local jobs, which ends when the kernel does, or after being idle.

The kernel sends it the path of a job's `launch.json`, with the job's `alive` lock.
"""

import json
import os
import select
import signal
import socket
import sys
import traceback
from dataclasses import replace
from pathlib import Path

from ...protocol.settings import REQUEST_SIZE, Placement
from ...protocol.typed import from_json
from ..allocation import Allocation, fork
from ..keeper import Keeper
from ..leader_server import listen

_IDLE_SECONDS = 600


def _launch(allocation: Allocation, kernel: socket.socket, path: str, alive: int) -> None:
    os.set_inheritable(alive, True)
    allocation.renew("hosts.local", [str(kernel.fileno()), path, str(alive)])
    try:
        placements = from_json(list[Placement], json.loads(Path(path).read_bytes()))
        settings, forkable = allocation.prepare(placements[0])
        with listen(0, "127.0.0.1") as listener:
            port = listener.getsockname()[1]
            placed = [replace(each, control_port=port, forkable=forkable) for each in placements]

            def keep() -> None:
                kernel.close()
                Keeper(settings, placed, Path(path).parent, listener, alive).run()

            fork(keep)
    except OSError:
        traceback.print_exc()
    finally:
        os.close(alive)
    allocation.remember_files()


def main() -> None:
    if len(sys.argv) == 2 and os.fork():  # At a restart, VS Code ends all that descends from the kernel.
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system reaps the keepers.
    allocation, kernel = Allocation(), socket.socket(fileno=int(sys.argv[1]))
    if len(sys.argv) > 2:
        _launch(allocation, kernel, sys.argv[2], int(sys.argv[3]))
    elif not select.select([kernel], [], [], 0)[0]:
        allocation.warm_up()
        allocation.remember_files()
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
