"""The relay on an SSH host or a login node. It also runs commands, and starts ranks.

Paths are relative to the private folder.
"""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ....protocol import blobs
from ....protocol.files import is_locked
from ....protocol.packages import Needs
from ....protocol.records import Lacks
from ....protocol.requests import Supply
from ....protocol.typed import from_json, to_json
from ... import bundles
from ...relay import Relay
from . import layout, meeting

STORE = "blobs"
_CACHE = Path("cache")
# Of blobs that no job is starting with, this much is kept, so that a rerun sends only what has changed.
_SPARE = 1 << 30
# The notebook may itself run in a Slurm job, or have chosen JAX's devices for its own use.
_NOT_INHERITED = ("SLURM_", "SRUN_", "SQUEUE_", "SCANCEL_", "JAX_PLATFORM", "JAX_LOCAL_DEVICE_IDS", "PYTEST_")
_INHERITED_ALL_THE_SAME = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


class HostRelay(Relay):
    """A relay that also runs commands, stocks packages and starts keepers."""

    # Its disk may be one that many share.
    _slowest_look = 0.1

    def __init__(self, runtime: str, is_whole: Callable[[str], bool], answers: IO[bytes]) -> None:
        super().__init__(answers)
        self._runtime = runtime
        self._is_whole = is_whole
        self._commands = ThreadPoolExecutor(1)
        self._listeners: dict[str, socket.socket] = {}
        self._keepers: dict[str, subprocess.Popen[bytes]] = {}
        self._store = blobs.BlobFolder(Path(STORE))
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_NOT_INHERITED) or name in _INHERITED_ALL_THE_SAME
        }

    def _take(self, header: dict[str, Any], data: bytes) -> None:
        if header["op"] == "run":  # Commands may take long, and keep their order among themselves.
            self._commands.submit(self._answer, header, data)
        else:
            super()._take(header, data)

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

    def texts(self, pattern: str, locked_only: bool = False) -> list[str]:
        found = []
        for path in Path().glob(pattern):
            with suppress(FileNotFoundError):  # It was removed meanwhile.
                if not locked_only or is_locked(path):
                    found.append(path.read_text(errors="replace"))
        return found

    def unpack(self, folder: str, files: dict[str, list[str]], inboxes: list[str]) -> None:
        Path(folder).mkdir(0o700, parents=True, exist_ok=True)
        bundles.unpack(files, self._store, Path(folder, "bundle"))
        for inbox in inboxes:
            Path(inbox).mkdir(parents=True)
        with suppress(FileNotFoundError):  # Another relay trims too.
            self._store.trim(blobs.digests_in(files), _SPARE)

    def survey(self, needs: dict[str, Any]) -> Lacks | None:
        """What this Python lacks, unless a job would find all of that in the cache."""
        from ... import packages

        lacks = packages.survey(from_json(Needs, needs), _CACHE)
        return None if lacks and packages.known_supply(lacks, _CACHE) else lacks

    def stock(self, supply: dict[str, Any]) -> None:
        """Move the copies from the store into the cache."""
        from ... import packages

        answer = from_json(Supply, supply)
        packages.stock(answer, self._store, _CACHE)
        self.remove(*(str(self._store.path(digest)) for digest in answer.copies.values()))

    # A rank on this very host

    def listen(self, folder: str, alone: bool) -> dict[str, Any]:
        self._listeners[folder], invitation = meeting.invite(alone)
        return vars(invitation)

    def reach(self, invitation: dict[str, Any]) -> list[str]:
        return list(meeting.Invitation(**invitation).reach())

    def start(self, folder: str, variables: dict[str, str], gpus: str, preloads: bool) -> None:
        """Start a keeper, which waits for `place`. If it `preloads`, it imports JAX meanwhile.

        The lock on `alive` passes to it. That file names the GPUs that the rank has taken.
        """
        Path(folder).mkdir(0o700, parents=True)
        with open(Path(folder, layout.ALIVE), "w") as alive, open(Path(folder, layout.LOG), "ab") as log:
            fcntl.flock(alive, fcntl.LOCK_EX)
            print(gpus, file=alive, flush=True)
            listener = self._listeners.pop(folder, None)
            files = [alive.fileno(), *([listener.fileno()] if listener else [])]
            arguments = ["hosts.machine.ssh_rank", folder, str(int(preloads)), *map(str, files)]
            self._keepers[folder] = keeper = subprocess.Popen(
                [sys.executable, "-u", self._runtime, *arguments],
                env={**self._environment, **variables},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=files,
                start_new_session=True,
            )
            if listener:
                listener.close()
        threading.Thread(target=lambda: (keeper.wait(), self._keepers.pop(folder, None)), daemon=True).start()

    def place(self, folder: str, placement: dict[str, Any]) -> None:
        """Tell the keeper that its bundle is there, and how to reach rank 0."""
        # A keeper that has died has said why in its log, which the notebook shows.
        if (keeper := self._keepers.get(folder)) and keeper.stdin:
            with suppress(BrokenPipeError), keeper.stdin as waiting:
                waiting.write(to_json(placement))

    def abandon(self, folder: str) -> None:
        """Undo all that was done for a job that could not be started everywhere."""
        if listener := self._listeners.pop(folder, None):
            listener.close()
        if keeper := self._keepers.pop(folder, None):
            with suppress(ProcessLookupError):
                os.killpg(keeper.pid, signal.SIGKILL)  # A worker ends with its supervisor.
        self.remove(folder)
