"""What crosses the connection to a relay, in both directions: a line of JSON, and then some bytes."""

import json
from typing import IO, Any

from .typed import to_json

# The relay sends a frame with no id this often.
HEARTBEAT_SECONDS = 5.0


def write(stream: IO[bytes], header: dict[str, Any], data: bytes) -> None:
    stream.write(to_json([len(data), header]) + b"\n")
    stream.write(data)
    stream.flush()


def read(stream: IO[bytes]) -> tuple[dict[str, Any], bytes] | None:
    """None once the stream has ended, even half way through a frame. An empty line ends it too."""
    line = stream.readline()
    if not (line.strip() and line.endswith(b"\n")):
        return None
    size, header = json.loads(line)
    data = stream.read(size)
    return (header, data) if len(data) == size else None
