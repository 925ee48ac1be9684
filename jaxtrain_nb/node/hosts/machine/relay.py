"""The notebook's hands on a host. It lives as long as their connection, and jobs do not need it.

It listens on no port, and obeys only its standard input. Paths are relative to the private folder.
"""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ....protocol import blobs
from ....protocol.files import is_locked
from ....protocol.records import Blob
from ....protocol.requests import Request
from ....protocol.typed import to_json
from ... import bundles
from . import frames, layout, meeting

STORE = "blobs"
# Of blobs that no job is starting with, this much is kept, so that a rerun sends only what has changed.
_SPARE = 1 << 30
_ONE_ANSWER = 4 << 20
_ZEROS_PATIENCE = 30.0
# These may take long. Commands keep their order among themselves, and so does all the rest.
_ASIDE = ("follow", "reach")
# The notebook may itself run in a Slurm job, or have chosen JAX's devices for its own use.
_NOT_INHERITED = ("SLURM_", "SRUN_", "SQUEUE_", "SCANCEL_", "JAX_PLATFORM", "JAX_LOCAL_DEVICE_IDS", "PYTEST_")
_INHERITED_ALL_THE_SAME = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


class Relay:
    """Serves the notebook's requests on one host.

    Each public method but `serve` is something that the notebook can ask for.
    """

    def __init__(self, runtime: str, is_whole: Callable[[str], bool], answers: IO[bytes]) -> None:
        self._runtime = runtime
        self._is_whole = is_whole
        self._answers = answers
        self._answering = threading.Lock()
        self._commands = ThreadPoolExecutor(1)
        self._news = threading.Condition()
        self._requests = 0
        self._zeros: dict[tuple[str, int], float] = {}
        self._listeners: dict[str, socket.socket] = {}
        self._keepers: dict[str, subprocess.Popen[bytes]] = {}
        self._store = blobs.BlobFolder(Path(STORE))
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_NOT_INHERITED) or name in _INHERITED_ALL_THE_SAME
        }

    def serve(self, questions: IO[bytes]) -> None:
        threading.Thread(target=self._beat, daemon=True).start()
        while frame := frames.read(questions):
            if frame[0]["op"] == "run":
                self._commands.submit(self._answer, *frame)
            elif frame[0]["op"] in _ASIDE:
                threading.Thread(target=self._answer, args=frame, daemon=True).start()
            else:
                self._answer(*frame)
        os._exit(0)

    def _beat(self) -> None:
        """Tells the notebook that the connection works, however long a question takes."""
        with suppress(OSError):  # `serve` hears of the end too.
            while True:
                time.sleep(frames.HEARTBEAT_SECONDS)
                with self._answering:
                    frames.write(self._answers, {"id": None}, b"")

    def _answer(self, header: dict[str, Any], data: bytes) -> None:
        try:
            value = getattr(self, header["op"])(*header["arguments"], *([data] if data else []))
            value, data = value if isinstance(value, tuple) else (value, b"")
            answer = {"value": value}
        except Exception as error:
            answer, data = {"error": str(error) or repr(error)}, b""
        with self._answering:
            frames.write(self._answers, {"id": header["id"], **answer}, data)

    def hello(self) -> dict[str, str]:
        if not self._is_whole(self._runtime):
            os._exit(1)  # The next connection sets the folder up again.
        cluster = os.environ.get("SLURM_CLUSTERS") or os.environ.get("SBATCH_CLUSTERS", "")
        return {"root": os.getcwd(), "runtime": self._runtime, "python": sys.executable, "cluster": cluster}

    def run(self, command: list[str], variables: dict[str, str], data: bytes = b"") -> list[Any]:
        """Its exit status, stdout and stderr."""
        environment = {**self._environment, **variables}
        if not shutil.which(command[0], path=environment.get("PATH")):
            return [127, "", f"there is no {command[0]}"]
        done = subprocess.run(command, input=data, env=environment, capture_output=True, timeout=120)
        return [done.returncode, *(text.decode(errors="replace") for text in (done.stdout, done.stderr))]

    # Files

    def write(self, path: str, offset: int, data: bytes = b"") -> None:
        Path(path).parent.mkdir(0o700, parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)

    def read(self, path: str, offset: int, size: int) -> tuple[None, bytes]:
        with meeting.open_late(Path(path)) as file:
            file.seek(offset)
            return None, file.read(size)

    def texts(self, pattern: str, locked_only: bool = False) -> list[str]:
        found = []
        for path in Path().glob(pattern):
            with suppress(FileNotFoundError):  # It was removed meanwhile.
                if not locked_only or is_locked(path):
                    found.append(path.read_text(errors="replace"))
        return found

    def remove(self, *paths: str) -> None:
        for path in map(Path, paths):
            if path.is_dir():
                # Renamed first: the last words of a process that is ending cannot then keep it in view.
                shutil.rmtree(path.rename(path.with_name(f".gone-{os.urandom(6).hex()}")), ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def missing(self, digests: list[str]) -> list[str]:
        lacking = self._store.missing(digests)
        for digest in set(digests) - set(lacking):
            self._store.path(digest).touch()
        return lacking

    def keep(self, draft: str, folder: str, size: int | None, digest: str | None) -> None:
        """Check a file that `write` has made, and move it into a `BlobFolder`."""
        try:
            deque(blobs.verified(blobs.read_file(Path(draft)), Blob("", size, digest)), maxlen=0)
            Path(draft).replace(blobs.BlobFolder(Path(folder)).path(digest))
        finally:
            Path(draft).unlink(missing_ok=True)

    def unpack(self, folder: str, files: dict[str, list[str]], inboxes: list[str]) -> None:
        Path(folder).mkdir(0o700, parents=True)
        bundles.unpack(files, self._store, Path(folder, "bundle"))
        for inbox in inboxes:
            Path(inbox).mkdir(parents=True)
        with suppress(FileNotFoundError):  # Another relay trims too.
            self._store.trim([digest for pieces in files.values() for digest in pieces], _SPARE)

    # The pipe

    def leave(self, inboxes: list[str], data: bytes) -> None:
        for inbox in inboxes:
            Request.decode(data).leave_in(Path(inbox))
        with self._news:
            self._requests += 1
            self._news.notify_all()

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
                    self._news.wait(max(min(0.002 + (now - active) / 50, 0.1), 4 * (now - looked)))
                if requests != self._requests:
                    active = time.monotonic()

    def _lines(self, path: str, offset: int, most: int) -> bytes:
        try:
            with meeting.open_late(Path(path)) as file:
                file.seek(offset)
                text = b"".join(file.readlines(most))
        except FileNotFoundError:
            return b""
        # NFS shows zeros for what another machine has yet to write. After a crash, they stay.
        if (zeros := text.find(b"\0\0")) >= 0:
            since = self._zeros.setdefault((path, offset + zeros), time.monotonic())
            text = text[:zeros] if time.monotonic() < since + _ZEROS_PATIENCE else text
        return text[: text.rfind(b"\n") + 1]

    # A rank on this very host

    def listen(self, folder: str, alone: bool) -> dict[str, Any]:
        self._listeners[folder], invitation = meeting.invite(alone)
        return vars(invitation)

    def reach(self, invitation: dict[str, Any]) -> list[str]:
        return list(meeting.Invitation(**invitation).reach())

    def start(self, folder: str, placement: dict[str, Any], variables: dict[str, str], gpus: str) -> None:
        """The lock on `alive` passes to the keeper. The file names the GPUs that the rank has taken."""
        with open(Path(folder, layout.ALIVE), "w") as alive, open(Path(folder, layout.LOG), "ab") as log:
            fcntl.flock(alive, fcntl.LOCK_EX)
            print(gpus, file=alive, flush=True)
            listener = self._listeners.pop(folder, None)
            files = [alive.fileno(), *([listener.fileno()] if listener else [])]
            arguments = ["hosts.machine.ssh_rank", to_json(placement).decode(), *map(str, files)]
            self._keepers[folder] = keeper = subprocess.Popen(
                [sys.executable, "-u", self._runtime, *arguments],
                env={**self._environment, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=files,
                start_new_session=True,
            )
            if listener:
                listener.close()
        threading.Thread(target=lambda: (keeper.wait(), self._keepers.pop(folder, None)), daemon=True).start()

    def abandon(self, folder: str) -> None:
        """Undo all that was done for a job that could not be started everywhere."""
        if listener := self._listeners.pop(folder, None):
            listener.close()
        if keeper := self._keepers.pop(folder, None):
            with suppress(ProcessLookupError):
                os.killpg(keeper.pid, signal.SIGKILL)  # A worker ends with its supervisor.
        self.remove(folder)
