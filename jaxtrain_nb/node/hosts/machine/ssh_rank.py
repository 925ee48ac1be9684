"""A rank that a relay has started, ahead of its bundle. Its `Placement` follows on the standard input.

The arguments are its folder, whether to import JAX meanwhile, the `alive` lock, and rank 0's listener.
"""

import json
import os
import socket
import sys

from ....protocol.records import Ended, Failure, Status
from ....protocol.settings import Placement
from ....protocol.typed import from_json
from ...forking import ForkServer
from .rank_keeper import RankKeeper


def main() -> None:
    preloads, alive, *listening = map(int, sys.argv[2:])
    if preloads:
        ForkServer().warm_up()
    if not (placement := sys.stdin.buffer.read()):  # The notebook has gone before the job was whole.
        os._exit(0)
    keeper = RankKeeper(from_json(Placement, json.loads(placement)))
    keeper.run(socket.socket(fileno=listening[0]) if listening else None, lambda: os.close(alive))
    if not keeper.ended:
        message = f"was told to stop by SIGTERM, on {socket.gethostname()}"
        keeper.say(Failure("evicted", message), Ended(Status.FAILED))
    os._exit(0)
