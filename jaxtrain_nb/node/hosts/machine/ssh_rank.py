"""A rank that a relay has started. Arguments: its `Placement`, the `alive` lock, and rank 0's listener."""

import json
import os
import socket
import sys

from ....protocol.records import Ended, Failure, Status
from ....protocol.settings import Placement
from ....protocol.typed import from_json
from .rank_keeper import RankKeeper


def main() -> None:
    keeper = RankKeeper(from_json(Placement, json.loads(sys.argv[1])))
    alive, *listening = map(int, sys.argv[2:])
    keeper.run(socket.socket(fileno=listening[0]) if listening else None, lambda: os.close(alive))
    if not keeper.ended:
        message = f"was told to stop by SIGTERM, on {socket.gethostname()}"
        keeper.say(Failure("evicted", message), Ended(Status.FAILED))
    os._exit(0)
