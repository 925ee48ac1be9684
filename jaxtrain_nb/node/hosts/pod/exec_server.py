"""What the notebook runs in a pod by exec, which the API server authorises. It must start quickly.

It reads one line of JSON and answers in lines of JSON. Bytes follow a line that gives their size.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any, BinaryIO

from ...blobs import Store, chunks, write_whole


class ExecServer:
    def __init__(self, store: Store, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._store, self._incoming, self._outgoing = store, incoming, outgoing

    def serve(self) -> None:
        request = json.loads(self._incoming.readline())
        operations: dict[str, Any] = {
            "deliver": self._deliver,
            "ask": self._ask,
            "result": self._result,
            "release": self._release,
        }
        operations[request.pop("op")](**request)

    def _say(self, **answer: Any) -> None:
        self._outgoing.write(json.dumps(answer).encode() + b"\n")
        self._outgoing.flush()

    def _deliver(self, order: dict[str, Any], sizes: dict[str, int]) -> None:
        plan = json.loads((self._store.root / "plan.json").read_bytes())
        with self._store.claim() as ours:
            count = self._store.order_count()
            last = json.loads((self._store.orders / str(count)).read_bytes())["job"] if count else None
            repeated = last == order["job"]
            free = (self._store.jobs / last / "verdict").exists() if last else order["job"] == plan["first"]
            if not ours or self._store.closed.exists() or not (free or repeated):
                self._say(missing=None)
                return
            missing = self._store.missing(sizes)
            self._say(missing=missing)
            for digest in missing:
                self._store.add(digest, chunks(self._incoming.read, sizes[digest]))
            now = time.time()
            if not plan["order"] and not repeated:
                write_whole(self._store.orders / str(count + 1), [json.dumps(order).encode()])
        self._say(time=now)

    def _ask(self, job: str, request: str) -> None:
        folder = self._store.jobs / job / "requests"
        if heard := folder.is_dir():
            (folder / request).touch()
        self._say(heard=heard)

    def _result(self, job: str) -> None:
        path = self._store.jobs / job / "result"
        if not path.exists():
            self._say(size=None)
            return
        size = path.stat().st_size
        self._say(size=size)
        with open(path, "rb") as file:
            self._outgoing.writelines(chunks(file.read, size))
        self._outgoing.flush()
        # The end of a command's output can be lost if the command exits before it has been read.
        self._incoming.readline()

    def _release(self, job: str) -> None:
        (self._store.jobs / job / "held").unlink(missing_ok=True)
        self._say()


def main() -> None:
    ExecServer(Store(Path(__file__).parents[5]), sys.stdin.buffer, sys.stdout.buffer).serve()
