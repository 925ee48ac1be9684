"""One rank in a folder, for any backend that can run a command on a node and copy files.

The argument is its `Placement`, as JSON. Requests go into the inbox. Records are appended to
`records.jsonl` in the working folder, and each blob lies there under its name.
"""

import json
import sys
from pathlib import Path

from ...protocol import blobs
from ...protocol.records import Ended
from ...protocol.settings import Placement, Settings
from ...protocol.typed import from_json
from ..leader_server import listen
from ..record_file import RecordFile
from ..supervisor import Conclusion, Supervisor
from ..writer import RecordWriter


def publish(end: Conclusion, placement: Placement, writer: RecordWriter) -> None:
    """Announce the rank's blobs again, with their digests."""
    for blob in end.blobs:
        writer.emit(blobs.describe(blobs.read_file(placement.output(blob.name)), blob.name))


def main() -> None:
    placement = from_json(Placement, json.loads(sys.argv[1]))
    listener = None if placement.rank else listen(placement.control_port, placement.listen_on)
    file = RecordFile(placement.output("records.jsonl"), placement.output(".reserve"))
    writer = RecordWriter(file, placement.rank)
    if end := Supervisor(Settings.read(Path(placement.bundle)), placement, writer, listener).run():
        publish(end, placement, writer)
        writer.emit(Ended(end.status, end.reason))
    file.finish()
