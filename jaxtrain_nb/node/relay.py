"""The notebook's hands on a node: it copies files and passes on requests. Jobs do not need it.

It listens on no port, obeys only its standard input, and lives as long as that is open. The notebook
starts it by `ssh`, or by an exec into a pod. Paths are relative to its working folder.
"""

import os
import shutil
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ..protocol import blobs, frames
from ..protocol.files import is_locked, open_late
from ..protocol.records import Blob
from ..protocol.requests import Request

_ONE_ANSWER = 4 << 20
_ZEROS_PATIENCE = 30.0


class Relay:
    """Serves the notebook's requests on one node.

    Each public method but `serve` is something that the notebook can ask for.
    """

    # The longest rest between two looks at the files that are followed.
    _slowest_look = 0.02

    def __init__(self, answers: IO[bytes]) -> None:
        self._answers = answers
        self._answering = threading.Lock()
        self._news = threading.Condition()
        self._requests = 0
        self._zeros: dict[tuple[str, int], float] = {}

    def serve(self, questions: IO[bytes]) -> None:
        threading.Thread(target=self._beat, daemon=True).start()
        while frame := frames.read(questions):
            self._take(*frame)
        os._exit(0)

    def _take(self, header: dict[str, Any], data: bytes) -> None:
        """Questions are answered in order, apart from those that may take long."""
        if header["op"] in ("follow", "reach"):
            threading.Thread(target=self._answer, args=(header, data), daemon=True).start()
        else:
            self._answer(header, data)

    def _beat(self) -> None:
        """Tells the notebook that the connection works, however long a question takes."""
        with suppress(OSError):  # The connection has ended, and so does this process.
            while True:
                time.sleep(frames.HEARTBEAT_SECONDS)
                with self._answering:
                    frames.write(self._answers, {"id": None}, b"")
        os._exit(0)

    def _answer(self, header: dict[str, Any], data: bytes) -> None:
        try:
            value = getattr(self, header["op"])(*header["arguments"], *([data] if data else []))
            value, data = value if isinstance(value, tuple) else (value, b"")
            answer = {"value": value}
        except Exception as error:
            answer, data = {"error": str(error) or repr(error)}, b""
        with self._answering:
            frames.write(self._answers, {"id": header["id"], **answer}, data)

    # Files

    def write(self, path: str, offset: int, data: bytes = b"") -> None:
        Path(path).parent.mkdir(0o700, parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)

    def read(self, path: str, offset: int, size: int) -> tuple[None, bytes]:
        with open_late(Path(path)) as file:
            file.seek(offset)
            return None, file.read(size)

    def remove(self, *paths: str) -> None:
        for path in map(Path, paths):
            if path.is_dir():
                # Renamed first: the last words of a process that is ending cannot then keep it in view.
                shutil.rmtree(path.rename(path.with_name(f".gone-{os.urandom(6).hex()}")), ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def missing(self, folder: str, digests: list[str]) -> list[str]:
        """The blobs that a `BlobFolder` lacks. The others count as just used."""
        Path(folder).mkdir(0o700, parents=True, exist_ok=True)
        store = blobs.BlobFolder(Path(folder))
        lacking = store.missing(digests)
        for digest in set(digests) - set(lacking):
            store.path(digest).touch()
        return lacking

    def keep(self, draft: str, folder: str, size: int | None, digest: str | None) -> None:
        """Check a file that `write` has made, and move it into a `BlobFolder`."""
        try:
            deque(blobs.verified(blobs.read_file(Path(draft)), Blob("", size, digest)), maxlen=0)
            Path(draft).replace(blobs.BlobFolder(Path(folder)).path(digest))
        finally:
            Path(draft).unlink(missing_ok=True)

    # The pipe

    def leave(self, inboxes: list[str], data: bytes) -> bool:
        """Leave a request in each inbox. Returns whether they were all there."""
        heard = [Request.decode(data).leave_in(Path(inbox)) for inbox in inboxes]
        with self._news:
            self._requests += 1
            self._news.notify_all()
        return all(heard)

    def follow(self, offsets: dict[str, int], lock: str | None, seconds: float) -> tuple[Any, bytes]:
        """New whole lines of those files, as soon as there are any, or the lock is free.

        A shared disk tells nobody of a change, so it looks: often after news, and then ever more seldom.
        """
        began = active = time.monotonic()
        share = max(_ONE_ANSWER // len(offsets), 1 << 16)
        while True:
            looked, requests = time.monotonic(), self._requests
            alive = not lock or is_locked(Path(lock))  # If not, what is read next is all that there is.
            found = {path: self._lines(path, offset, share) for path, offset in offsets.items()}
            now = time.monotonic()
            if any(found.values()) or not alive or now >= began + seconds:
                sizes = {path: len(lines) for path, lines in found.items()}
                more = max(sizes.values()) >= share // 2 or (not alive and any(found.values()))
                return {"sizes": sizes, "alive": alive, "more": more}, b"".join(found.values())
            with self._news:
                if requests == self._requests:
                    rest = min(0.002 + (now - active) / 50, self._slowest_look)
                    self._news.wait(max(rest, 4 * (now - looked)))
                if requests != self._requests:
                    active = time.monotonic()

    def _lines(self, path: str, offset: int, most: int) -> bytes:
        try:
            with open_late(Path(path)) as file:
                file.seek(offset)
                text = b"".join(file.readlines(most))
        except FileNotFoundError:
            return b""
        # NFS shows zeros for what another machine has yet to write. After a crash, they stay.
        if (zeros := text.find(b"\0\0")) >= 0:
            since = self._zeros.setdefault((path, offset + zeros), time.monotonic())
            text = text[:zeros] if time.monotonic() < since + _ZEROS_PATIENCE else text
        return text[: text.rfind(b"\n") + 1]


def main() -> None:
    os.chdir(sys.argv[1])
    Relay(sys.stdout.buffer).serve(sys.stdin.buffer)
