"""One rank in a folder, for any backend that can run a command on a node and copy files.

The argument is its `Placement`, as JSON. Requests go into the inbox. Records are appended to
`records.jsonl` in the working folder, and each blob lies there under its name.
"""

import json
import sys

from ...protocol.settings import Placement
from ...protocol.typed import from_json
from ..keeper import Keeper
from ..leader_server import listen


def main() -> None:
    placement = from_json(Placement, json.loads(sys.argv[1]))
    listener = None if placement.rank else listen(placement.control_port, placement.listen_on)
    Keeper(placement).run(listener)
